"""The slots that an entry's next pilot may offer: from what it declares and what past pilots showed."""

import re
from collections.abc import Iterator, Sequence

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.condor.expr_literals import record
from kuntur.core.messages import Offer

# What condor_submit asks about by itself, as every starter that we ship has it. A past pilot knows better.
_USUAL: Ad = {
    "Arch": "X86_64",
    "OpSys": "LINUX",
    "CondorVersion": "$CondorVersion: 23.9.6 2024-08-08 $",
    "FileSystemDomain": "pilot.invalid",
    "HasFileTransferPluginMethods": "http,https,ftp,file,dav,davs,data,s3,gs",
    "HasFileTransfer": True,
    "HasJobTransferPlugins": True,
    "HasPerFileEncryption": True,
    "HasTransferInputRemaps": True,
    "HasSelfCheckpointTransfers": True,
    "HasJobDeferral": True,
    "HasReconnect": True,
    "HasMPI": True,
    "HasTDP": True,
}
_NEVER_SCOUTED = re.compile(
    # condor_submit asks about these by itself; an entry that has them must say so.
    r"has(docker|dockerurl|container|sif|sandboximage|java|vm|encryptexecutedirectory)|dockernetworks|vm_.*"
    # A fresh slot lacks these. Most are job attributes, which a bare name also looks for in the slot.
    r"|dynamicslot|require.*|request.*|.*desired_.*|(memory|disk|cpus)usage|imagesize|residentsetsize"
    r"|maxruntime|jobflavour|num(job|shadow).*|last.*|machineattr.*|deferral.*|projectname|singularityimage"
    r"|(container|docker)image|kuntur(images|needsimage)"
)
_NODE_NAMES = ("machine", "name")
_HOST = re.compile(r"^(.*@)?[^.]*")


def offered_slot(offer: Offer) -> Ad:
    """The partitionable slot of a pilot that has just started."""
    return _over(_usual(offer), _declared(offer, offer.size.disk))


def _usual(offer: Offer) -> Ad:
    """An entry describes its GPUs as HTCondor does, with attributes such as GPUs_Capability."""
    if not offer.size.gpus:
        return {**_USUAL, "AvailableGPUs": Expr("{}")}
    gpu = {name[5:]: value for name, value in offer.attrs.items() if name.lower().startswith("gpus_")}
    if not gpu:
        return _USUAL
    return {**_USUAL, "AvailableGPUs": Expr("{" + ", ".join([record(gpu)] * min(offer.size.gpus, 64)) + "}")}


def _declared(offer: Offer, disk: int) -> Ad:
    size = offer.size
    slot: dict[str, Value] = {
        "Cpus": size.cpus,
        "TotalCpus": size.cpus,
        "TotalSlotCpus": size.cpus,
        "Memory": size.memory,
        "TotalMemory": size.memory,
        "TotalSlotMemory": size.memory,
        "Disk": disk * 1024,
        "TotalDisk": disk * 1024,
        "TotalSlotDisk": disk * 1024,
        "GPUs": size.gpus,
        "TotalGPUs": size.gpus,
        "TotalSlotGPUs": size.gpus,
        "PartitionableSlot": True,
        "SlotType": "Partitionable",
        "State": "Unclaimed",
        "Activity": "Idle",
        "GLIDEIN_Entry_Name": offer.name,
        "GLIDEIN_Site": offer.name,
        "GLIDEIN_CPUS": size.cpus,
        "GLIDEIN_MaxMemMBs": size.memory,
        "GLIDEIN_Max_Walltime": offer.runs_for,
        "GLIDEIN_ToRetire": Expr(f"time() + {offer.accepts_for}"),
        "GLIDEIN_ToDie": Expr(f"time() + {offer.runs_for}"),
    }
    return _over(slot, offer.attrs)


def _over(base: Ad, top: Ad) -> Ad:
    covered = set(map(str.lower, top))
    return {**{name: value for name, value in base.items() if name.lower() not in covered}, **top}


def possible_slots(offer: Offer, learned: Sequence[Ad]) -> Iterator[tuple[Ad, int]]:
    """Each with its disk in MB."""
    if not learned:
        yield offered_slot(offer), offer.size.disk
    for past in learned:
        spelled = {name.lower(): name for name in past}
        seen_disk = past.get(spelled.get("totalslotdisk", ""))
        disk = offer.size.disk
        if isinstance(seen_disk, int | float) and 0 < seen_disk < disk * 1024:
            disk = int(seen_disk) // 1024
        slot = _over(_over(_usual(offer), past), _declared(offer, disk))
        yield slot, disk
        # The next pilot may land on a like node with another name.
        renamed = {
            spelled[name]: _HOST.sub(r"\g<0>-other", node)
            for name in _NODE_NAMES
            if isinstance(node := past.get(spelled.get(name, "")), str)
        }
        if renamed := {name: node for name, node in renamed.items() if slot.get(name) == past[name]}:
            yield {**slot, **renamed}, disk


def only_a_pilot_can_tell(name: str) -> bool:
    """For the folded name of an attribute that an offered slot lacks."""
    return not _NEVER_SCOUTED.fullmatch(name)
