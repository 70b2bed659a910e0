"""The checks of a batch system, for an entry or for one of the gateway's queues."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kuntur.app.preflight import check_reach
from kuntur.batch.backend import Place, backend_class
from kuntur.batch.discovery import SURVEYORS, Survey
from kuntur.batch.kinds import OfKind
from kuntur.batch.sizing import Shape
from kuntur.core.accounts import Account
from kuntur.core.commands import CommandError
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import format_duration, format_size, plural
from kuntur.factory.config import Entry
from kuntur.ops.doctor.findings import Finding, Turns, broken, ok, warning
from kuntur.ops.doctor.patient import Patient

# They choose among a cluster's nodes, or go into its jobs, but do not say which cluster it is.
_WITHIN_A_CLUSTER = {"partition", "account", "constraint", "sbatch_args", "requirements", "submit_lines"}
_WHERE = {
    "slurm": "Try `sinfo`. See that slurmctld and munged run, and check slurm_conf and ssh.",
    "htcondor": "Try `condor_status` and `condor_q`. Check condor_bin, condor_config, pool, schedd and ssh.",
}


def _described(shape: Shape) -> str:
    sizes = [plural(shape.cpus, "core"), format_size(shape.memory) * bool(shape.memory)]
    return " and ".join(filter(None, [*sizes, plural(shape.gpus, "GPU") * bool(shape.gpus)]))


class Clusters:
    """Asks each cluster each question once, however many entries lead there."""

    def __init__(self, patient: Patient) -> None:
        self._patient, self._turns = patient, Turns(8, 0.25)
        self._answers: dict[object, str | KunturError] = {}
        self._locks: dict[object, threading.Lock] = {}

    def _backend(self, table: OfKind, account: str) -> Any:
        patient = self._patient
        options = table.options.model_copy(update={"timeout": patient.timeout})
        who = Account.current() if getattr(table, "ssh", None) else patient.account(account)
        backend: Any = backend_class(table.kind)(options, Place("", Path(), who))
        if table.kind in _WHERE:
            cluster, call = (who, options.model_dump_json(exclude=_WITHIN_A_CLUSTER)), backend.call

            def once(*words: str) -> str:
                with self._locks.setdefault(key := (cluster, words), threading.Lock()):
                    if key not in self._answers:
                        try:
                            with self._turns.turn():
                                self._answers[key] = call(*words)
                        except KunturError as error:
                            self._answers[key] = error
                if isinstance(answer := self._answers[key], KunturError):
                    raise CommandError(answer)
                return answer

            backend.call = once
        return backend

    def _survey(self, table: OfKind, backend: Any) -> tuple[Survey | None, list[Finding]]:
        try:
            if table.kind not in SURVEYORS:
                backend.hosts()
                return None, [ok("it lists its nodes")]
            survey = SURVEYORS[table.kind](backend)
            if table.kind == "htcondor":
                backend.call("condor_q", "-totals")
        except KunturError as error:
            fix = _WHERE.get(table.kind, "Check its keys, and that its batch system runs.")
            if str(error).startswith("Slurm has no"):
                fix = "Set partition and constraint to what `sinfo -o '%P %f'` lists."
            elif "no slot" in str(error):
                fix = "Start the pool's workers, or loosen requirements; `condor_status` lists the slots."
            return None, [broken(error, fix)]
        closed = warning(
            "its partition is not up", "Ask its admin, or: scontrol update partition=NAME state=up"
        )
        return survey, [closed] * survey.closed

    def queue(self, queue: OfKind) -> Iterator[Finding]:
        survey, findings = self._survey(queue, self._backend(queue, self._patient.config.accounts.gateway))
        yield from findings
        if survey:
            yield ok(f"{queue.kind} answers, with {plural(sum(survey.cores.values()), 'core')}")

    def entry(self, name: str, entry: Entry) -> Iterator[Finding]:
        config = self._patient.config
        backend = self._backend(entry, config.accounts.pilots)
        survey, findings = self._survey(entry, backend)
        yield from findings
        if survey:
            yield from _fit(name, entry, survey)
            with contextlib.suppress(CommandError):
                yield from reach(self._patient, name, entry, backend.hosts())


def reach(patient: Patient, name: str, entry: Entry, hosts: list[str]) -> Iterator[Finding]:
    try:
        check_reach(patient.config, {name: entry}, lambda _: hosts)
    except BadInputError as error:
        if not str(error).startswith("network."):  # that has a check of its own
            text, _, advice = str(error).removeprefix(f"factory.entries.{name}: ").partition("loopback. ")
            yield broken(f"{text}loopback", " ".join(advice.split()))


def _fit(name: str, entry: Entry, survey: Survey) -> Iterator[Finding]:
    size = entry.offer(name, 0).size
    pilot = Shape(size.cpus, size.memory, size.gpus)
    # This machine runs a pilot of any size, and sbatch_args may override what is compared here.
    level = warning if entry.kind == "local" or getattr(entry, "sbatch_args", None) else broken
    fitting = sum(
        count
        for node, count in survey.nodes.items()
        if pilot.cpus <= node.cpus
        and pilot.memory <= (node.memory or pilot.memory)
        and (pilot.gpus <= node.gpus or entry.kind == "local")
    )
    if not fitting:
        yield level(
            f"a pilot of {_described(pilot)} fits no node; the largest has {_described(max(survey.nodes))}",
            f"Lower cpus, memory or gpus under [factory.entries.{name}].",
        )
    if survey.walltime and entry.pilot_walltime > survey.walltime:
        yield level(
            f"a pilot asks for {format_duration(entry.pilot_walltime)}, "
            f"and its partition allows {format_duration(survey.walltime)}",
            f'Set walltime = "{survey.walltime // 60}m" under [factory.entries.{name}].',
        )
    yield ok(f"a pilot of {_described(pilot)} fits {plural(fitting, 'node')}")
