"""What recent load says of the next few minutes. It covers jobs and pilots without GPUs only."""

import math

import numpy as np

from kuntur.frontend.model import STEP, Load, Snapshot, Trend
from kuntur.frontend.planner.team import Team

LARGEST_RISE = 64  # cores in one step: a large submission is no sign that another will follow
CONFIDENCE = 0.98
RECENT = 600 // STEP
_OUTLIERS = 2  # steps whose fall may be a condor_rm, or a schedd that went silent
_FALL_WEIGHT = 1.5  # a busy pool makes its own room


def load_of(team: Team, snapshot: Snapshot) -> Load:
    waiting = team.jobs * team.cores * (team.runnable & team.plain)
    shape = snapshot.shapes[team.shapes[waiting.argmax()]] if waiting.any() else None
    return Load(team.busy_cores + int(waiting.sum()), shape and shape._replace(jobs=0, since=None))


def turnover(trend: Trend) -> float:
    """Cores a second that ending jobs have been freeing."""
    falls = sorted(max(-change, 0) for change in trend.changes[-RECENT:])
    return sum(falls[:-_OUTLIERS]) / ((RECENT - _OUTLIERS) * STEP)


def has_risen(trend: Trend) -> bool:
    return max(trend.changes[-RECENT:]) > 0


def likely_rise(trend: Trend, seconds: float) -> float:
    """Cores by which the load seldom grows in this time. A lone submission never counts."""
    steps = min(math.ceil(seconds / STEP), RECENT)
    risen = np.clip(trend.changes, 0, LARGEST_RISE).cumsum()
    rises = np.sort(risen[steps:] - risen[:-steps])
    # One submission is in `steps` of the windows.
    rare = max(len(rises) - int(CONFIDENCE * len(rises)), steps + 1)
    return float(rises[-rare]) - _FALL_WEIGHT * turnover(trend) * steps * STEP
