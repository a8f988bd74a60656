"""Debian's docker-registry on loopback, a token service for it, and a proxy in front of it."""

import base64
import contextlib
import http.client
import http.server
import json
import socket
import subprocess
import threading
import time
import urllib.parse

from harness import free_port, wait_until

USER, PASSWORD = "ci", "pass:wörd"
BCRYPT = "$2b$04$/D5fRGCrYhwmaXao5LVTNO.s1LYUnVm1zRuqNc1FU/3qtFpsgoQqC"  # of that password
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def exchange(port, method, path, body, headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 60)) as link:
        link.request(method, path, body, headers)
        reply = link.getresponse()
        return reply.status, dict(reply.headers), reply.read()


class Registry:
    """It takes the password above, unless `auth` has other settings."""

    def __init__(self, site, auth=None, **web):
        self.site = site
        self.web = web
        self.folder = site.machine().home
        self.folder.mkdir()
        self.admit_user()
        self.auth = auth or {"htpasswd": {"realm": "test", "path": str(self.folder / "users")}}
        self.port = free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.start()

    def admit_user(self):
        (self.folder / "users").write_text(f"{USER}:{BCRYPT}\n")

    def start(self):
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.folder)}},
            "http": {"addr": self.host, "secret": "test", **self.web},
            "auth": self.auth,
        }
        (self.folder / "config.yml").write_text(json.dumps(settings))
        command = ["docker-registry", "serve", self.folder / "config.yml"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        self.site.processes.append(self.process)
        wait_until(self.listens)

    def listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def call(self, method, path, body=None):
        headers = {"Authorization": f"Basic {BASIC}", "Accept": MANIFEST, "Content-Type": MANIFEST}
        status, _, reply = exchange(self.port, method, f"/v2/{path}", body, headers)
        assert status in (200, 201), reply
        return reply

    def blob_path(self, descriptor):
        digest = descriptor["digest"].removeprefix("sha256:")
        return self.folder / f"docker/registry/v2/blobs/sha256/{digest[:2]}/{digest}/data"

    def copy(self, source, destination):
        """With skopeo, between REPOSITORY:TAG here and oci:FOLDER:TAG."""
        places = [
            p if p[:4] == "oci:" else f"docker://{self.host}/{p}" for p in (source, destination)
        ]
        flags = [f"--{side}-tls-verify=false" for side in ("src", "dest")]
        path = self.folder / "skopeo.json"
        path.write_text(json.dumps({"auths": {self.host: {"auth": BASIC}}}))
        command = ["skopeo", "--insecure-policy", "copy", "-q", f"--authfile={path}", *flags]
        subprocess.run([*command, *places], check=True)


@contextlib.contextmanager
def web_service(answer):
    """`answer(request, body)` returns a status, headers and a body. It yields the port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self, sent)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                for key, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(key, value)
                self.end_headers()
                self.wfile.write(body)

        do_HEAD = do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class TokenService:
    """Docker's token protocol. Anyone may pull from public/, and the user may do anything."""

    def __init__(self, folder):
        self.key, self.certificate = folder / "token.key", folder / "token.pem"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tokens".split()
        files = ["-keyout", self.key, "-out", self.certificate]
        subprocess.run([*command, *files], check=True, capture_output=True)

    def settings(self, realm):
        names = {"realm": realm, "service": "a registry", "issuer": "test"}
        return {"token": {**names, "rootcertbundle": str(self.certificate)}}

    def answer(self, request, body):
        query = body.decode() if body else request.path.partition("?")[2]
        fields = dict(urllib.parse.parse_qsl(query))
        given = fields.get("refresh_token") or request.headers.get("Authorization")
        if given and given not in ("re+fresh", f"Basic {BASIC}"):
            return 401, {}, b""
        kind, name, actions = fields["scope"].split(":")
        allowed = actions.split(",") if given else ["pull"] * name.startswith("public/")
        claims = {"iss": "test", "aud": fields["service"], "exp": int(time.time()) + 600}
        token = self.sign(claims | {"access": [{"type": kind, "name": name, "actions": allowed}]})
        return 200, {}, json.dumps({"access_token" if body else "token": token}).encode()

    def sign(self, claims):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        head = {"alg": "RS256", "x5c": ["".join(self.certificate.read_text().splitlines()[1:-1])]}
        signed = b".".join(encode(json.dumps(part).encode()) for part in (head, claims))
        command = ["openssl", "dgst", "-sha256", "-sign", self.key]
        return (signed + b"." + encode(subprocess.check_output(command, input=signed))).decode()
