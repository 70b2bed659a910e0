"""What the benchmarks of a live instance share."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.grid import COMMAND, Grid, eventually

__all__ = ["COMMAND", "Grid", "eventually", "instance", "verdict"]


@contextlib.contextmanager
def instance(config: str | None = None) -> Iterator[Grid]:
    with tempfile.TemporaryDirectory(prefix="kuntur-bench-") as folder:
        grid = Grid(Path(folder), config)
        try:
            grid("up")
            yield grid
        finally:
            grid.close()


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
