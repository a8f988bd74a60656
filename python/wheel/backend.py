"""What pip calls to build croft: scikit-build-core, between a check and auditwheel.

The check names the system packages that are missing. auditwheel puts the shared libraries that
croft needs into the wheel, which then runs on any Linux whose glibc is as new as this one.
"""

import os
import pathlib
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from typing import Any

from scikit_build_core import build

# Each table gives Debian's package for a thing that the build uses.
PROGRAMS = {
    os.environ.get("CC", "cc").split()[0]: "gcc",
    "pkg-config": "pkgconf",
    "llvm-config-22": "llvm-22-dev",
    "protoc-c": "protobuf-c-compiler",
}
LIBRARIES = {
    "jansson": "libjansson-dev",
    "libcrypto": "libssl-dev",
    "libcurl": "libcurl4-openssl-dev",
    "libmicrohttpd": "libmicrohttpd-dev",
    "libprotobuf-c": "libprotobuf-c-dev",
    "libseccomp": "libseccomp-dev",
    "libzip": "libzip-dev",
    "libzstd": "libzstd-dev",
    "sqlite3": "libsqlite3-dev",
    "zlib": "zlib1g-dev",
}
HEADERS = {
    "stdio.h": "libc6-dev",
    "spirv/unified1/spirv.h": "spirv-headers",
    "vulkan/vulkan_core.h": "libvulkan-dev",
    "xxhash.h": "libxxhash-dev",
}
ARCHIVES = {"libstdc++.a": "g++"}


def output_of(words: list[str], given: str = "") -> str | None:
    """None if the program is missing or fails."""
    try:
        return subprocess.run(words, input=given, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def find_missing() -> dict[str, str]:
    compiler = os.environ.get("CC", "cc").split() + os.environ.get("CFLAGS", "").split()

    def has_header(name: str) -> bool:
        return output_of([*compiler, "-E", "-"], f"#include <{name}>") is not None

    def has_archive(name: str) -> bool:
        return "/" in (output_of([*compiler, f"-print-file-name={name}"]) or "")

    checks: list[tuple[dict[str, str], Callable[[str], object]]] = [
        (PROGRAMS, shutil.which),
        (LIBRARIES, lambda name: output_of(["pkg-config", "--exists", name]) is not None),
        (HEADERS, has_header),
        (ARCHIVES, has_archive),
        ({f"{sysconfig.get_path('include')}/Python.h": "python3-dev"}, os.path.exists),
    ]
    return {name: table[name] for table, is_there in checks for name in table if not is_there(name)}


def check_system() -> None:
    missing = find_missing()
    if not missing:
        return
    lines = [
        f"croft is built from C, and this system lacks {', '.join(missing)}.",
        "On Debian or Ubuntu, install them with:",
        "",
        f"    sudo apt-get install {' '.join(missing.values())}",
        "",
    ]
    if "llvm-config-22" in missing:
        lines += ["Debian 12 has llvm-22-dev in its suite bookworm-security."]
    sys.exit("\n".join([*lines, "A wheel of croft needs none of these: see docs/packages.md."]))


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    check_system()
    return [*build.get_requires_for_build_wheel(config_settings), "auditwheel>=6.3", "patchelf"]


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    check_system()
    with tempfile.TemporaryDirectory() as folder:
        plain = build.build_wheel(folder, config_settings, metadata_directory)
        repair = [sys.executable, "-m", "auditwheel", "repair", "--plat=auto"]
        subprocess.run([*repair, f"--wheel-dir={folder}/repaired", f"{folder}/{plain}"], check=True)
        [repaired] = pathlib.Path(folder, "repaired").iterdir()
        shutil.move(repaired, pathlib.Path(wheel_directory, repaired.name))
    return repaired.name


build_sdist = build.build_sdist
build_editable = build.build_editable
get_requires_for_build_sdist = build.get_requires_for_build_sdist
get_requires_for_build_editable = build.get_requires_for_build_editable
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel
prepare_metadata_for_build_editable = build.prepare_metadata_for_build_editable
