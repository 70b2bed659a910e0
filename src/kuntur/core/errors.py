"""Errors that are shown to the user as a message, each with its exit status."""


class KunturError(Exception):
    """The work failed."""

    exit_status = 1


class BadInputError(KunturError):
    """A file or an argument is wrong."""

    exit_status = 2
