import subprocess

import pytest
from harness import Farm, Site
from models import Network


@pytest.fixture
def mount_disk(tmp_path):
    """Makes folders of 96 MiB. Ask for it before `site`, so that they outlast the processes."""
    folders = []

    def mount(name):
        folder = tmp_path / name
        folder.mkdir()
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder]).returncode:
            pytest.skip("this user cannot mount a tmpfs")
        folders.append(folder)
        return folder

    yield mount
    for folder in folders:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def small_disk(mount_disk):
    return mount_disk("disk")


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.close()


@pytest.fixture
def serve(site):
    """Starts farms. Those still up at the end must stop cleanly, which is also a check of leaks."""
    farms = []

    def start(*flags, **options):
        farms.append(Farm(site, *flags, **options))
        return farms[-1]

    yield start
    for farm in farms:
        if farm.process.poll() is None:
            farm.stop()


@pytest.fixture
def farm(serve):
    return serve("--workers=2")


@pytest.fixture
def bare_farm(serve):
    """With no workers, and short leases."""
    return serve("--workers=0", "--lease-seconds=1")


@pytest.fixture
def network(tmp_path):
    return Network(tmp_path / "network")
