"""Faults that a user can mend. Each carries its exit code from the draft BIDS-App specification."""

import errno

_NO_WRITING = (errno.EACCES, errno.EFBIG, errno.ENOSPC, errno.EROFS, errno.EDQUOT)


class UserError(Exception):
    """Shown as a plain message, with no traceback."""

    exit_code = 1


class InvalidDatasetError(UserError):
    exit_code = 16


class NothingMatchedError(UserError):
    exit_code = 18


class NoPostopError(NothingMatchedError):
    """The subject has not been scanned after surgery."""


class UsageError(UserError):
    exit_code = 64


class BadDataError(UserError):
    exit_code = 65


class MissingInputError(UserError):
    exit_code = 66


class CannotWriteError(UserError):
    exit_code = 73


def as_user_error(error: Exception) -> Exception:
    """A `CannotWriteError` for a full disk or a missing permission; any other error as it is."""
    if isinstance(error, OSError) and error.errno in _NO_WRITING:
        return CannotWriteError(f"The output or work folder cannot be written: {error}")
    return error
