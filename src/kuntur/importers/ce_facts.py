"""What HTCondor-CE's configuration says to describe the site, for OSG's catalog or for a BDII."""

import contextlib

from kuntur.condor.ads import Expr
from kuntur.condor.expr import evaluate
from kuntur.importers.arc_facts import benchmark
from kuntur.importers.condor_config import CondorConfig
from kuntur.importers.draft import Draft

_FACTS = "gateway", "describe"
_VOS = 'join(" ", evalInEachContext(size(AllowedVOs ?: {}) > 0 ? join(" ", AllowedVOs) : "*", Catalog))'


def carry_facts(config: CondorConfig, draft: Draft) -> None:
    # A later one wins.
    for name, path in (
        ("HTCONDORCE_SiteName", ("gateway", "name")),
        ("OSG_ResourceGroup", ("gateway", "name")),
        ("OSG_Resource", (*_FACTS, "resource")),
        ("HTCONDORCE_Status", (*_FACTS, "quality")),
    ):
        if (knob := config.get(name)) and (text := config.text(name).strip('"')):
            draft.put(knob.origin, *path, value=text)
    if knob := config.get("HTCONDORCE_HEPSPEC_INFO"):
        value = config.text(knob.name).partition("-")[0]
        draft.put(knob.origin, *_FACTS, "benchmark", value=benchmark("hepspec", value))
    if knob := config.get("HTCONDORCE_VONames"):
        draft.put(knob.origin, *_FACTS, "vos", value=config.words(knob.name))
    if knob := config.get("OSG_ResourceCatalog"):
        vos = _catalogs_vos(config.text(knob.name))
        if vos and "*" not in vos:
            draft.put(knob.origin, *_FACTS, "vos", value=vos)
        carried = "its VOs are carried over, for all queues alike" if vos else "this is not carried over"
        draft.note(knob.origin, f"{carried}; the nodes' sizes now come from the batch system")
    if (knob := config.get("CONDOR_VIEW_HOST")) and config.text(knob.name):
        draft.note(knob.origin, "to be listed there, ask its admin for a token, and add [catalog] with both")


def _catalogs_vos(source: str) -> list[str]:
    """With "*" for an entry that is open to all."""
    with contextlib.suppress(ValueError):
        if isinstance(names := evaluate(_VOS, {"Catalog": Expr(source)}), str):
            return list(dict.fromkeys(names.split()))
    return []
