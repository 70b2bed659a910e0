"""The [worker] section."""

from kuntur.core.section import Section


class WorkerConfig(Section):
    """A permanent worker node on this host."""

    collector: str | None = None
    """The pool to join. Default: the pool of this instance."""
