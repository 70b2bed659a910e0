"""Giving up root, and what other accounts can reach."""

import os
import pwd
import stat
import sys
from pathlib import Path


def become(account: pwd.struct_passwd) -> None:
    """For good. The kernel also closes this process to debuggers of that account."""
    if os.getuid() != account.pw_uid:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)


def give_up_capabilities() -> None:
    """For good. They belong to each thread, so the process must have only one."""
    import ctypes

    header = (ctypes.c_uint32 * 2)(0x20080522, 0)  # _LINUX_CAPABILITY_VERSION_3, this thread
    if ctypes.CDLL(None, use_errno=True).capset(header, (ctypes.c_uint32 * 6)()) != 0:
        raise OSError(ctypes.get_errno(), "capset failed")


def closed_ancestor(path: Path) -> Path | None:
    """The outermost folder on the way to `path` that other accounts cannot pass through."""
    folders = reversed(path.resolve().parents)
    return next((each for each in folders if each.exists() and not each.stat().st_mode & stat.S_IXOTH), None)


def keep_imports_in_reach() -> None:
    """Root's Python may lie in its closed home. An open folder stays within reach, so import through those."""
    if os.getuid() != 0:
        return
    hidden = [entry for entry in sys.path if os.path.isdir(entry) and closed_ancestor(Path(entry))]
    ways = {entry: f"/proc/self/fd/{os.open(entry, os.O_PATH)}" for entry in hidden}

    def rerouted(path: str) -> str:
        entry = max((entry for entry in ways if f"{path}/".startswith(f"{entry}/")), key=len, default=None)
        return ways[entry] + path.removeprefix(entry) if entry else path

    packages = (vars(module).get("__path__") for module in list(sys.modules.values()))
    for paths in (sys.path, *(paths for paths in packages if isinstance(paths, list))):
        paths[:] = map(rerouted, paths)
