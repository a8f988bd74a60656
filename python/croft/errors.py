"""What croft raises. Each message names the cause."""


class Error(Exception):
    """Any failure of croft."""


class InvalidError(Error, ValueError):
    """An argument is wrong, or an input does not suit the model."""


class ContextFullError(InvalidError):
    """A prompt, or its reply, is longer than the model's context."""


class UnsupportedError(Error):
    """croft lacks what was asked for, or the build has no variant that the device can run."""


class NotFoundError(Error, LookupError):
    """There is no such device, build or file."""


class MissingFileError(FileNotFoundError, NotFoundError):
    """There is no model at this path."""


class DeniedError(Error):
    """The farm refuses the token, or the build's key is not trusted."""


class DamagedError(Error):
    """Bytes are not what the farm signed."""


class ExhaustedError(Error):
    """Memory or the disk is full."""


class UnreachableError(Error, ConnectionError):
    """The farm did not answer. It may when asked again."""


class StaleBuildWarning(UserWarning):
    """A model could not be brought up to date, and the build that the device had was opened."""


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
