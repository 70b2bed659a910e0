"""Checking the queue's messages with APEL's own loader."""

import json
import re
from pathlib import Path
from typing import Any

from kuntur.accounting.config import AccountingConfig
from kuntur.core.commands import output_of
from kuntur.core.errors import BadInputError

_FILES_AT_ONCE = 200


def queued(outgoing: Path) -> list[Path]:
    files = outgoing.glob("[0-9a-f]" * 8 + "/*")
    return sorted(file for file in files if re.fullmatch("[0-9a-f]{14}", file.name))


def verify(config: AccountingConfig, checkout: Path, python: str) -> list[dict[str, Any]]:
    """For each message: file, records, problem."""
    if not (checkout / "apel/db/loader/record_factory.py").exists():
        raise BadInputError(
            f"{checkout} is not a checkout of APEL: it has no apel/db/loader/record_factory.py"
        )
    argv = [python, "-B", str(Path(__file__).with_name("apel_loader.py")), str(checkout.absolute())]
    files, results = queued(config.outgoing), []
    for start in range(0, len(files), _FILES_AT_ONCE):
        names = "\n".join(map(str, files[start : start + _FILES_AT_ONCE]))
        results += [
            json.loads(line) for line in output_of(argv, timeout=config.timeout, stdin=names).splitlines()
        ]
    return results
