"""First-fit packing. Bins with the same room left are one run, so their number costs nothing."""

from collections.abc import Iterable

Need = tuple[int, int, int, int, int]  # cpus (at least 1), memory, disk, gpus, seconds
Run = tuple[int, int, int, int, float, int]  # the same left in each bin, then how many bins


def how_many(need: Need, run: Run) -> int:
    """Jobs that fit in one bin of the run, time aside."""
    count = run[0] // need[0]
    for resource in 1, 2, 3:
        if need[resource] * count > run[resource]:
            count = int(run[resource] // need[resource])
    return count


class Bins:
    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = list(runs)
        self.opened = 0

    def top_up(self, need: Need, jobs: int) -> int:
        """Puts jobs in the room that open bins have left, and returns how many went in."""
        cpus, memory, disk, gpus, seconds = need
        left = jobs
        for run in [
            r
            for r in self.runs
            if r[1] >= memory and r[0] >= cpus and r[3] >= gpus and r[2] >= disk and r[4] >= seconds
        ]:
            self.runs.remove(run)
            placed, used = self._fill(run, need, left)
            if used < run[5]:
                self.runs.append((*run[:5], run[5] - used))
            left -= placed
            if not left:
                break
        return jobs - left

    def open(self, empty: Run, need: Need, jobs: int) -> int:
        """Puts jobs in as few of the `empty` bins as will hold them, and returns how many went in."""
        placed, used = self._fill(empty, need, jobs)
        self.opened += used
        return placed

    def _fill(self, run: Run, need: Need, jobs: int) -> tuple[int, int]:
        each = how_many(need, run)
        jobs = min(jobs, each * run[5])
        full, rest = divmod(jobs, each)
        for count, bins in (each, full), (rest, 1):
            cpus, memory = run[0] - count * need[0], run[1] - count * need[1]
            if count and bins and cpus and (memory or not need[1]):
                self.runs.append(
                    (cpus, memory, run[2] - count * need[2], run[3] - count * need[3], run[4], bins)
                )
        return jobs, full + bool(rest)
