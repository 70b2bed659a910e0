"""The pilot's first step, and the only code that travels in the batch job itself.

Its arguments name a manifest by hash, and the manifest names every other file by hash. Nothing is run or
unpacked before it has been checked.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import http.client
import json
import os
import shutil
import signal
import stat
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator

# When a pilot cannot send its report, its exit status is all that reaches the factory.
NO_PYTHON, NO_FOLDER, NO_DOWNLOAD, TAMPERED, INVALID_NODE, CANNOT_JOIN, STARTD_DIED, CRASHED = range(70, 78)
FAILURES = {
    NO_PYTHON: "the node has no Python 3.9 or later",
    NO_FOLDER: "the pilot could not make its work folder",
    NO_DOWNLOAD: "the pilot could not download its files from the factory",
    TAMPERED: "a file that the pilot downloaded did not have the right hash",
    INVALID_NODE: "the node failed validation",
    CANNOT_JOIN: "the pilot could not join the pool",
    STARTD_DIED: "the pilot's startd died",
    CRASHED: "the pilot crashed",
}
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_LARGEST_FILE = 2 * 1024**3


class PilotError(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{FAILURES[status]}: {detail}")
        self.status = status


def ignore_stop_signals() -> None:
    """A second signal must not cut the cleaning up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)


def _stop(received: int, _: object) -> None:
    ignore_stop_signals()
    sys.exit(128 + received)


def download(arguments: argparse.Namespace, digest: str, path: str) -> str:
    """Keeps trying for a while, so that a restart of the factory costs no pilot."""
    url = f"{arguments.factory}/files/{digest}"
    deadline = time.monotonic() + arguments.patience
    routes = [{"http": arguments.proxy}, {}] if arguments.proxy else [{}]
    pause = 0.1
    while True:
        problems = []
        for proxies in routes:
            try:
                if _copy(url, proxies, path) == digest:
                    return path
                problems.append(PilotError(TAMPERED, url))
            except (OSError, http.client.HTTPException) as error:
                problems.append(PilotError(NO_DOWNLOAD, f"{url}: {error}"))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        if problems[-1].status == TAMPERED or time.monotonic() > deadline:
            raise problems[-1]
        time.sleep(pause)
        pause = min(pause * 2, 5)


def _copy(url: str, proxies: dict[str, str], path: str) -> str:
    digest = hashlib.sha256()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    with opener.open(url, timeout=30) as response, open(path, "wb") as file:
        while file.tell() < _LARGEST_FILE and (chunk := response.read(1 << 20)):
            digest.update(chunk)
            file.write(chunk)
        if response.length:
            raise OSError("the connection closed early")
    return digest.hexdigest()


@contextlib.contextmanager
def _work_folder(parent: str | None) -> Iterator[str]:
    try:
        folder = tempfile.mkdtemp(prefix="kuntur-pilot-", dir=parent and os.path.expandvars(parent))
    except OSError as error:
        raise PilotError(NO_FOLDER, str(error)) from None
    try:
        yield os.path.abspath(folder)
    finally:
        ignore_stop_signals()
        for parent, children, _ in os.walk(folder):  # jobs leave read-only folders behind
            for child in (os.path.join(parent, name) for name in children):
                if not os.path.islink(child):
                    with contextlib.suppress(OSError):
                        os.chmod(child, stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def main(secrets: dict[str, str]) -> int:
    started = time.time()
    parser = argparse.ArgumentParser()
    for name in ("--id", "--factory", "--manifest"):
        parser.add_argument(name, required=True)
    parser.add_argument("--patience", type=float, required=True)
    parser.add_argument("--proxy")
    parser.add_argument("--work-dir")
    parser.add_argument("--warm", action="store_true")
    arguments = parser.parse_args()
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    # The zipapp imports this file by its name, and must get this very copy.
    sys.modules["kuntur.pilot.bootstrap"] = sys.modules[__name__]
    try:
        with _work_folder(arguments.work_dir) as folder:
            with open(download(arguments, arguments.manifest, os.path.join(folder, "manifest.json"))) as file:
                manifest = json.load(file)
            sys.path.insert(0, download(arguments, manifest["pilot"], os.path.join(folder, "pilot.pyz")))
            from kuntur.pilot.flight import Flight

            return Flight(arguments, manifest, secrets, folder, started).fly()
    except PilotError as error:
        print(error, file=sys.stderr)
        return error.status
