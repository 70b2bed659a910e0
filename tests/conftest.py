import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import slurm as slurm_support
from support.gateway import Site
from support.grid import Gate, Grid
from support.needs import needs_programs


def pytest_collection_modifyitems(items):
    """The long ones first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "system")


@pytest.fixture
def make_grid(tmp_path):
    """Each lives in a path with a space in it, and is taken down afterwards."""
    grids = []

    def make(config=None, folder=None, **options):
        grids.append(Grid(folder or tmp_path / f"grid {len(grids)}", config, **options))
        return grids[-1]

    yield make
    for grid in grids:
        grid.close()


@pytest.fixture
def make_site(open_folder):
    """Each is up, and in a folder with a space in its name that other accounts can reach."""
    sites = []

    def make(config, folder=None, **options):
        sites.append(Site(folder or open_folder / f"site {len(sites)}", config, **options))
        return sites[-1].up()

    yield make
    for site in sites:
        site.close()


def _open_folder():
    folder = Path(tempfile.mkdtemp(prefix="kuntur-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


# pytest's own folders are closed to other accounts, and root's pilots run as another.
open_folder = pytest.fixture(_open_folder, name="open_folder")
module_folder = pytest.fixture(_open_folder, name="module_folder", scope="module")
session_folder = pytest.fixture(_open_folder, name="session_folder", scope="session")


@pytest.fixture
def gate(open_folder):
    return Gate(open_folder)


@pytest.fixture(scope="session")
def slurm(session_folder):
    needs_programs(*slurm_support.PROGRAMS)
    with slurm_support.Slurm(session_folder / "slurm") as cluster:
        yield cluster


@pytest.fixture(autouse=True, scope="session")
def _usual_umask():
    os.umask(0o022)
