"""An instance's ledger, with the sources that its configuration and its own roles give it."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from kuntur.accounting import usage_log
from kuntur.accounting.files import forget_lost_files, take_path
from kuntur.accounting.formats import Formats
from kuntur.accounting.intake import Intake
from kuntur.accounting.ledger import Ledger
from kuntur.accounting.live import ask_sacct, ask_schedd
from kuntur.app.accounting_unlogged import take_unlogged
from kuntur.app.config import Config
from kuntur.app.layout import Layout
from kuntur.core.errors import BadInputError

_DAY = 86400


class Books:
    def __init__(self, config: Config, layout: Layout) -> None:
        if config.accounting is None:
            raise BadInputError("the configuration has no [accounting] section; add one")
        self._config, self._layout, self.section = config, layout, config.accounting
        layout.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        layout.role("accounting").mkdir(mode=0o700, exist_ok=True)
        self.ledger = Ledger(layout.role("accounting"), self.section)
        entries = config.factory.entries if config.factory else {}
        sites = {name: str(entry.advertised().get("GLIDEIN_Site", name)) for name, entry in entries.items()}
        self.formats = Formats(self.section, sites, submits=bool(config.factory or config.gateway))

    @contextlib.contextmanager
    def writing(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """One at a time takes in, mends or publishes."""
        lock = FileLock(self.ledger.folder / "lock", mode=0o600)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            on_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def ingest(self, paths: Sequence[Path] = (), timezone: str | None = None) -> Intake:
        """These paths, or with none all of the instance's sources."""
        intake, formats = Intake(self.ledger), self.formats
        named = (
            replace(formats, config=self.section.model_copy(update={"timezone": timezone}))
            if timezone
            else formats
        )
        for path in paths or self.section.files:
            take_path(intake, named, path)
        if not paths:
            self._ingest_own(intake)
        intake.review(formats)
        return intake

    def _ingest_own(self, intake: Intake) -> None:
        layout, formats, frontend = self._layout, self.formats, self._config.frontend
        began = time.time()
        for folder in (
            layout.gateway / "state" / usage_log.FOLDER,
            layout.role("factory") / usage_log.FOLDER,
        ):
            with intake.trying(folder):
                usage_log.keep(folder)
            if folder.exists():
                take_path(intake, formats, folder)
        take_unlogged(intake, formats, layout, began)
        pools = replace(formats, pool_vo=frontend.vo if frontend else "")
        for spool in sorted(layout.condor.glob("spool*")):
            take_path(intake, pools, spool / "history", may_be_missing=True)
        for schedd in self.section.schedds:
            ask_schedd(intake, formats, schedd)
        if self.section.sacct:
            ask_sacct(intake, formats)
        if time.time() > self.ledger.fact("tidied", 0) + _DAY:
            forget_lost_files(intake)
            with self.ledger.transaction():
                self.ledger.note("tidied", time.time())
