"""The credentials that frontends have sent, each VO's under its own account."""

import contextlib
import shutil
from collections.abc import Collection
from pathlib import Path

from pydantic import TypeAdapter

from kuntur.auth.expiry import claims_of, span_of
from kuntur.auth.sealing import SealKey
from kuntur.core.accounts import Account
from kuntur.core.errors import KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.messages import CREDENTIAL_KINDS, POOL_TOKEN, Request

_CONTENT = TypeAdapter(dict[str, str])


class Vault:
    """One VO's. The files are replaced in place, so a batch system that holds their paths sees each renewal."""

    def __init__(self, folder: Path, account: Account, key: SealKey) -> None:
        self._folder, self._account, self._key = private_folder(folder, account.uid), account, key
        self._taken: dict[tuple[str, str], tuple[str, int]] = {}

    def take(self, request: Request) -> None:
        if self._taken.get((request.entry, request.group)) == (request.sealed, request.revoked):
            return
        try:
            content = _CONTENT.validate_json(self._key.open(request.sealed)) if request.sealed else {}
        except ValueError:
            raise KunturError("the request's credentials cannot be read") from None
        folder = private_folder(self._of(request.entry, request.group), self._account.uid)
        if request.former and _subject(content.get(POOL_TOKEN, "")) != _subject(
            self._text(folder / POOL_TOKEN)
        ):
            content.pop(POOL_TOKEN, None)
        # First, so that no pilot whose token is revoked can fetch the new one. A standby knows of no revocation.
        texts = {"revoked": str(max(request.revoked, self._revoked(folder)))} | {
            kind: content[kind] for kind in CREDENTIAL_KINDS if kind in content
        }
        for name, text in texts.items():
            if self._text(folder / name) != text:
                write_atomically(folder / name, text + "\n" * (name == "proxy"), owner=self._account.uid)
        self._taken[request.entry, request.group] = (request.sealed, request.revoked)

    def pool_token(self, entry: str, group: str, submitted: float) -> str:
        """For a pilot that was submitted then; nothing if the entry's tokens have been revoked since."""
        folder = self._of(entry, group)
        return "" if submitted < self._revoked(folder) else self._text(folder / POOL_TOKEN)

    def _revoked(self, folder: Path) -> int:
        return int(self._text(folder / "revoked") or 0)

    def for_site(self, request: Request, needs: tuple[tuple[str, ...], ...]) -> dict[str, Path]:
        """Raises KunturError if one is missing or has expired."""
        folder, found = self._of(request.entry, request.group), {}
        for kinds in ((POOL_TOKEN,), *needs):
            files = [folder / kind for kind in kinds if (folder / kind).exists()]
            if not files:
                raise KunturError(f"the frontend has sent no {' or '.join(kinds)}")
            newest = max(files, key=lambda file: file.stat().st_mtime_ns)
            if (span := span_of(self._text(newest))) and span.has_ended:
                raise KunturError(span.complaint(f"the frontend's {newest.name.replace('_', ' ')}"))
            found[newest.name] = newest
        del found[POOL_TOKEN]
        return found

    def keep_only(self, wanted: Collection[tuple[str, str]], since: float) -> None:
        for folder in self._folder.iterdir():
            entry, _, group = folder.name.partition("@")
            if (entry, group) not in wanted and folder.stat().st_mtime < since:
                shutil.rmtree(folder)
                self._taken.pop((entry, group), None)

    def _of(self, entry: str, group: str) -> Path:
        return self._folder / f"{entry}@{group}"

    @staticmethod
    def _text(file: Path) -> str:
        return file.read_text().strip() if file.exists() else ""


def _subject(token: str) -> object:
    with contextlib.suppress(ValueError):
        return claims_of(token).get("sub")
    return None
