"""The files of deploy/, against the programs that read them: see `scripts/install deploy`."""

import http.client
import os
import pathlib
import re
import shutil
import socket
import ssl
import string
import subprocess
import tempfile
import time
import types

import pytest
from harness import (
    CROFT,
    ROOT,
    executables,
    free_port,
    make_certificate,
    needs,
    result_of,
    wait_until,
)
from link import Link
from models import Network

DEPLOY = ROOT / "deploy"


def replaced(text, replacements):
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


@needs("systemd-analyze")
@pytest.mark.parametrize("prefix", ["usr", "usr/local"])
def test_systemd_accepts_the_units_as_shipped(tmp_path, prefix):
    shutil.copytree("/lib/systemd/system", tmp_path / "lib/systemd/system", symlinks=True)
    (tmp_path / prefix / "bin").mkdir(parents=True)
    shutil.copy(CROFT, tmp_path / prefix / "bin")
    folder = tmp_path / "etc/systemd/system"
    folder.mkdir(parents=True)
    units = [
        shutil.copy(unit, folder) for unit in [*DEPLOY.glob("*.service"), *DEPLOY.glob("*.timer")]
    ]
    command = ["systemd-analyze", "verify", f"--root={tmp_path}", *units]
    done = subprocess.run(command, capture_output=True, text=True)
    assert units and done.returncode == 0 and "croft" not in done.stderr, done.stderr


def test_no_outage_uses_up_the_restarts_of_a_unit():
    texts = [unit.read_text() for unit in DEPLOY.glob("*.service")]
    restarted = [text.partition("[Service]")[0] for text in texts if "\nRestart=" in text]
    assert len(restarted) == 4 and all("\nStartLimitIntervalSec=0\n" in text for text in restarted)


def test_the_commands_of_the_units_work_through_a_link_and_with_no_home(
    bare_farm, network, tmp_path
):
    (tmp_path / "croft").symlink_to(CROFT)

    def start(unit, **variables):
        """As systemd does for a dynamic user, with `variables` as its environment file."""
        machine = bare_farm.machine()
        machine.program = tmp_path / "croft"
        text = (DEPLOY / unit).read_text().replace("%i", "cpu").replace("/var/", f"{tmp_path}/")
        for name in "HOME", "XDG_DATA_HOME", "CROFT_HOME":
            machine.environment.pop(name, None)
        for line in re.findall(r"^Environment=(.*)", text, re.M):
            machine.environment.update(pair.split("=") for pair in line.split())
        line = string.Template(re.search(r"^ExecStart=croft (.*)", text, re.M)[1])
        return machine.start(*line.substitute(machine.environment | variables).split())

    start("croft-worker.service", WORKER_FLAGS="--jobs=1")
    start("croft-runner@.service", RUNNER_FLAGS="--label=lab").stderr.readline()
    bare_farm.admin.submit(network)
    assert bare_farm.admin.json("test", "net", *network.test_flags(), "--on=lab")[0]["passed"]
    host = start("croft-host.service", HOST_MODELS="net", HOST_FLAGS="--listen=127.0.0.1:0")
    assert host.stdout.readline().startswith("listening on ")
    assert result_of(start("croft-gc.service", GC_FLAGS="--json"))["builds"] == []
    coordinator = start("croft.service", SERVE_FLAGS="--listen=127.0.0.1:0 --workers=1")
    assert coordinator.stdout.readline().startswith("listening on ")
    assert (tmp_path / "lib/croft/admin.token").exists()


