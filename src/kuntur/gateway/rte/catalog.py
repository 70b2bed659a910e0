"""The runtime environments that the site offers now."""

import logging
import shutil
import threading
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from kuntur.core.files import write_atomically
from kuntur.core.spelling import nearest
from kuntur.gateway.description import JobError, RefusalError, Runtime
from kuntur.gateway.rte.config import RteConfig
from kuntur.gateway.rte.scripts import Rte, built_in, find_scripts, read_script
from kuntur.gateway.rte.versions import highest, satisfies, split_version

__all__ = ["Catalog", "Rte", "split_version"]

FRESH_FOR = 2.0
MOST_BOUNDS = 10
_PATIENCE = 0.02  # after which the caller gets the previous reading
_log = logging.getLogger(__name__)


class Catalog:
    def __init__(self, config: RteConfig, published: Path) -> None:
        self.config = config
        self.folder = published / "rte"  # laid out as in ARC's control folder, for stage 0
        self.problems: list[str] = []
        self._rtes: dict[str, Rte] = {}
        self._read: dict[tuple[str, str, int, int, int], Rte] = {}
        self._published = {
            name: Path(path).read_text(errors="replace")
            for name, path, _ in find_scripts(str(self.folder), [])
        }
        self._reader = threading.Thread()
        self.refresh()

    def available(self) -> list[Rte]:
        return list(self._current().values())

    def get(self, name: str) -> Rte:
        """For a job that was accepted with it."""
        if rte := self._current().get(name):
            return rte
        raise JobError(f'the runtime environment "{name[:200]}" is missing or not enabled')

    def resolve(self, requested: Sequence[Runtime]) -> tuple[Runtime, ...]:
        """With exact names, each once, and then the site's defaults."""
        if sum(wish.relation != "=" for wish in requested) > MOST_BOUNDS:
            raise RefusalError(f"a job may set up to {MOST_BOUNDS} bounds on versions")
        if not requested and not self.config.default:
            return ()
        rtes = self._current()
        within = _within_bounds(requested, rtes)
        chosen: dict[str, Runtime] = {}
        for wish in requested:
            names = _candidates(wish, within, rtes)
            if names:
                name = highest(names)
                if name not in chosen or not chosen[name].options:
                    chosen[name] = Runtime(name, wish.options)
            elif not wish.optional and wish.relation != "!=":
                raise RefusalError(_not_offered(wish, list(rtes)))
        for name in self.config.default:
            if name not in rtes:
                raise RefusalError(f'the site\'s default runtime environment "{name}" is missing')
            chosen.setdefault(name, Runtime(name))
        return tuple(chosen.values())

    def _current(self) -> dict[str, Rte]:
        # In a thread, because the folders may be on a file system that hangs.
        if time.monotonic() > self._stale_at and not self._reader.is_alive():
            self._reader = threading.Thread(target=self.refresh, daemon=True)
            self._reader.start()
            self._reader.join(_PATIENCE)
        return self._rtes

    def refresh(self) -> None:
        """Reads only the scripts that have changed."""
        config = self.config
        problems: list[str] = []
        rtes, read, seen = {}, {}, set()
        for folder in (*config.folders, built_in()):
            for name, path, facts in find_scripts(str(folder), problems):
                is_default = name in config.default
                if name in seen or not (is_default or any(fnmatchcase(name, p) for p in config.enabled)):
                    continue
                seen.add(name)
                key = (name, path, facts.st_ino, facts.st_ctime_ns, facts.st_size)
                try:
                    rtes[name] = read[key] = self._read.get(key) or Rte(
                        name, Path(path), read_script(path), is_default, config.params.get(name, {})
                    )
                except (OSError, ValueError) as error:
                    problems.append(f"cannot use {path}: {getattr(error, 'strerror', error)}")
        for key_name, names in (("default", config.default), ("params", config.params)):
            missing = [Runtime(name) for name in names if name not in rtes]
            problems += [f"gateway.rte.{key_name}: {_not_offered(wish, list(rtes))}" for wish in missing]
        problems += [problem for rte in rtes.values() for problem in rte.problems()]
        try:
            self._publish(rtes)
        except OSError as error:
            problems.append(f"cannot write {self.folder}: {error.strerror}")
        for problem in problems:
            if problem not in self.problems:
                _log.warning("%s", problem)
        self._rtes, self._read, self.problems = dict(sorted(rtes.items())), read, problems
        self._stale_at = time.monotonic() + FRESH_FOR

    def _publish(self, rtes: dict[str, Rte]) -> None:
        files = {f"enabled/{name}": rte.text for name, rte in rtes.items()}
        files |= {f"default/{name}": rte.text for name, rte in rtes.items() if rte.is_default}
        files |= {f"params/{name}": rte.settings for name, rte in rtes.items() if rte.values}
        for name in self._published.keys() - files.keys():
            (self.folder / name).unlink(missing_ok=True)
            del self._published[name]
        for name, text in files.items():
            if self._published.get(name) != text:
                path = self.folder / name
                shutil.rmtree(path, ignore_errors=True)  # the name may have been a folder's
                for parent in reversed(Path(name).parents):
                    (self.folder / parent).mkdir(parents=True, exist_ok=True)
                    (self.folder / parent).chmod(0o755)
                write_atomically(path, text, 0o644)
                self._published[name] = text


def _within_bounds(requested: Sequence[Runtime], rtes: dict[str, Rte]) -> dict[str, list[str]]:
    """By name without version. All of a job's bounds on one name hold together."""
    within: dict[str, list[str]] = {split_version(w.name)[0]: [] for w in requested if w.relation != "="}
    for name in rtes if within else ():
        within.get(split_version(name)[0], []).append(name)
    for wish in requested:
        if wish.relation != "=" and not wish.optional:
            names = within[split_version(wish.name)[0]]
            names[:] = [name for name in names if satisfies(name, wish.relation, wish.name)]
    return within


def _candidates(wish: Runtime, within: dict[str, list[str]], rtes: dict[str, Rte]) -> list[str]:
    if wish.relation == "=":
        return [wish.name] if wish.name in rtes else []
    if wish.relation == "!=":  # as for ARC's client, it selects nothing by itself
        return []
    return [name for name in within[split_version(wish.name)[0]] if satisfies(name, wish.relation, wish.name)]


def _not_offered(wish: Runtime, names: list[str]) -> str:
    name = wish.name[:200]
    relatives = [other for other in names if split_version(other)[0] == split_version(name)[0]]
    guess = None if relatives else nearest(name, names)
    hint = f"; this site has {', '.join(relatives[-10:])}" if relatives else ""
    hint += f'; did you mean "{guess}"?' if guess else ""
    relation = "" if wish.relation == "=" else f"{wish.relation} "
    return f'unknown runtime environment {relation}"{name}"{hint}'
