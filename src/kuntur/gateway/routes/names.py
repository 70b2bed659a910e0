"""What the names in a job's ad mean to the gateway. All are folded to lower case."""

import re
from functools import lru_cache
from typing import NamedTuple

from kuntur.batch import htcondor_submit
from kuntur.condor.ads import Value

LONGEST_PASSED = 4096


class Request(NamedTuple):
    """One field of Resources."""

    names: dict[str, float]  # each one's unit, in the field's; the first that the job has counts
    default: str = ""  # what a route may set for jobs that do not ask; its unit is the first name's


NUMBERS = {
    "cpus": Request({"xcount": 1, "requestcpus": 1}, "default_xcount"),
    "memory": Request({"maxmemory": 1, "requestmemory": 1}, "default_maxmemory"),
    "walltime": Request({"maxwalltime": 60, "batchruntime": 1}, "default_maxwalltime"),
    "disk": Request({"requestdisk": 1 / 1024}),
    "gpus": Request({"requestgpus": 1}),
}
# HTCondor strips "remote_" on its way to a gateway, so that a client's remote_queue arrives as queue.
QUEUE = ("batchqueue", "batch_queue", "queue", "remote_queue")
WHOLE_NODE = ("wantwholenode", "wholenodes")
PROJECT = "batchproject"

DEFAULTS = frozenset({"default_queue", *(request.default for request in NUMBERS.values() if request.default)})
NUMERIC = frozenset(
    name for request in NUMBERS.values() for name in (*request.names, request.default) if name
)
REQUESTS = frozenset({*NUMERIC, *QUEUE, *WHOLE_NODE, *DEFAULTS})

ATTRIBUTE = re.compile(r"(?!(?i:my|target|true|false|undefined|error|is|isnt)\Z)[A-Za-z_][A-Za-z0-9_]{0,199}")
IDENTITY = re.compile(r"(?:orig_)?(?:x509|authtoken|scitoken|kuntur|(?:owner|user|osuser)\Z)")
FIXED = re.compile(
    rf"(?:{htcondor_submit._RESERVED.pattern})\Z"
)  # what runs, with which files, and how often
_NOT_THE_CLIENTS = re.compile(rf"{IDENTITY.pattern}|orig_|default_")

# How the names start to which HTCondor, its batch adapters or a gateway give a meaning.
_RESERVED = re.compile(
    "_|"
    + "|".join(
        """acc activation allow allremote append arc arg auth autocluster avg aws azure batch block boinc
        buffer bytes cerequirements cgroup checkpoint ckpt claim cloud cluster cmd committed common comp
        concurrency condor container core cpus cron cuda cumulative current dag data deferral delegate
        disk docker dont drop ec2 email encrypt entered env erase err exception exec exit failure fetch
        file first flock gce gid global gpus grid hold hook image immutable initial input interactive io
        is iwd jar java job keep kill last leave limit load local log machine managed manifest match max
        memory min mpi mytype negotiator network newly next nice nonessential noop nordugrid notif
        ntdomain num oauth onexit orig os other out parallel periodic post pre priority proc project
        proportional provision public qdate rank realuid recent release remote remove request requeue
        require resident retry root routed run scheduler scratch send server shadow shell should
        singularity skip spool ssh stack stage start std stream submit success suspend target task
        termination timer toe token tool total transfer uid ulog uncommitted universe use vacate vm
        wallclock want when wholenode windows x509""".split()  # noqa: SIM905
    )
    + r"|in\Z"
)


def client_may_name(name: str) -> bool:
    """Whether the client's attribute of this name is in the ad that routes see."""
    return bool(ATTRIBUTE.fullmatch(name)) and not _NOT_THE_CLIENTS.match(name.lower())


def passes(folded: str, value: Value) -> bool:
    """Whether this attribute of the client's reaches the batch system: a plain value under a name of its own."""
    if isinstance(value, str):
        plain = len(value) <= LONGEST_PASSED and value.isprintable() and "$$(" not in value
    else:
        plain = isinstance(value, int | float) and abs(value) < 2**63
    return plain and _is_custom(folded)


@lru_cache(maxsize=4096)
def _is_custom(folded: str) -> bool:
    return not (folded in REQUESTS or _RESERVED.match(folded) or _NOT_THE_CLIENTS.match(folded))
