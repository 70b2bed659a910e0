"""What Debian lacks, from conda-forge, kept in the cache."""

import asyncio

import rattler
from filelock import FileLock

from kuntur.condor.runtime import cache_folder
from support.needs import lacking


def from_conda_forge(name, versions=""):
    """The folder that it is installed in."""
    prefix = cache_folder() / name

    async def install():
        detected = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], [name + versions], virtual_packages=detected)
        await rattler.install(packages, prefix, show_progress=False)

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".complete").exists():
            try:
                asyncio.run(install())
            except Exception as error:
                lacking(f"needs {name} from conda-forge: {error}")
            (prefix / ".complete").touch()
    return prefix
