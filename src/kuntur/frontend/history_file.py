"""The frontend's history on disk, so that `plan`, `why` and a restarted frontend see what it saw."""

import json
from pathlib import Path

from kuntur.core.files import write_atomically
from kuntur.frontend.history import Course, History
from kuntur.frontend.learning import ad_from_json
from kuntur.frontend.model import Shape


def save_history(path: Path, history: History) -> None:
    courses = {
        group: [course.cores, course.changes, {step: dict(shape.ad) for step, shape in course.shapes.items()}]
        for group, course in history.groups.items()
    }
    write_atomically(path, json.dumps(courses))


def load_history(path: Path) -> History:
    """A file that is missing or damaged costs only the forecast."""
    history = History()
    try:
        for group, (cores, changes, ads) in json.loads(path.read_text()).items():
            history.groups[group] = Course(
                int(cores),
                {int(step): int(change) for step, change in changes.items()},
                {int(step): Shape(ad_from_json(ad), 0) for step, ad in ads.items()},
            )
    except (OSError, ValueError, TypeError, AttributeError):
        return History()
    return history
