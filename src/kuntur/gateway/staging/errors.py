"""Why one try of a transfer failed."""

import errno

from kuntur.core.commands import CommandTimeoutError
from kuntur.core.errors import KunturError

FULL = (errno.ENOSPC, errno.EDQUOT)
_PASSING = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ETIMEDOUT)


class TransferError(Exception):
    def __init__(self, cause: str, *, transient: bool = False, wait: float = 0) -> None:
        super().__init__("".join(filter(str.isprintable, cause[:400])))
        self.transient = transient
        self.wait = wait  # what the server asked for


class ForbiddenError(TransferError):
    """The site does not let jobs reach it."""


def as_transfer_error(error: TransferError | OSError | KunturError) -> TransferError:
    if isinstance(error, OSError):
        if error.errno in FULL:
            return TransferError(f"the gateway's disk is full ({error.strerror})", transient=True)
        return TransferError(error.strerror or str(error), transient=error.errno in _PASSING)
    if isinstance(error, KunturError):
        return TransferError(str(error), transient=isinstance(error, CommandTimeoutError))
    return error
