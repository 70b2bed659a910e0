"""How a reservation reaches a node's START.

HTCondor's own draining is not used: it evicts the jobs that backfill, and never ends by itself. The controller
puts attributes in the node's ad instead, and these settings make the startd heed them until their lease ends.
"""

from urllib.parse import quote, unquote

from pydantic import TypeAdapter, ValidationError

from kuntur.condor.ads import Ad, whole
from kuntur.condor.expr_literals import literal
from kuntur.policy.drain.model import Hold, Reservation

_JSON = TypeAdapter(Reservation)

# A claim that outlived its job would carry the schedd's next job past the partitionable slot's START.
HOOK = """if ! defined KUNTUR_RESERVED
if ! defined CLAIM_WORKLIFE
CLAIM_WORKLIFE = -1
endif
KunturDrainLimit = isInteger(MY.MaxRuntime) || isReal(MY.MaxRuntime) ? int(MY.MaxRuntime) : 0
KUNTUR_RESERVED = (MY.KunturDrainSlot =?= MY.SlotID && time() < MY.KunturDrainUntil)
STARTD_ATTRS = $(STARTD_ATTRS) KunturDrainLimit
STARTD_JOB_ATTRS = $(STARTD_JOB_ATTRS) MaxRuntime
STARTD_PARTITIONABLE_SLOT_ATTRS = $(STARTD_PARTITIONABLE_SLOT_ATTRS) JobStart KunturDrainLimit
START = ($(START)) && (MY.PartitionableSlot =!= true || $(KUNTUR_RESERVED) =!= true || MY.KunturDrainAdmits =!= false)
CLAIM_WORKLIFE = ($(KUNTUR_RESERVED) && (MY.KunturDraining || MY.Cpus > 1)) =?= true ? 0 : ($(CLAIM_WORKLIFE))
endif
"""
ATTRIBUTES = ("Start", "KunturDrainSlot", "KunturDrainUntil", "KunturDrainPlan")


def update_for(reservation: Reservation | None, slot: int) -> str:
    """The attributes, as condor_update_machine_ad reads them. None releases the node."""
    reservation = reservation or Reservation((), 0)
    return (
        f"KunturDrainSlot = {slot}\n"
        f"KunturDrainUntil = {reservation.until}\n"
        f"KunturDraining = {literal(bool(reservation.drain))}\n"
        f"KunturDrainAdmits = {admits(reservation)}\n"
        f'KunturDrainPlan = "{quote(_JSON.dump_json(reservation), safe="{}[]:,@")}"\n'
    )


def is_hooked(ad: Ad) -> bool:
    """A later setting may have replaced START."""
    return "KunturDrainAdmits" in str(ad.get("Start"))


def reservation_in(ad: Ad, now: float) -> Reservation | None:
    until = whole(ad.get("KunturDrainUntil"))
    if until <= now or ad.get("KunturDrainSlot") != ad.get("SlotID"):
        return None
    try:
        reservation = _JSON.validate_json(unquote(str(ad.get("KunturDrainPlan"))))
    except ValidationError:
        return Reservation((), until)
    is_sound = reservation.until == until and all(min(hold[:3]) > 0 for hold in reservation.holds)
    return reservation if is_sound else Reservation((), until)


def admits(reservation: Reservation) -> str:
    return " && ".join(_leaves(hold, reservation) for hold in reservation.holds) or "true"


def _leaves(hold: Hold, reservation: Reservation) -> str:
    whole_rooms = f"min({{{hold.rooms}, int(MY.Cpus) / {hold.cpus}, int(MY.Memory) / {hold.memory}}})"
    rooms = f"min({{{hold.rooms}, {whole_rooms} + 1}})" if hold.draining else whole_rooms
    ways = [
        f"TARGET.RequestCpus >= {hold.cpus} && TARGET.RequestMemory >= {hold.memory}",
        f"MY.Cpus - TARGET.RequestCpus >= {hold.cpus} * {rooms}"
        f" && MY.Memory - TARGET.RequestMemory >= {hold.memory} * {rooms}",
    ]
    if hold.draining:
        ways.append(f"{whole_rooms} == 0 && ({_backfills(reservation)})")
    return f"({' || '.join(ways)})"


def _backfills(reservation: Reservation) -> str:
    ways = [
        f"(TARGET.User =?= {literal(kind.user)} && TARGET.RequestCpus == {kind.cpus}"
        f" && int(TARGET.MaxRuntime ?: 0) == {kind.limit} && MY.Cpus >= {floor + kind.cpus}) =?= true"
        for kind, floor in reservation.backfill
        if kind.user.isprintable() and not {*'"\\'} & {*kind.user}  # the old syntax has no sure escape
    ]
    return " || ".join(ways) or "false"
