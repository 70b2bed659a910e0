"""The simulator against a small real run: jobs on real pilots here, then their history replayed."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.core.waiting import wait_until
from kuntur.factory.census import Census
from kuntur.factory.ledger import open_ledger

CORES = 2
CONFIG = f"""
[frontend]
idle_timeout = "8s"

[factory.entries.here]
kind = "local"
cpus = {CORES}
memory = "1GB"
max_pilots = 3
"""
# Seconds to sleep: more than the pilots can run at once, then a few more after they have left.
WAVES = [[12, 20, 8, 25, 15, 10, 18, 9, 22, 14], [10, 16, 6]]
SUBMIT = "executable = /bin/sleep\narguments = $(seconds)\nrequest_memory = 100\nqueue seconds in {}\n"


def kuntur(folder: Path, *words: str) -> str:
    command = [str(Path(sys.executable).with_name("kuntur")), "-c", "kuntur.toml", "--dir", "state", *words]
    return subprocess.run(
        command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True, timeout=600
    ).stdout


def run_for_real(folder: Path) -> dict[str, float]:
    def pilots_left() -> bool:
        time.sleep(2)
        return not any(
            e["queued"] + e["running"] for e in json.loads(kuntur(folder, "status", "--json"))["entries"]
        )

    try:
        for wave in WAVES:
            (folder / "job.sub").write_text(SUBMIT.format(" ".join(map(str, wave))))
            kuntur(folder, "run", "job.sub")
            if not wait_until(pilots_left, 120):
                raise SystemExit("the pilots did not leave")
        (folder / "history").write_text(kuntur(folder, "exec", "--", "condor_history", "-json"))
    finally:
        kuntur(folder, "down")
    jobs = json.loads((folder / "history").read_text())
    ledger = Instance.load(Layout(folder / "state")).factory_premises.ledger
    pilots = [p for p in Census(open_ledger(ledger)).last_ended(1000) if p.started]
    waits = [job["JobCurrentStartDate"] - job["QDate"] for job in jobs]
    used = sum(job["CompletionDate"] - job["JobCurrentStartDate"] for job in jobs)
    return {
        "jobs finished": len(jobs),
        "pilots started": len(pilots),
        "mean wait, s": sum(waits) / len(waits),
        "longest wait, s": max(waits),
        "last job ended, s": max(job["CompletionDate"] for job in jobs) - min(job["QDate"] for job in jobs),
        "used core-seconds": used,
        "unused core-seconds": sum(CORES * ((p.ended or 0) - (p.started or 0)) for p in pilots) - used,
    }


def run_in_the_model(folder: Path) -> dict[str, float]:
    """With the command's own defaults: nothing is fitted to the real run."""
    summary: dict[str, Any] = json.loads(kuntur(folder, "simulate", "history", "--json"))
    return {
        "jobs finished": summary["finished"],
        "pilots started": summary["pilots"]["started"],
        "mean wait, s": summary["wait_seconds"]["mean"],
        "longest wait, s": summary["wait_seconds"]["max"],
        "last job ended, s": summary["seconds"],
        "used core-seconds": summary["core_hours"]["used"] * 3600,
        "unused core-seconds": summary["core_hours"]["unused"] * 3600,
    }


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="kuntur-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)  # root's pilots run as another account
        (folder / "kuntur.toml").write_text(CONFIG)
        real, model = run_for_real(folder), run_in_the_model(folder)
    print(f"{'':22}{'real':>8}{'model':>8}")
    for what in real:
        print(f"{what:22}{real[what]:8.1f}{model[what]:8.1f}")


if __name__ == "__main__":
    main()
