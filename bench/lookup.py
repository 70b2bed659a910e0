"""What finding a user's schedd adds to condor_q. Run: python -m bench.lookup

An instance has three schedds and 20,000 assigned users. One user runs condor_q on an empty queue, which is the
quickest it gets. The bare run has the same configuration without the include, and finds its schedd by a local file.
The runs alternate, and their medians are compared.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.live import Grid, eventually, judge
from kuntur.core.accounts import Account, provided_account
from kuntur.core.files import write_atomically

TARGET = 2
USERS = 20_000
CONFIG = '[pool]\nschedds = 3\nusers = {users}\n[schedds]\nfile = "{file}"\n'


def timed(program: str, environment: dict[str, str], account: Account, schedd: str) -> float:
    """Wall time in ms."""
    identity = {"user": account.uid, "group": account.gid} if os.getuid() == 0 else {}
    started = time.perf_counter()
    result = subprocess.run([program], env=environment, cwd="/", capture_output=True, text=True, **identity)
    took = time.perf_counter() - started
    assert f"Schedd: {schedd}@" in result.stdout and not result.stderr, result
    return took * 1000


def measure(grid: Grid, account: Account, runs: int) -> bool:
    variables = grid.json("env")
    config = Path(variables["CONDOR_CONFIG"])
    bare_text, includes = re.subn(r"(?m)^ *include ifexist command.*\n", "", config.read_text())
    assert includes == 1
    write_atomically(bare_config := grid.folder / "bare_config", bare_text, 0o644)
    bare = variables | {"CONDOR_CONFIG": str(bare_config)}
    program = f"{variables['PATH'].split(':')[0]}/condor_q"
    cache = grid.state / "condor/policy/schedds/users"
    ratios = []
    for label, schedd in (("the host's own schedd", "schedd1"), ("another schedd", "schedd2")):
        grid("schedd", "move", account.name, "--to", schedd)
        eventually(lambda: len((cache / account.name).read_text().split()) == 1)
        pairs = [
            (timed(program, bare, account, "schedd1"), timed(program, variables, account, schedd))
            for _ in range(runs)
        ]
        without, including = map(statistics.median, zip(*pairs, strict=True))
        ratios.append(including / without)
        print(f"{label}: bare {without:.1f} ms, with the lookup {including:.1f} ms, ratio {ratios[-1]:.2f}")
    finding = f"with {len(os.listdir(cache)):,} users, {max(ratios):.2f} times as long (at most {TARGET})"
    return judge(finding, max(ratios) <= TARGET)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    is_root = os.getuid() == 0
    account = provided_account("kuntur-test-analyst", "analyst") if is_root else Account.current()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).chmod(0o755)
        (store := folder / "store").mkdir()
        if is_root:
            os.chown(store, provided_account("kuntur", "accounts.services").uid, -1)
        users = {
            f"user{n}": {"current": f"schedd{n % 3 + 1}@127.0.0.1", "old": [], "since": 0}
            for n in range(USERS)
        }
        write_atomically(store / "users.json", json.dumps({"format": 1, "closed": [], "users": users}), 0o644)
        config = CONFIG.format(users=json.dumps(["*"] * is_root), file=store / "users.json")
        grid = Grid(folder / "pool", config + "interval = 1\n")
        try:
            grid("up")
            eventually(lambda: sum(each["users"] for each in grid.json("schedd", "list")) == USERS)
            eventually(lambda: all(each["state"] == "open" for each in grid.json("schedd", "list")))
            return 0 if measure(grid, account, options.runs) else 1
        finally:
            grid.close()


if __name__ == "__main__":
    sys.exit(main())
