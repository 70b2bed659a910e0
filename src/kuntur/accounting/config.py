"""The [accounting] section."""

from kuntur.core.section import Section


class AccountingConfig(Section):
    """Keeps the ledger."""
