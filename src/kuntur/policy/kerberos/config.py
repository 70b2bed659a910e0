"""The [kerberos] section."""

from kuntur.core.section import Section


class KerberosConfig(Section):
    """Keeps a ticket in each job's sandbox."""
