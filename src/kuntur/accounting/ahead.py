"""Work that a second process does ahead of the one that writes the ledger."""

import contextlib
import fcntl
import marshal
import os
import threading
from collections.abc import Generator, Iterator
from typing import Any

_PIPE_BYTES = 1 << 20
_NO_SHARING = 2  # the last format that does not look for repeated objects


def ahead(items: Iterator[Any]) -> Generator[Any, None, None]:
    """Plain values, made in a child. They may stop early, or not come at all: the caller does the rest itself."""
    if threading.active_count() > 1:  # another thread may hold a lock that the child would wait for
        return
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb") as sink:
        with contextlib.suppress(OSError):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        try:
            child = os.fork()
        except OSError:
            return
        if not child:
            try:
                source.close()  # so that it ends when its parent does
                for item in items:
                    marshal.dump(
                        marshal.dumps(item, _NO_SHARING), sink
                    )  # load() is slow on anything but one string
                sink.flush()
            finally:
                os._exit(0)
        sink.close()
        try:
            with contextlib.suppress(EOFError):
                while True:
                    yield marshal.loads(marshal.load(source))
        finally:
            source.close()
            os.waitpid(child, 0)
