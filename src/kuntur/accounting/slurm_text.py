"""The text of sacct --parsable, and of Slurm's job completion file."""

import re
from collections.abc import Iterator

from kuntur.accounting.fields import UNREADABLE, Fields
from kuntur.accounting.job import Source
from kuntur.accounting.slurm_jobs import kilobytes
from kuntur.core.errors import BadInputError

SACCT_FORMAT = (
    "JobID,User,Partition,Start,End,ElapsedRaw,TotalCPU,AllocCPUS,NNodes,NodeList,MaxRSS,MaxVMSize,JobName"
)
SACCT_COMMAND = f"sacct --allusers --duplicates --parsable2 --format={SACCT_FORMAT}"
# What sites write for APEL's own parser, without a header.
APELS_COLUMNS = (
    "JobID|JobName|User|Group|Start|End|Elapsed|TotalCPU|"
    "Partition|NCPUS|NNodes|NodeList|MaxRSS|MaxVMSize|State"
)

_NEEDED = ("JobID", "Start", "End", "AllocCPUS")
_MEMORIES = ("maxrss", "maxvmsize")
_STEP = re.compile(r"[\d_+]+\.")
# A job's name and folder are its owner's text, which may look like fields.
_COMPLETION = re.compile(
    r"JobId=(?P<jobid>\d+) UserId=(?P<user>[^\s(]*)\S* GroupId=.*? Name=(?P<jobname>.*?) JobState=\w+ "
    r"Partition=(?P<partition>\S*) TimeLimit=\S+ StartTime=(?P<start>\S+) EndTime=(?P<end>\S+) "
    r"NodeList=(?P<nodelist>None assigned|\S*) NodeCnt=(?P<nnodes>\S+) ProcCnt=(?P<alloccpus>\S+)(?P<rest>.*)"
)
_PARTS = re.compile(r" (?:ArrayJobId=(\d+) ArrayTaskId=(\d+)|HetJobId=(\d+) HetJobOffset=(\d+))")


class Columns:
    def __init__(self, header: str) -> None:
        self._separator = re.findall(r"[|\t;,]|$", header)[0] or "|"
        self._names = [name.strip().lower() for name in header.split(self._separator)]
        for usual, other in (("alloccpus", "ncpus"), ("nnodes", "allocnodes"), ("jobid", "jobidraw")):
            if usual not in self._names:
                self._names = [usual if name == other else name for name in self._names]
        if missing := [name for name in _NEEDED if name.lower() not in self._names]:
            raise BadInputError(f"no column {', '.join(missing)} between bars; make it with: {SACCT_COMMAND}")
        self.has_names = "jobname" in self._names
        self._is_apels = header == APELS_COLUMNS
        self._id = self._names.index("jobid")

    def is_step(self, line: str) -> bool:
        return bool(_STEP.match("".join(line.split(self._separator)[self._id : self._id + 1]).strip()))

    def is_complete(self, line: str) -> bool:
        """Whether it counts the same, however its last column goes on."""
        last, fields = self._names[-1], self.fields(line)
        if last == "jobname" and last in fields:
            return not "kuntur-".startswith(fields[last][:7])
        return last in fields and last in ("state", "exitcode", "")

    def records(self, text: str) -> Iterator[tuple[Source, Fields]]:
        """A job's line, with the most memory that any of its steps used."""
        job: dict[str, str] = {}
        for line in text.split("\n"):
            if not line.strip(f" \t\r{self._separator}") or line.startswith("#"):
                continue
            fields = self.fields(line)
            if _STEP.match(fields.get("jobid", "")):
                if fields["jobid"].startswith(f"{job.get('jobid')}."):
                    for name in (name for name in _MEMORIES if fields.get(name)):
                        job[name] = max(job[name], fields[name], key=kilobytes)
            elif fields.get("jobid", "").lstrip("\ufeff").lower() not in ("jobid", "jobidraw"):
                yield from [(Source.SACCT, job)] * bool(job)
                job = fields
        yield from [(Source.SACCT, job)] * bool(job)

    def fields(self, line: str) -> dict[str, str]:
        values = line.split(self._separator)
        if (extra := len(values) - len(self._names)) > 0 and self.has_names:  # sacct does not escape a name
            at = self._names.index("jobname")
            values[at : at + extra + 1] = [self._separator.join(values[at : at + extra + 1])]
        if len(values) != len(self._names):
            return {UNREADABLE: line}
        fields = dict(zip(self._names, map(str.strip, values), strict=True))
        if self._is_apels and ":" not in fields["totalcpu"]:
            del fields["totalcpu"]  # it is CPUTimeRAW, the wall time multiplied by the cores
        return fields


def completions(text: str) -> Iterator[tuple[Source, Fields]]:
    for line in filter(None, map(str.strip, text.split("\n"))):
        if not (found := _COMPLETION.fullmatch(line)):
            yield Source.COMPLETIONS, {UNREADABLE: line}
            continue
        fields = found.groupdict()
        if part := _PARTS.search(fields.pop("rest").rpartition(" EligibleTime=")[2]):
            fields["jobid"] = f"{part[1]}_{part[2]}" if part[1] else f"{part[3]}+{part[4]}"
        yield Source.COMPLETIONS, fields
