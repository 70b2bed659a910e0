"""Every benchmark, one after the other. Exits with 1 if any target is missed."""

import argparse
import subprocess
import sys

ALONE = (
    "start",
    "policy_reality",
    "factory",
    "submission",
    "lookup",
    "drain",
    "accounting",
    "catalog",
    "dashboard",
)
WITH_PEER = ("cycle", "matching", "policy")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--glideinwms", metavar="PATH", help="a checkout; without it, its comparisons are left out"
    )
    parser.add_argument("--arc-tools", metavar="PATH", help="the folder with arc-up.sh and slurm-up.sh")
    peer, tools = parser.parse_args().glideinwms, parser.parse_args().arc_tools
    runs = [[name] for name in ALONE] + [[name, "--glideinwms", peer] for name in WITH_PEER if peer]
    runs += [["gateway", "--tools", tools]] if tools else []
    missed = []
    for name, *options in runs:
        print(f"\n== bench.{name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"bench.{name}", *options]).returncode:
            missed.append(name)
    if not peer:
        print(f"\nLeft out: {', '.join(WITH_PEER)}. To run them: make bench GLIDEINWMS=PATH")
    if not tools:
        print("\nLeft out: gateway. To run it, as root: make bench ARC_TOOLS=PATH")
    if missed:
        print(f"\nMissed a target, or failed: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
