"""The slots of pilots and workers, from the ads in a collector or a file."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kuntur.condor.ads import Ad, whole
from kuntur.condor.expr import literal
from kuntur.condor.tools import Tools
from kuntur.core.messages import Pilots, Size
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.learning import NODES_KEPT
from kuntur.frontend.model import Slot, Snapshot

_AMOUNTS = ("Cpus", "Memory", "Disk", "GPUs")
_ATTRIBUTES = (
    *_AMOUNTS,
    *("Name", "KunturPilot", "GLIDEIN_Entry_Name", "GLIDECLIENT_Group", "GLIDEIN_ToRetire", "GLIDEIN_ToDie"),
    *("PartitionableSlot", "DynamicSlot", "NumDynamicSlots", "State", "Activity", "Draining", "KunturWorker"),
)
_FRESH = "(time() > LastHeardFrom + ClassAdLifetime) =!= true"
WORKERS = f"KunturWorker =?= true && {_FRESH}"
_FOR_EVER = float("inf")


def pilot_of(slot_name: object) -> str:
    """Its pilot's id, or nothing."""
    parts = str(slot_name).split("@")
    return next((part.removeprefix("kuntur-") for part in parts if part.startswith("kuntur-")), "")


def own_slots(config: FrontendConfig) -> str:
    """A constraint. A pilot that died without a word leaves its ads behind for a while."""
    return f"KunturVO == {literal(config.vo)} && {_FRESH}"


def query_slots(
    tools: Tools, config: FrontendConfig, attributes: Sequence[str]
) -> tuple[list[Slot], list[Slot]]:
    """The pilots' and the workers'."""
    constraint = f'({own_slots(config)} || {WORKERS}) && (PartitionableSlot =?= true || Activity == "Idle")'
    constraint += (
        " && (Start =!= false || time() >= GLIDEIN_ToRetire)"  # one that refuses every job is no room
    )
    ads = []
    # This one refers to each GPU's ad, by names that we cannot know.
    if "availablegpus" in map(str.lower, attributes):
        ads = tools.ads("condor_status", constraint=f"{constraint} && TotalGPUs > 0")
        constraint += " && (TotalGPUs > 0) =!= true"
    ads += tools.ads("condor_status", constraint=constraint, attributes=[*_ATTRIBUTES, *attributes])
    pilots, workers = (
        [ad for ad in ads if (ad.get("KunturWorker") is True) == kind] for kind in (False, True)
    )
    return to_slots(pilots, config), to_slots(workers, config)


def to_slots(ads: Iterable[Ad], config: FrontendConfig) -> list[Slot]:
    wholes = []
    # A slot that is claimed for a job that has yet to start is room for that job, which still counts as waiting.
    about_to_start: defaultdict[str, list[Ad]] = defaultdict(list)
    for ad in ads:
        folded = {name.lower(): value for name, value in ad.items()}
        pilot = str(folded.get("kunturpilot") or str(folded.get("name", "")).split("@", 1)[-1])
        if folded.get("kunturvo", config.vo) != config.vo:
            continue
        if not folded.get("dynamicslot"):
            wholes.append((pilot, ad, folded))
        elif folded.get("activity") == "Idle":
            about_to_start[pilot].append(folded)
    return [_slot(pilot, ad, folded, about_to_start[pilot], config) for pilot, ad, folded in wholes]


def _slot(pilot: str, ad: Ad, folded: Ad, about_to_start: list[Ad], config: FrontendConfig) -> Slot:
    available = folded.get("state", "Unclaimed") == "Unclaimed" and folded.get("activity") != "Retiring"
    available &= not folded.get("draining") and False not in (folded.get("start"), folded.get("requirements"))
    parts = [folded, *about_to_start] if available else about_to_start
    cpus, memory, disk, gpus = (sum(whole(part.get(name.lower())) for part in parts) for name in _AMOUNTS)
    return Slot(
        pilot,
        entry=str(folded.get("glidein_entry_name", "no entry")),
        group=str(folded.get("glideclient_group") or next(iter(config.all_groups))),
        free=Size(cpus, memory, disk // 1024, gpus),
        accepts_until=whole(folded.get("glidein_toretire")) or _FOR_EVER,
        runs_until=whole(folded.get("glidein_todie")) or _FOR_EVER,
        busy=not available or whole(folded.get("numdynamicslots")) > 0,
        ad=ad,
    )


def with_pilots_of(snapshot: Snapshot, slots: list[Slot]) -> Snapshot:
    """Slots from a file stand for the running pilots too: they count against limits, and tell of their entries."""
    running = Counter((slot.entry, slot.group) for slot in {slot.pilot: slot for slot in slots}.values())
    samples: defaultdict[str, list[Ad]] = defaultdict(list)
    for slot in slots:
        if len(samples[slot.entry]) < NODES_KEPT:
            samples[slot.entry].append(slot.ad)
    by_entry = defaultdict(list)
    for (entry, group), count in running.items():
        by_entry[entry].append(Pilots(group, running=count))
    offers = [replace(offer, pilots=tuple(by_entry[offer.name])) for offer in snapshot.offers]
    return replace(snapshot, offers=offers, slots=slots, learned={**snapshot.learned, **samples})
