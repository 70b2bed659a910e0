"""A VO's wish for containers against a site's policy. Factory and planner must come to the same terms."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kuntur.condor.pilot_keys import Wishes
from kuntur.core.errors import KunturError
from kuntur.pilot.containers import ANY_IMAGE
from kuntur.pilot.manifest import Containers


def container_terms(site: Wishes, vo: Wishes, group: Wishes) -> Containers | None:
    """None if pilots leave containers alone. Raises KunturError if the two sides cannot agree."""
    wish = group.containers or vo.containers
    sides = {wish, site.containers}
    if sides == {"never", "required"}:
        raise KunturError(f'containers is "{wish}" for the VO, but "{site.containers}" at the entry')
    if "never" in sides or not sides & {"preferred", "required"}:
        return None
    wanted = vo.container_folders if group.container_folders is None else group.container_folders
    binds = ["/cvmfs", *site.container_binds, *vo.container_binds, *group.container_binds]
    return Containers(
        required="required" in sides,
        program=site.apptainer or group.apptainer or vo.apptainer or "",
        image=group.container_image or vo.container_image or site.container_image or "",
        # Of two for one target, the later.
        binds=list({bind.split(":")[:2][-1]: bind for bind in binds}.values()),
        allowed=_pattern(_common(site.container_folders, wanted)),
    )


def _common(one: Sequence[str] | None, other: Sequence[str] | None) -> Sequence[str]:
    if one is None or other is None:
        return next((each for each in (one, other) if each is not None), ["/cvmfs"])
    pairs = [(a, b) for a in one for b in other] + [(b, a) for a in one for b in other]
    return [inner for inner, outer in pairs if PurePosixPath(inner).is_relative_to(outer)]


def _pattern(folders: Sequence[str]) -> str:
    if "/" in folders:
        return ANY_IMAGE
    choices = "|".join(map(re.escape, sorted(set(folders)))) or "(?!)"
    return f"^(?!.*/[.][.](/|$))({choices})(/|$)"
