#!/usr/bin/env python3
"""Find the number with the longest Collatz chain in one range of ranges.txt."""

import sys
from pathlib import Path


def steps(number):
    count = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        count += 1
    return count


line = int(sys.argv[1])
first, last = map(int, Path("ranges.txt").read_text().splitlines()[line].split())
best = max(range(first, last + 1), key=steps)
Path("results").mkdir()
Path(f"results/{line}.txt").write_text(f"{first} to {last}: {best} takes {steps(best)} steps\n")
