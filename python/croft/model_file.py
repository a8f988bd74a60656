"""A model's file that is compiled on this machine at its first use, and opened from a cache later.

The cache is a home of its own, CROFT_HOME/files, so that nothing in it is served or uploaded, and
no history shows it. A build there is named by a digest of all that it was made from. An index
keeps each path's digest, so a later start reads none of the model and starts no process.
"""

import contextlib
import errno
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from croft import _native, command
from croft.errors import (
    DamagedError,
    Error,
    InvalidError,
    MissingFileError,
    NotFoundError,
    UnsupportedError,
)

Opened = TypeVar("Opened")

ENDINGS = (".gguf", ".mlir", ".mlirbc", ".onnx")
FARM_VARIABLES = ("CROFT_FARM", "CROFT_TOKEN")
DEFAULT_CACHE_SIZE = "10G"
CHANNEL_BLOCK_KEY = "croft.channel_block"
CHANNEL_BLOCK_ADVICE = (
    ". In Python, give that value as load(..., channel_block=VALUE), or for an InferenceSession as "
    f'sess_options.add_session_config_entry("{CHANNEL_BLOCK_KEY}", VALUE)'
)
INDEX_SECONDS = 30 * 86400
# A file system's clock moves in steps, so a write as recent as this may be followed by another
# that leaves the file's times as they are.
FINE_CLOCK_STEP_NS = 20_000_000
COARSE_CLOCK_STEP_NS = 2_000_000_000


class Choices(NamedTuple):
    """Flags of `croft submit` that change what is built."""

    weights: Sequence[str] = ()
    dims: Mapping[str, int] | None = None
    quantize: str | None = None
    ranks: Mapping[str, int] | None = None
    overrides: Sequence[str] = ()
    channel_block: int | str | None = None

    def flags(self) -> list[str]:
        """All but the weights, which count by their contents."""
        words = [f"--dim={name}={size}" for name, size in sorted((self.dims or {}).items())]
        words += [f"--rank={name}={rank}" for name, rank in (self.ranks or {}).items()]
        words += [f"--override={name}" for name in self.overrides]
        words += [f"--channel-block={self.channel_block}"] if self.channel_block else []
        return words + ([f"--quantize={self.quantize}"] if self.quantize else [])


def is_bundle(text: str) -> bool:
    return text.lower().endswith(".zip")


def is_meant(source: str | os.PathLike[str]) -> bool:
    """Whether it is the path of a model, and neither a reference nor a bundle's path."""
    text = os.fspath(source)
    if is_bundle(text):
        return False
    if isinstance(source, os.PathLike):  # which drops a leading "./"
        return True
    if text.lower().endswith(ENDINGS) or text.startswith((".", "/")):
        return True
    # Nothing in the current folder hides a plain name.
    return os.path.exists(text) if "/" in text else "." in text and os.path.isfile(text)


def stamp_of(path: str) -> list[int] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def is_settled(stamp: list[int]) -> bool:
    changed_ns = stamp[-1]
    step_ns = FINE_CLOCK_STEP_NS if changed_ns % 10_000_000 else COARSE_CLOCK_STEP_NS
    return time.time_ns() - changed_ns > step_ns


def is_in_memory(path: str) -> bool:
    """There, a write through a mapping may leave a file's times as they are."""
    device = os.stat(path).st_dev
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    with open("/proc/self/mountinfo", "rb") as mounts:
        kinds = {line.split(b" - ")[1].split()[0] for line in mounts if line.split()[2] == number}
    return bool(kinds & {b"tmpfs", b"devtmpfs", b"ramfs"})


