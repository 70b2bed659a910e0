"""The [catalog] section."""

from kuntur.core.section import Section


class CatalogConfig(Section):
    """The central collector of what sites offer."""

    @property
    def is_central(self) -> bool:
        """Whether this host runs it."""
        return True
