"""The process behind a far link. Changes come and go as lines of JSON; it ends when its input does."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from kuntur.condor.board import Board
from kuntur.condor.links import differences
from kuntur.core import messages
from kuntur.core.errors import KunturError

_PACE = 0.4
_SIGN_OF_LIFE = 2


def _listen(orders: queue.SimpleQueue[Any]) -> None:
    for line in sys.stdin:
        orders.put(json.loads(line))
    os._exit(0)


def main() -> None:
    reads, posts = (getattr(messages, name) for name in sys.argv[1:3])
    incoming, outgoing = Board(reads, address=sys.argv[3]), Board(posts, address=sys.argv[3])
    reader, poster = TypeAdapter(reads), TypeAdapter(posts)
    orders: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[orders], daemon=True).start()
    standing: dict[str, Any] = {}
    known: Mapping[str, Any] | None = None
    lifetime, ordered_at, read_at, said_at, said = 0, 0.0, 0.0, 0.0, None
    while True:
        try:
            order = orders.get(timeout=max(read_at + _PACE - time.monotonic(), 0))
            lifetime, ordered_at = order["lifetime"], time.monotonic()
            standing |= {
                key: fields and poster.validate_python(fields) for key, fields in order["changed"].items()
            }
            standing = {key: message for key, message in standing.items() if message}
            if not orders.empty():
                continue
        except queue.Empty:
            pass
        now, read, trouble = time.monotonic(), known, ""
        try:
            if now < ordered_at + max(
                lifetime / 2, _SIGN_OF_LIFE
            ):  # the words of a service that hangs must lapse
                outgoing.post(standing, lifetime)
            if now < read_at + _PACE:
                continue
            read = incoming.read()
        except KunturError as error:
            trouble = str(error)
        read_at = time.monotonic()
        if read is not known or trouble != said or read_at > said_at + _SIGN_OF_LIFE:
            changed = {} if read is known else differences(known or {}, read or {}, reader)
            print(
                json.dumps(
                    {"changed": changed, "whole": known is None and read is not None, "trouble": trouble}
                ),
                flush=True,
            )
            known, said, said_at = read, trouble, read_at


if __name__ == "__main__":
    main()