def digest_of_text(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def compiler_identity() -> list[object]:
    """It is the same in each container of one image."""
    program = command.find_program()
    worker = program and stamp_of(f"{os.path.dirname(os.path.realpath(program))}/croft-worker")
    return [_native.version, worker[1], worker[2] // 10**9] if worker else [_native.version]


def files_in(folder: str) -> list[str]:
    """Those that a build may read, which lie at most one folder down."""
    paths = []
    for entry in os.scandir(folder):
        inner = list(os.scandir(entry.path)) if entry.is_dir() and entry.name[0] != "." else [entry]
        paths += [each.path for each in inner if each.name[0] != "." and each.is_file()]
    return sorted(paths)


def with_shards(weights: str) -> list[str]:
    if not weights.endswith(".json") or not os.path.isfile(weights):
        return [weights]
    beside = files_in(os.path.dirname(weights))
    return [weights, *(path for path in beside if path.endswith(".safetensors"))]


def absolute(path: str) -> str:
    """Links stay, since external data lies beside the link in Hugging Face's cache."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


class ModelFile:
    """A model's path or its bytes. `onnx` is what it declares, or None if it is another format."""

    def __init__(self, source: str | bytes, home: str) -> None:
        self.cache = f"{home}/files"
        self._compiler = compiler_identity()
        self._stamps: dict[str, list[int] | None] = {}  # as they were when the files were read
        if isinstance(source, bytes):
            self.label, self._path = "model", ""
            self._contents: bytes | None = source
            identity = hashlib.sha256(source).hexdigest()
        else:
            self.label, self._path = source, absolute(source)
            self._contents = None
            identity = digest_of_text(self._path)
            if not os.path.exists(self._path):
                raise MissingFileError(errno.ENOENT, os.strerror(errno.ENOENT), source)
        self._index_path = f"{self.cache}/index/{identity}"
        self._index = self._read_index()
        self._has_news = False
        own = self._digest_of_model() if self._path else identity
        if self._index.get("declared_by") != [own, self._compiler]:
            with self._on_disk() as path:
                declared = self._run("check", "--declared", "--", path)
            self._index |= {"declared_by": [own, self._compiler], "declared": declared}
            self._has_news = True
        self.onnx: dict[str, Any] | None = self._index["declared"]["onnx"]
        listed = self._index["declared"]["files"] if self._path else []
        self._digests = [own, *(self._digest(os.fsdecode(p.encode("latin-1"))) for p in listed)]
        self.stands_alone = not any(self._digests[1:]) and not os.path.isdir(self._path)
        self._write_index()

    # ---- The index

    def _read_index(self) -> dict[str, Any]:
        try:
            with open(self._index_path, "rb") as file:
                digest, _, text = file.read().partition(b"\n")
        except OSError:
            return {"files": {}}
        is_intact = hashlib.sha256(text).hexdigest().encode() == digest
        return dict(json.loads(text)) if is_intact else {"files": {}}

    def _write_index(self) -> None:
        """It only saves time, so a disk that is full or read-only is no failure."""
        if not self._has_news:
            return
        self._has_news = False
        text = json.dumps(self._index).encode()
        partial = f"{self._index_path}.{os.urandom(8).hex()}"
        with contextlib.suppress(OSError):
            self._make_folders()
            with open(partial, "wb") as file:
                file.write(hashlib.sha256(text).hexdigest().encode() + b"\n" + text)
            os.replace(partial, self._index_path)

    def _make_folders(self) -> None:
        os.makedirs(self.cache, mode=0o700, exist_ok=True)
        os.makedirs(f"{self.cache}/index", exist_ok=True)

    def _digest(self, path: str) -> str:
        """Empty if there is no such file."""
        stamp = self._stamps[path] = stamp_of(path)
        known = self._index["files"].get(path)
        if known and known[0] == stamp:
            return str(known[1])
        if stamp is None or not os.path.isfile(path):
            return ""
        settled = is_settled(stamp)
        with open(path, "rb") as file:
            # A write through a mapping changes the file's times only if its page was clean.
            with contextlib.suppress(OSError):  # Read-only file systems may have no such call.
                os.fdatasync(file)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if settled and not is_in_memory(path):
            self._index["files"][path] = [stamp, digest]
            self._has_news = True
        return digest

    def _digest_of_model(self) -> str:
        if not os.path.isdir(self._path):
            return self._digest(self._path)
        inner = files_in(self._path)
        return digest_of_text([(path[len(self._path) :], self._digest(path)) for path in inner])

    # ---- Compiling

    def keep_contents(self, most_bytes: float) -> None:
        """Lets it be compiled later, even if the file is gone by then."""
        if self._contents is None and self.stands_alone:
            if os.path.getsize(self._path) <= most_bytes:
                self._contents = self.read()
                self._stamps.clear()

    def read(self) -> bytes:
        if self._contents is not None:
            return self._contents
        with open(self._path, "rb") as file:
            contents = file.read()
        self._check_unchanged()
        return contents

    def _check_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if stamp_of(path) != stamp:
                raise InvalidError(f"{path} has changed since it was opened: open the model again")

    @contextlib.contextmanager
    def _on_disk(self) -> Iterator[str]:
        """Its path. A failure meanwhile names the model as the caller did."""
        import tempfile  # which a start from the cache does without

        with contextlib.ExitStack() as stack:
            path = self._path
            if self._contents is not None:
                path = stack.enter_context(tempfile.TemporaryDirectory(prefix="croft-"))
                path += "/model.onnx"
                with open(path, "wb") as file:
                    file.write(self._contents)
            try:
                yield path
            except Error as failure:
                raise self._explain(failure, path) from None

    def _explain(self, failure: Error, path: str) -> Error:
        message = str(failure).replace(path, self.label)
        if "--channel-block" in message:
            message += CHANNEL_BLOCK_ADVICE
        if not str(failure).startswith(path):
            return type(failure)(message)
        kind = UnsupportedError if "unsupported" in message else InvalidError
        return kind(message.replace(": error: ", ": ", 1))

    def _run(self, *words: str) -> Any:
        return command.run(list(words), {"CROFT_HOME": self.cache}, unset=FARM_VARIABLES)

    def open(
        self, device: str, target: str, choices: Choices, open_build: Callable[[str], Opened]
    ) -> Opened:
        """`open_build` takes the name of a build that was pulled into `cache`."""
        weights = [absolute(path) for path in choices.weights]
        stored = [self._digest(path) for each in weights for path in with_shards(each)]
        self._write_index()
        flags = [f"--target={target}", *choices.flags()]
        name = digest_of_text(self._digests, stored, flags, self._compiler)[:48]
        with contextlib.suppress(NotFoundError, DamagedError):
            return open_build(name)
        with self._lock(name):
            # Another process may have compiled it while this one waited.
            with contextlib.suppress(NotFoundError, DamagedError):
                return open_build(name)
            self._make_room()
            flags += [f"--weights={path}" for path in weights]
            self._check_unchanged()
            with self._on_disk() as path:
                self._run("submit", f"--name={name}", *flags, "--", path)
            # Only a pull makes the name usable, and each follows a submission that is checked.
            self._check_unchanged()
            self._run("pull", f"--device={device}", name)
            return open_build(name)

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        import fcntl

        try:
            self._make_folders()
            lock = open(f"{self.cache}/index/{name}.lock", "wb")
        except OSError as cause:
            advice = "set CROFT_HOME to a folder that can be written"
            raise Error(f"cannot compile {self.label}: {cause}: {advice}") from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _make_room(self) -> None:
        size = os.environ.get("CROFT_FILES_SIZE") or DEFAULT_CACHE_SIZE
        self._run("gc", "--keep=1", f"--max-size={size}")
        for entry in os.scandir(f"{self.cache}/index"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - entry.stat().st_mtime > INDEX_SECONDS:
                    os.unlink(entry.path)
