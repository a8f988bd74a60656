"""What croft raises. Each message names the cause."""


class Error(Exception):
    """Any failure of croft."""


class InvalidError(Error, ValueError):
    """An argument is wrong, or an input has the wrong name, shape or dtype."""


class ContextFullError(InvalidError):
    """A prompt, or its reply, is longer than the model's context."""


class UnsupportedError(Error):
    """croft does not support this, or the build was not compiled for this device."""


class NotFoundError(Error, LookupError):
    """There is no such device, build or file."""


class MissingFileError(FileNotFoundError, NotFoundError):
    """There is no model at this path."""


class DeniedError(Error):
    """The farm refuses the token, or the build's key is not trusted."""


class DamagedError(Error):
    """A file or download is corrupt: it is not what the farm signed."""


class ExhaustedError(Error):
    """Memory or the disk is full."""


class UnreachableError(Error, ConnectionError):
    """The farm did not answer. Trying again may help."""


class StaleBuildWarning(UserWarning):
    """The model could not be updated from the farm, so the cached build was opened instead."""


# By CroftStatus.
KINDS: dict[int, type[Error]] = {
    1: InvalidError,
    2: UnsupportedError,
    3: NotFoundError,
    4: DeniedError,
    5: DamagedError,
    6: ExhaustedError,
    7: UnreachableError,
    8: InvalidError,
}


def error_of(status: int, message: str) -> Error:
    return KINDS.get(status, Error)(message)
