"""Parts of root's instance that other accounts must be able to reach."""

import os
import shutil
import time
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.condor.runtime import Runtime, fingerprint
from kuntur.core.commands import output_of
from kuntur.core.errors import BadInputError
from kuntur.core.files import built_once
from kuntur.core.privilege import closed_ancestor

_OPEN_CACHE = Path("/var/cache/kuntur")


def open_runtime(runtime: Runtime) -> Runtime:
    """Root's own cache is closed to other accounts, so they get a copy."""
    if os.getuid() != 0 or not closed_ancestor(runtime.root / "bin"):
        return runtime

    def copy(result: Path, _: Path) -> None:
        shutil.copytree(runtime.root, result, symlinks=True)
        for path in (result, *result.rglob("*")):
            if not path.is_symlink():
                path.chmod(0o755)

    open_folder(_OPEN_CACHE)
    name = f"{runtime.root.name}-{fingerprint(runtime.program('condor_master'))}"
    return Runtime(built_once(_OPEN_CACHE / name, copy))


def open_folder(path: Path, mode: int = 0o755, owner: int = -1) -> None:
    path.mkdir(exist_ok=True)
    path.chmod(mode)
    os.chown(path, owner, -1)


def open_place(instance: Instance, name: str) -> None:
    """In the instance's folder if other accounts can get there, or else outside with a link to it."""
    layout = instance.layout
    link = layout.role(name)
    if os.getuid() == 0 and not link.is_symlink() and closed_ancestor(layout.root):
        open_folder(layout.outside.parent)
        outside = Path(f"{layout.outside}-{instance.id}-{name}")
        if link.exists():  # from a backup. Unlike shutil's, this move keeps the owners
            if outside.exists():
                outside.rename(f"{outside}.before-{time.time_ns()}")
            output_of(["mv", "--no-target-directory", link, outside], timeout=3600)
        link.symlink_to(outside)
    if os.getuid() == 0 and not link.is_symlink():
        layout.root.chmod(layout.root.stat().st_mode | 0o011)
    place = link.resolve()
    open_folder(place, 0o711 if os.getuid() == 0 else 0o700)
    if os.getuid() == 0 and (closed := closed_ancestor(place)):
        raise BadInputError(f"other accounts cannot reach {place}, for {closed} is closed to them")