@needs("nginx")
def test_nginx_caches_blobs_and_still_asks_for_a_token(serve, site, network, tmp_path):
    certificate, key = make_certificate(tmp_path)
    site.variables["CROFT_CA_FILE"] = str(certificate)
    farm = serve("--workers=1", f"--certificate={certificate}", f"--private-key={key}")
    port = free_port()
    shipped = replaced(
        (DEPLOY / "nginx.conf").read_text(),
        {
            "/var/cache/nginx/croft": tmp_path / "cache",
            "farm.example:7420": f"127.0.0.1:{farm.port}",
            "listen 7420": f"listen 127.0.0.1:{port}",
            "/etc/croft/cache.pem": certificate,
            "/etc/croft/cache.key": key,
            "/etc/ssl/certs/ca-certificates.crt": certificate,
        },
    )
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; user root; pid {tmp_path}/pid; events {{}}"
        f"http {{ access_log off; {folders} {shipped} }}"
    )
    site.processes.append(
        subprocess.Popen(["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"])
    )
    wait_until((tmp_path / "pid").exists)

    token = farm.admin.run("token", "create", "--scope=read").strip()
    farm.machine(CROFT_FARM=f"https://127.0.0.1:{port}").submit(network)
    farm.machine(CROFT_FARM=f"https://127.0.0.1:{port}", CROFT_TOKEN=token).check(network, "net")
    variant = executables(farm.admin.json("show", "net"))[0]["variant"]

    large = Network(tmp_path / "large", (1024, 3072, 8))
    uploaded = farm.admin.submit(large, name="large")["uploaded_bytes"]
    farm.machine(CROFT_FARM=f"https://127.0.0.1:{port}").run("pull", "large")
    cache = types.SimpleNamespace(url=f"https://127.0.0.1:{port}", port=port, machine=farm.machine)
    with Link(cache, cut=1_000_000) as link:
        before = len(list((tmp_path / "cache").iterdir()))
        link.machine().check(large, "large")
        assert len(list((tmp_path / "cache").iterdir())) == before and link.down < 1.1 * uploaded

    def fetch(path=f"/v1/blobs/{variant}", **headers):
        context = ssl.create_default_context(cafile=certificate)
        link = http.client.HTTPSConnection("127.0.0.1", port, context=context)
        link.request("GET", path, headers=headers)
        reply = link.getresponse()
        return reply.status, reply.getheader("Cache-Status")

    assert [fetch(Authorization=f"Bearer {token}") for _ in "12"] == [(200, "MISS"), (200, "HIT")]
    assert fetch()[0] == 401

    def team(prefix):
        return farm.admin.run("token", "create", "--scope=read", f"--prefix={prefix}").strip()

    farm.machine(CROFT_FARM=cache.url, CROFT_TOKEN=team("large")).check(large, "large")
    assert fetch(Authorization=f"Bearer {team('net')}") == (200, "HIT")
    assert fetch(Authorization=f"Bearer {team('other')}")[0] == 403
    stored = [path.read_bytes() for path in (tmp_path / "cache").iterdir()]
    batch = next(filter(None, (re.search(rb"KEY: (\S+/batch/\S+)", text) for text in stored)))
    assert fetch(batch[1].decode(), Authorization=f"Bearer {token}") == (200, "HIT")
    assert fetch(batch[1].decode(), Authorization=f"Bearer {team('other')}")[0] == 403
    farm.admin.run("token", "revoke", token)
    assert fetch(Authorization=f"Bearer {token}")[0] == 401
    farm.stop()
    assert fetch(Authorization=f"Bearer {farm.token}")[0] == 503


@pytest.fixture
def slurm():
    """A cluster of this machine alone, on loopback. Its value is the environment to use it in."""
    if os.geteuid() != 0:
        pytest.skip("slurmd needs root")
    host = socket.gethostname().partition(".")[0]
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
PrologSlurmctld={folder}/boot
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
""")
        # A job is CONFIGURING while this runs, as it is while its node boots.
        (folder / "boot").write_text(
            f"#!/bin/sh\nwhile [ -e {folder}/booting ]; do sleep 0.1; done"
        )
        (folder / "boot").chmod(0o755)
        environment = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": os.environ["PATH"]}
        subprocess.run(["mungekey", "-c", "-k", folder / "munge.key"], check=True)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        daemons = [subprocess.Popen(["munged", "-F", f"--socket={folder}/munge.sock", *files])]
        try:
            wait_until((folder / "munge.sock").exists)
            for command in ["slurmctld", "-D", "-c"], ["slurmd", "-D"]:
                daemons.append(subprocess.Popen(command, env=environment))
            wait_until(lambda: ask_slurm(environment, "sinfo", "--format=%T") == ["idle"])
            yield environment
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def ask_slurm(environment, *command):
    done = subprocess.run([*command, "--noheader"], env=environment, capture_output=True, text=True)
    return done.stdout.split()


@needs("slurmd")
def test_slurm_runs_workers_while_there_is_a_queue(slurm, serve, site, network, tmp_path):
    farm = serve("--workers=0")
    token_file = tmp_path / "worker token"
    token_file.write_text(farm.admin.run("token", "create", "--scope=work"))
    sizes = {"CORES_PER_WORKER": "1", "JOBS_PER_CORE": "1", "MOST_WORKERS": "2"}
    times = {"IDLE_SECONDS": "1", "INTERVAL_SECONDS": "0.2"}
    reader = farm.machine(
        CROFT_TOKEN=farm.admin.run("token", "create", "--scope=read").strip(),
        CROFT=str(CROFT),
        **slurm | sizes | times,
    )
    build = farm.admin.json("submit", *network.files, "--name=net", "--detach")["build"]
    command = [DEPLOY / "slurm-workers", token_file, f"--output={tmp_path}/%j.log"]
    (booting := pathlib.Path(slurm["SLURM_CONF"]).with_name("booting")).touch()
    site.processes.append(subprocess.Popen(command, env=reader.environment))
    wait_until(lambda: ask_slurm(slurm, "squeue", "--format=%T")[:2] == ["CONFIGURING"] * 2)
    time.sleep(0.6)
    # Each shard job calls for a worker, and two are allowed.
    assert len(ask_slurm(slurm, "squeue", "--array", "--format=%i")) == 2
    booting.unlink()

    assert farm.wait_for(build) == "ready"
    wait_until(lambda: not ask_slurm(slurm, "squeue"))
    farm.machine().check(network, "net")
