"""glideinWMS's own countMatch, unmodified, from a checkout."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any


def load_peer(checkout: Path, module: str = "frontend.glideinFrontendLib") -> ModuleType:
    """A module of the checkout, whatever its folder is called."""
    if not (checkout / "frontend" / "glideinFrontendLib.py").is_file():
        raise SystemExit(
            f"{checkout} is not a checkout of glideinWMS: it has no frontend/glideinFrontendLib.py"
        )
    if "glideinwms" not in sys.modules:
        package = ModuleType("glideinwms")
        package.__path__ = [str(checkout)]
        sys.modules["glideinwms"] = package
    return importlib.import_module(f"glideinwms.{module}")


def count_match(
    library: ModuleType,
    match_expr: str,
    jobs: Mapping[tuple[int, int], Mapping[str, Any]],
    entries: Mapping[str, Mapping[str, Any]],
    match_attrs: Iterable[str],
) -> dict[str, int]:
    """The number of jobs that match each entry, given one schedd's jobs by id and the entries' attributes."""
    queue = SimpleNamespace(fetchStored=lambda: jobs)
    glideins = {name: {"attrs": attributes} for name, attributes in entries.items()}
    compiled = compile(match_expr, "<match_expr>", "eval")
    counts, *_ = library.countMatch(compiled, {"schedd": queue}, glideins, {}, False, list(match_attrs))
    return {name: counts[name] for name in entries}
