"""What a test needs of the machine. In CI, root has installed everything, so there a lack is a failure."""

import os

import pytest

from support.slurm import find


def lacking(reason):
    if os.environ.get("CI") and os.getuid() == 0:
        pytest.fail(reason)
    pytest.skip(reason)


def needs_root(purpose):
    if os.getuid() != 0:
        pytest.skip(f"needs root, {purpose}")


def needs_programs(*programs):
    if missing := [program for program in programs if not find(program)]:
        lacking(f"needs {', '.join(missing)}; `make test` installs them for root")
