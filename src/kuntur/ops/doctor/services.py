"""The checks of the configuration's sections, and of the instance that runs it."""

from collections.abc import Callable, Iterator
from typing import Any

from kuntur.app.probes_builtin import built_in
from kuntur.app.status import status_of
from kuntur.core.errors import BadInputError
from kuntur.frontend.credentials import credential_warnings
from kuntur.ops.doctor.findings import Finding, broken, ok, warning
from kuntur.ops.doctor.host import finding_of
from kuntur.ops.doctor.patient import Patient
from kuntur.tasks.probes.config import ProbeConfig
from kuntur.tasks.probes.plan import Probe

# By some words of a warning.
_ADVICE = {
    "worker.limits": 'Start it as root with a memory cgroup (in a unit, Delegate=yes), or set limits = "none".',
    "without root": "Start the factory as root, and each VO gets an account.",
    "without [network]": "Set network.host to this host's public name.",
    "the trial is on": "Name an issuer or a ca_dir under [gateway.identity], and leave out `trial`.",
    "the probe ": "See `kuntur probe history NAME`.",
    "cannot be delivered": "Mend [alerts], and try it with `kuntur probe alerts --test`.",
    "the factory ": "Check its collector and token_file under [frontend.factories], and the firewalls.",
}
_DOWN = ("is not running", "does not answer", "did not answer", "failed:", "clients are refused")


def _advice(text: str, otherwise: str) -> str:
    return next((fix for words, fix in _ADVICE.items() if words in text), otherwise)


def _told_elsewhere(patient: Patient, texts: list[str]) -> set[str]:
    expiring = credential_warnings(patient.config.frontend) if patient.config.frontend else ()
    return {*expiring, *(text for text in texts if "cannot list its nodes" in text)}


def section(patient: Patient, check: Callable[[], list[str] | None]) -> Iterator[Finding]:
    """One of the checks that `kuntur up` makes."""
    fix = f"Change that key in {patient.file or 'kuntur.toml'}, or what it names."
    try:
        texts = check() or []
    except BadInputError as error:
        yield broken(error, f"{fix} Until then `kuntur up` refuses to start.")
    else:
        known = _told_elsewhere(patient, texts) if texts else set()
        yield from (warning(text, _advice(text, fix)) for text in texts if text not in known)


def services(patient: Patient) -> Iterator[Finding]:
    if not patient.is_running:
        if patient.layout.ready_file("master").exists():
            yield broken(
                "the instance has died, or the host has restarted without it",
                "See `kuntur logs master`, then `kuntur up`. `kuntur deploy` makes a unit that starts it at boot.",
            )
        else:
            yield ok("the instance is down; `kuntur up` starts it")
        return
    status = status_of(patient.layout)
    for text in (text for text in status.problems if text not in _told_elsewhere(patient, [])):
        if any(words in text for words in _DOWN) and not text.startswith("the probe "):
            yield broken(text, _advice(text, "See `kuntur logs` for the cause, then `kuntur restart`."))
        else:
            yield warning(text, _advice(text, "See `kuntur status` and `kuntur logs`."))
    if status.gateway and status.gateway.draining:
        yield warning(
            f"the gateway is draining for {status.gateway.draining}", "`kuntur gateway resume` ends that."
        )
    yield ok(f"running: {', '.join(each.name for each in status.services) or 'HTCondor'}")


def daemon(patient: Patient, kind: str) -> Iterator[Finding]:
    """`collector` or `schedd`."""
    if not (patient.instance and patient.is_running):
        return
    config = patient.instance.config
    has_schedd = (
        config.frontend or config.has_builtin_pool or (config.gateway and "condor" in config.gateway.doors)
    )
    if config.has_collector if kind == "collector" else has_schedd:
        probe = Probe(name=kind, config=ProbeConfig(), kind=kind, schedule="", timeout=3 * patient.timeout)
        result = built_in(config, patient.layout, probe)
        yield finding_of(result, f"See `kuntur logs {kind}` and `kuntur logs master`, then `kuntur restart`.")


def in_force(patient: Patient) -> Iterator[Finding]:
    if not (patient.instance and patient.is_running):
        return
    old, new = (each.model_dump(mode="json") for each in (patient.instance.config, patient.config))
    if keys := list(_differences(old, new)):
        more = f" and {len(keys) - 5:,} more" * (len(keys) > 5)
        yield warning(
            f"the file differs from what is in force, in {', '.join(keys[:5])}{more}", "Run `kuntur reload`."
        )
    else:
        yield ok("it is the one in force")


def _differences(old: Any, new: Any, *path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new | old:
            yield from _differences(old.get(key), new.get(key), *path, key)
    elif old != new:
        yield ".".join(path)
