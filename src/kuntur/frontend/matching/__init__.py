"""Which waiting jobs can run at which entries and on which slots, and why not. See docs/matching.md."""

from kuntur.frontend.matching.attributes import RUNNABLE, job_attributes, slot_attributes
from kuntur.frontend.matching.grouping import group_jobs, read_jobs
from kuntur.frontend.matching.matches import Matches, match
from kuntur.frontend.matching.offered import offered_slot
from kuntur.frontend.matching.start import start_expression

__all__ = [
    "RUNNABLE",
    "Matches",
    "group_jobs",
    "job_attributes",
    "match",
    "offered_slot",
    "read_jobs",
    "slot_attributes",
    "start_expression",
]
