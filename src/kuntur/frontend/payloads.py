"""From the VO's files to what its requests carry."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kuntur.condor.pilot_keys import LARGEST_FILE, Index, VoKeys
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.core.payload import Payload
from kuntur.frontend.config import FrontendConfig

_FRESH_FOR = 1
_KEPT_FOR = 3600  # a factory may still be fetching a file that has been replaced


class Payloads:
    """Keeps a copy of each file in `folder`, which is its own, so that an edit cannot part one from its hash."""

    def __init__(self, config: FrontendConfig, folder: Path) -> None:
        self._config, self._folder = config, folder
        self._copies: dict[Path, tuple[tuple[int, ...], str]] = {}
        self._built: dict[str, tuple[float, tuple[Payload, Mapping[str, Path]]]] = {}
        self._last_used: dict[str, float] = {}

    def of(self, group: str) -> tuple[Payload, Mapping[str, Path]]:
        """And where each of its files is, by hash. Raises KunturError."""
        now = time.monotonic()
        if group not in self._built or now >= self._built[group][0]:
            try:
                payload = self._build(group)
                self._prune(payload, now)
            except OSError as error:
                raise KunturError(f"{error.filename or self._folder}: {error.strerror}") from None
            self._built[group] = (
                now + _FRESH_FOR,
                (payload, {name: self._folder / name for name in payload.files}),
            )
        return self._built[group][1]

    def _build(self, group: str) -> Payload:
        tables: dict[str, VoKeys] = {"vo": self._config, "group": self._config.all_groups[group]}
        described = {name: self._described(keys) for name, keys in tables.items()}
        if not any(described.values()):
            return Payload()
        content = json.dumps(described).encode()
        digest = hashlib.sha256(content).hexdigest()
        if not (self._folder / digest).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._folder / digest, content)
        files = (self._copies[path][1] for keys in tables.values() for path in keys.paths().values())
        seconds = Index.model_construct(vo=tables["vo"], group=tables["group"]).seconds()
        return Payload(tuple(dict.fromkeys([digest, *files])), seconds)

    def _described(self, keys: VoKeys) -> dict[str, Any]:
        """Without defaults, so that an older factory refuses only a key that is in use."""
        table = keys.model_dump(mode="json", include=set(VoKeys.model_fields), exclude_defaults=True)
        for item in (*table.get("scripts", ()), *table.get("files", ())):
            item["file"] = self._by_hash(Path(item["file"]))
        return table | (
            {"wrappers": [self._by_hash(path) for path in keys.wrappers]} if keys.wrappers else {}
        )

    def _by_hash(self, path: Path) -> str:
        facts = path.stat()
        version = (facts.st_ino, facts.st_ctime_ns, facts.st_size)
        seen, digest = self._copies.get(path, ((), ""))
        if seen != version or not (self._folder / digest).exists():
            if facts.st_size > LARGEST_FILE:
                raise KunturError(f"{path} is larger than 1GB")
            digest = self._copy(path)
            self._copies[path] = version, digest
        return f"/{digest}/{path.name}"

    def _copy(self, path: Path) -> str:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".new-") as scratch:
            copy = Path(shutil.copyfile(path, Path(scratch, "copy")))
            with copy.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").hexdigest()
            copy.replace(self._folder / digest)
        return digest

    def _prune(self, payload: Payload, now: float) -> None:
        self._last_used |= dict.fromkeys(payload.files, now)
        for file in self._folder.glob("[0-9a-f]" * 64):
            if self._last_used.setdefault(file.name, now) < now - _KEPT_FOR:
                file.unlink()
                del self._last_used[file.name]
