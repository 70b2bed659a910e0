"""An entry's grid type, gatekeeper and submit attributes, as a kind of entry and its keys."""

import math
import re
from typing import NamedTuple

from kuntur.importers.glideinwms.documents import Node, whole_number
from kuntur.importers.glideinwms.report import Subject, Table

# Without these an entry would send its pilots somewhere else, or nowhere.
VITAL = (
    "kind",
    "gatekeeper",
    "ssh",
    "ssh_port",
    "endpoint",
    "image",
    "instance_type",
    "project",
    "zone",
    "start",
)

_OVER_SSH = {"batch slurm": "slurm", "batch condor": "htcondor"}
_CLOUD_KEYS = {
    "ec2_availability_zone": "zone",
    "ec2_vpc_subnet": "subnet",
    "ec2_keypair": "key_pair",
    "ec2_spot_price": "spot_price",
    "ec2_iam_profile_name": "iam_profile",
    "ec2_iam_profile_arn": "iam_profile",
    "gce_project_name": "project",
    "gce_availability_zone": "zone",
    "gce_preemptible": "preemptible",
}


class Shape(NamedTuple):
    cpus: int
    memory: int
    gpus: int
    walltime: int


class Submit:
    """Submit commands, whose names ignore letter case and, as far as we look, underscores."""

    def __init__(self, node: Node) -> None:
        commands = [(each.need("name"), each.get("value").strip()) for each in node.all("submit_attr")]
        self.rest = {name.lower().replace("_", ""): (name, value) for name, value in commands}
        node.dismiss()

    def get(self, name: str) -> str:
        return self.rest.get(name.lower().replace("_", ""), ("", ""))[1]

    def take(self, name: str) -> str:
        return self.rest.pop(name.lower().replace("_", ""), ("", ""))[1].strip('"')

    def number(self, name: str) -> int:
        return max(whole_number(self.get(name)) or 0, 0)


def is_supported(gridtype: str) -> bool:
    return gridtype in ("condor", "arc", "ec2", "gce", *_OVER_SSH)


def carry_site(entry: Node, submit: Submit, shape: Shape, login: Node, subject: Subject) -> Table:
    """`login` is the frontend's credential for the entry, which may name a user, a key or an image."""
    gridtype, address = entry.get("gridtype", "condor"), " ".join(entry.need("gatekeeper").split())
    for key, (name, value) in list(submit.rest.items()):
        if "$ENV(" in value.upper():
            subject.note(f"the submit attribute {name} is left out, for it reads glideinWMS's environment")
            del submit.rest[key]
    if gridtype in _OVER_SSH:
        return _over_ssh(_OVER_SSH[gridtype], address, submit, shape, login, subject)
    if gridtype in ("ec2", "gce"):
        table = _cloud(entry, address, submit, login)
        subject.note("a cloud image now needs only Python 3.9 and cloud-init or Google's guest environment")
    else:
        table = (_htcondor_ce if gridtype == "condor" else _arc)(address, submit, shape, subject)
        table |= {"queue": queue} if (queue := submit.take("batch_queue")) else {}
    commands = {
        name: value if whole_number(value) is None else int(value) for name, value in submit.rest.values()
    }
    return table | ({"submit": commands} if commands else {})


def _implied(submit: Submit, subject: Subject, figures: dict[str, int], others: dict[str, int]) -> None:
    """Drops what Kuntur asks for by itself. A figure that differs stays, and overrides Kuntur's."""
    if not all(submit.get(name) for name in figures):
        subject.note(
            "pilots now ask the site for all of the entry's size and wall time, not only for part of it"
        )
    for name, figure in (figures | others).items():
        if submit.get(name) == str(figure):
            submit.take(name)


def _htcondor_ce(address: str, submit: Submit, shape: Shape, subject: Subject) -> Table:
    schedd, _, collector = address.rpartition(" ")
    if schedd and ":" not in collector:
        collector += ":9618"  # HTCondor's own default, where Kuntur's is that of a CE
    short = (
        collector.removesuffix(":9619") if schedd == collector.partition(":")[0] else f"{schedd} {collector}"
    )
    table: Table = {"kind": "htcondor-ce", "gatekeeper": short.strip()}
    if submit.get("+WantWholeNode").lower() == "true":
        table["whole_node"] = bool(submit.take("+WantWholeNode"))
    asked = {
        "+xcount": shape.cpus,
        "+maxMemory": shape.memory,
        "+maxWallTime": math.ceil(shape.walltime / 60),
    }
    _implied(submit, subject, asked, _requests(shape))
    return table


def _requests(shape: Shape) -> dict[str, int]:
    return {"request_cpus": shape.cpus, "request_memory": shape.memory, "request_gpus": shape.gpus}


def _arc(address: str, submit: Submit, shape: Shape, subject: Subject) -> Table:
    table: Table = {"kind": "arc", "gatekeeper": address}
    if rtes := [rte.strip() for rte in submit.take("arc_rte").split(",") if rte.strip()]:
        table["rtes"] = rtes
    resources = submit.take("arc_resources")
    if rest := resources.replace(f"<WallTime>{shape.walltime}</WallTime>", "").strip():
        table["arc_resources"] = rest
    asked = {"request_cpus": shape.cpus, "request_memory": math.ceil(shape.memory / shape.cpus)}
    unasked = {"time or GPUs": 0} if "<WallTime>" not in resources or shape.gpus else {}
    _implied(submit, subject, asked | unasked, {})
    return table


def _over_ssh(kind: str, address: str, submit: Submit, shape: Shape, login: Node, subject: Subject) -> Table:
    user, _, host = address.rpartition("@")
    host, _, port = host.partition(":")
    user = login.get("remote_username") or user
    table: Table = {"kind": kind, "ssh": f"{user}@{host}".lstrip("@")}
    table |= {"ssh_port": whole_number(port) or port} if port else {}
    table |= {"ssh_key": key} if (key := login.get("keyabsfname")) else {}
    if kind == "slurm":
        table |= {key: value for key, name in _SLURM_KEYS.items() if (value := submit.take(name))}
        table |= {"sbatch_args": args.split()} if (args := submit.take("batch_extra_submit_args")) else {}
    asked = {"+SMPGranularity": shape.cpus, "+NodeNumber": 1, "+BatchRuntime": shape.walltime}
    _implied(submit, subject, {}, asked | _requests(shape) | {"batch_runtime": shape.walltime})
    for name, _ in submit.rest.values():
        subject.note(f"the submit attribute {name} is left out; see sbatch_args and submit_lines")
    subject.note(
        "the factory now logs in by itself, for every VO; it needs the key, and the host in known_hosts"
    )
    return table


_SLURM_KEYS = {"partition": "batch_queue", "account": "batch_project"}


def _cloud(entry: Node, address: str, submit: Submit, login: Node) -> Table:
    table: Table = {"kind": entry.get("gridtype"), "endpoint": address}
    for key, name in (("image", "vm_id"), ("instance_type", "vm_type")):
        table[key] = entry.get(name) or login.get(name)
    for name, key in _CLOUD_KEYS.items():
        if value := submit.take(name):
            price = float(value) if key == "spot_price" and re.fullmatch(r"\d*\.?\d+", value) else value
            table[key] = value.lower() == "true" if key == "preemptible" else price
    if groups := f"{submit.take('ec2_security_groups')} {submit.take('ec2_security_ids')}".replace(
        ",", " "
    ).split():
        table["security_groups"] = groups
    return table
