"""The files that pilots download, each named by its SHA-256."""

import hashlib
import io
import os
import time
import zipfile
from functools import cache
from importlib import resources
from pathlib import Path

from kuntur.core.files import write_atomically


class Shelf:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self._digests: dict[tuple[Path, int, int], str] = {}
        self._sound: dict[str, tuple[int, int, int]] = {}

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if not self.keep(digest):
            write_atomically(self.folder / digest, content)
        return digest

    def put_file(self, path: Path) -> str:
        version = (path, path.stat().st_mtime_ns, path.stat().st_size)
        if version not in self._digests or not self.keep(self._digests[version]):
            self._digests[version] = self.put(path.read_bytes())
        return self._digests[version]

    def prune(self, unused_for: float) -> None:
        for file in self.folder.iterdir():
            if file.stat().st_atime < time.time() - unused_for:
                file.unlink()
                self._sound.pop(file.name, None)

    def keep(self, digest: str) -> bool:
        """Mark it as used, if it is there. One that has been damaged is removed, so that it is put there anew."""
        file = self.folder / digest
        try:
            facts = file.stat()
            version = (facts.st_ino, facts.st_mtime_ns, facts.st_size)
            if self._sound.get(digest) != version:
                with file.open("rb") as content:
                    if hashlib.file_digest(content, "sha256").hexdigest() != digest:
                        file.unlink()
                        return False
                self._sound[digest] = version
            os.utime(file, ns=(time.time_ns(), facts.st_mtime_ns))
        except FileNotFoundError:
            return False
        return True


@cache
def pilot_zipapp() -> bytes:
    """The same source gives the same bytes, so proxies keep their copy."""
    sources = {
        f"kuntur/pilot/{file.name}": file.read_bytes()
        for file in resources.files("kuntur.pilot").iterdir()
        if file.name.endswith((".py", ".sh"))
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted((sources | {"kuntur/__init__.py": b""}).items()):
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
