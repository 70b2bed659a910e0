"""What arc.conf says to describe the site."""

import re

from kuntur.importers.arc_conf import ArcConf
from kuntur.importers.draft import Draft

_CLUSTER, _AUTOMATIC = "infosys/cluster", "adotf"


def carry_site_facts(conf: ArcConf, draft: Draft) -> None:
    domain, alias = conf.one("admindomain_name", "infosys/glue2"), conf.one("alias", _CLUSTER)
    if name := domain or alias:
        draft.table("gateway")["name"] = " ".join(name.value.split())
    if domain and alias:
        draft.put(alias.origin, "gateway", "describe", "resource", value=" ".join(alias.value.split()))
    if quality := conf.one("computingservice_qualitylevel", "infosys/glue2"):
        draft.put(quality.origin, "gateway", "describe", "quality", value=quality.value)
    carry_facts(conf, draft, _CLUSTER, "gateway", "describe")
    if "infosys/ldap" in conf.blocks:
        draft.note(conf.origins["infosys/ldap"], "there is no LDAP server; see `kuntur catalog provider`")


def carry_facts(conf: ArcConf, draft: Draft, block: str, *path: str) -> None:
    """Those that the cluster and a queue can both have."""
    if vos := conf.all(block, "advertisedvo", "authorizedvo"):
        draft.put(vos[0].origin, *path, "vos", value=[word for each in vos for word in each.words()])
    if (platform := conf.one("architecture", block)) and platform.value != _AUTOMATIC:
        draft.put(platform.origin, *path, "platform", value=platform.value)
    named = [each for key in ("osname", "osversion") if (each := conf.one(key, block))]
    if system := named or [each for each in conf.all(block, "opsys") if each.value != _AUTOMATIC][:1]:
        draft.put(system[0].origin, *path, "os", value=" ".join(each.value for each in system))
    for number, option in enumerate(conf.all(block, "benchmark")):
        kind, *value = re.split(r"[\s:]+", option.value, maxsplit=1)
        if number:
            draft.note(option.origin, "only the first benchmark is carried over")
        else:
            draft.put(option.origin, *path, "benchmark", value=benchmark(kind, "".join(value)))
    for option in conf.all(block, "nodememory", "totalcpus"):
        draft.note(
            option.origin, f"{option.key} now comes from the batch system; describe.nodes overrides it"
        )


def benchmark(kind: str, value: str) -> dict[str, object]:
    return {"type": kind.lower(), "per_core": float(value) if re.fullmatch(r"\d+\.?\d*", value) else value}
