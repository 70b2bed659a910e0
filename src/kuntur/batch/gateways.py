"""Sites behind an HTCondor-CE or an ARC CE."""

from kuntur.batch.backend import Backend
from kuntur.batch.grid_options import ArcOptions, HTCondorCEOptions


class HTCondorCE(Backend[HTCondorCEOptions]):
    options_model = HTCondorCEOptions
    needs = (("token", "proxy"),)


class Arc(Backend[ArcOptions]):
    options_model = ArcOptions
    needs = (("token", "proxy"),)
