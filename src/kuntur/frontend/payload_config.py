"""The keys of [frontend], and of each group, that say what the VO adds to its pilots."""

from kuntur.core.section import Section


class PayloadConfig(Section):
    pass
