"""How each group's load has risen and fallen of late. The frontend and the simulator both keep one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuntur.frontend.model import STEP, Load, Shape, Trend

STEPS_KEPT = 3 * 3600 // STEP
_SHAPES_KEPT = 8


@dataclass
class Course:
    cores: int = 0
    changes: dict[int, int] = field(default_factory=dict)  # by step
    shapes: dict[int, Shape] = field(default_factory=dict)  # what was waiting in the last steps that rose


@dataclass
class History:
    groups: dict[str, Course] = field(default_factory=dict)

    def note(self, now: float, loads: Mapping[str, Load]) -> None:
        step = int(now // STEP)
        self.groups = {group: self.groups.get(group) or Course() for group in loads}
        for group, (cores, shape) in loads.items():
            course = self.groups[group]
            if cores != course.cores:
                course.changes = {s: c for s, c in course.changes.items() if step - STEPS_KEPT < s <= step}
                course.changes[step] = course.changes.get(step, 0) + cores - course.cores
            if shape and cores > course.cores:
                course.shapes = dict([*(course.shapes | {step: shape}).items()][-_SHAPES_KEPT:])
            course.cores = cores

    def trends(self, now: float) -> dict[str, Trend]:
        step, trends = int(now // STEP), {}
        for group, course in self.groups.items():
            changes = [course.changes.get(s, 0) for s in range(step - STEPS_KEPT + 1, step + 1)]
            if any(changes):
                trends[group] = Trend(changes, list(course.shapes.values()))
        return trends
