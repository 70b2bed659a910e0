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

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if not self._keep(digest):
            write_atomically(self.folder / digest, content)
        return digest

    def put_file(self, path: Path) -> str:
        version = (path, path.stat().st_mtime_ns, path.stat().st_size)
        if version not in self._digests or not self._keep(self._digests[version]):
            self._digests[version] = self.put(path.read_bytes())
        return self._digests[version]

    def prune(self, unused_for: float) -> None:
        for file in self.folder.iterdir():
            if file.stat().st_atime < time.time() - unused_for:
                file.unlink()

    def _keep(self, digest: str) -> bool:
        """Mark it as used, if it is there."""
        file = self.folder / digest
        if file.exists():
            os.utime(file, (time.time(), file.stat().st_mtime))
        return file.exists()


@cache
def pilot_zipapp() -> bytes:
    """The same source gives the same bytes, so proxies keep their copy."""
    sources = {
        f"kuntur/pilot/{file.name}": file.read_bytes()
        for file in resources.files("kuntur.pilot").iterdir()
        if file.name.endswith(".py")
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted((sources | {"kuntur/__init__.py": b""}).items()):
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
