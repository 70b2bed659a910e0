"""Bringing the VO's files to a factory. It takes one only while a request names its hash."""

import logging
import threading
import time
from pathlib import Path

log = logging.getLogger(__name__)

_PAUSE = 2


class Deliveries:
    def __init__(self) -> None:
        self._next: dict[str, float] = {}

    def send(self, factory_url: str, digest: str, file: Path) -> None:
        """In the background, and once at a time."""
        url = f"{factory_url}/files/{digest}"
        if time.monotonic() >= self._next.get(url, 0):
            self._next[url] = float("inf")
            threading.Thread(target=self._put, args=[url, file], daemon=True).start()

    def _put(self, url: str, file: Path) -> None:
        import httpx  # slow to import, and most VOs have no files

        try:
            with file.open("rb") as content:
                reply = httpx.put(url, content=content, trust_env=False, timeout=60)
            if reply.is_error:
                log.warning("the factory refused %s: %.200s", file, reply.text)
        except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
            log.warning("cannot send %s to %s: %s", file, url, error)
        finally:
            self._next[url] = time.monotonic() + _PAUSE
