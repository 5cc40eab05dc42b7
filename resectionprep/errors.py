"""Faults that a user can mend. Each carries its exit code from the draft BIDS-App specification."""


class UserError(Exception):
    """Shown as a plain message, with no traceback."""

    exit_code = 1


class InvalidDatasetError(UserError):
    exit_code = 16


class NothingMatchedError(UserError):
    exit_code = 18


class UsageError(UserError):
    exit_code = 64


class BadDataError(UserError):
    exit_code = 65


class MissingInputError(UserError):
    exit_code = 66


class CannotWriteError(UserError):
    exit_code = 73
