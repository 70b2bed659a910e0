"""The keys of [frontend], and of each group, that say what the VO adds to its pilots."""

from kuntur.condor.pilot_keys import VoKeys


class PayloadConfig(VoKeys):
    pass
