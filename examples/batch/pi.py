#!/usr/bin/env python3
"""Estimates pi from random points. The argument is the seed."""

import random
import sys

POINTS = 200_000
draw = random.Random(int(sys.argv[1])).random
print(4 * sum(draw() ** 2 + draw() ** 2 < 1 for _ in range(POINTS)) / POINTS)
