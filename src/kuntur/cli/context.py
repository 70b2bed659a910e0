"""What the global options name: a configuration and an instance."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kuntur.app.layout import Layout, default_folder
from kuntur.core.errors import KunturError

if TYPE_CHECKING:
    from kuntur.app.config import Config
    from kuntur.app.instance import Instance

DEFAULT_FILE = Path("kuntur.toml")


class Context:
    def __init__(self, named_file: Path | None, named_folder: Path | None) -> None:
        self.named_file = named_file
        self._found_file = named_file or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
        self.layout = Layout(
            Path(os.path.expanduser(named_folder or default_folder(self._found_file))).resolve()
        )

    @cached_property
    def config_file(self) -> Path | None:
        """With none at hand, an instance keeps the file that it has."""
        recorded = self.layout.recorded("config_file")
        return self._found_file or (Path(recorded) if recorded else None)

    @cached_property
    def config(self) -> "Config":
        from kuntur.app.config import load_config

        # A shell that lacks SLURM_CONF does not mean another Slurm.
        for name, value in (self.layout.recorded("environment") or {}).items():
            os.environ.setdefault(name, value)
        return load_config(self.config_file)

    @property
    def is_running(self) -> bool:
        from kuntur.app.processes import find_processes, masters

        return self.layout.record.exists() and bool(masters(find_processes(self.layout)))

    def running_instance(self) -> "Instance | None":
        return self.last_instance() if self.is_running else None

    def last_instance(self) -> "Instance":
        """As it was last started, whether or not it runs."""
        from kuntur.app.instance import Instance

        if instance := Instance.load(self.layout):
            return instance
        raise KunturError(f"no instance has run in {self.layout.root}; start it with `kuntur up`")

    def insist_on_running(self) -> None:
        if not self.is_running:
            raise KunturError(f"the instance in {self.layout.root} is not running; start it with `kuntur up`")

    def require_running(self) -> "Instance":
        self.insist_on_running()
        return self.last_instance()
