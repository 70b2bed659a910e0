"""A catalog of 1,000 sites, against one of 100: a query, and the comparison that `kuntur status` makes."""

import resource
import sys
import tempfile
import time
from pathlib import Path

from bench.live import Grid, eventually

from support.catalog import Central, ad  # isort: skip
from support.grid_entries import table  # isort: skip

ENTRIES = ", ".join(
    f'[ Name = "q{n}"; CPUs = {8 << n}; Memory = {16_000 << n}; MaxWallTime = 2880; AllowedVOs = {{ "astro", "bio" }}; '
    "Requirements = TARGET.RequestCPUs <= CPUs && TARGET.RequestMemory <= Memory; "
    f'Transform = [ set_xcount = RequestCPUs; set_remote_queue = "q{n}" ] ]'
    for n in range(4)
)
COMMANDS = {
    "the table": ["catalog"],
    "a constraint": ["catalog", 'CPUs >= 32 && member("astro", AllowedVOs) && regexp("7$", Site)', "--json"],
    "drift of 50 entries": ["catalog", "drift"],
}


def host(number):
    return f"127.1.{number // 250}.{number % 250 + 1}"


def cost(grid, words):
    """The least of three: seconds, and seconds of CPU."""
    runs = []
    for _ in range(3):
        began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        grid(*words)
        runs.append((time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used))
    return [min(each) for each in zip(*runs, strict=True)]


def main():
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        central = Central(Path(folder, "catalog"), "[catalog]\n")
        try:
            link = central.up().link("factory", Path(folder, "factory"), reader=True)
            entries = (
                table(f"factory.entries.e{n}", kind="htcondor-ce", gatekeeper=host(n)) for n in range(50)
            )
            factory = Grid(Path(folder, "factory"), link + "".join(entries))
            for first, count in ((0, 100), (100, 1000)):
                for n in range(first, count):
                    central.line(f"site{n}").tell(ad(f"site{n}", ENTRIES, host(n)))
                eventually(lambda count=count: len(central.sites()) == count)
                for name, words in COMMANDS.items():
                    costs[name, count] = wall, cpu = cost(factory, words)
                    print(f"{count:5,} sites, {name}: {wall:.2f} s, {cpu:.2f} s of CPU")
        finally:
            central.close()
    worst = max(costs[name, 1000][1] / costs[name, 100][1] for name in COMMANDS)
    print(f"Ten times the sites cost at most {worst:.1f} times the CPU; the target is 3")
    return worst > 3


if __name__ == "__main__":
    sys.exit(main())
