"""The checks of this machine."""

import os
import resource
import shlex
import socket
import sys
from collections.abc import Iterator

from kuntur.app import network
from kuntur.app.instance import ports_of
from kuntur.app.probes_plan import watched_files
from kuntur.core.commands import CommandError, output_of
from kuntur.core.errors import BadInputError
from kuntur.core.ports import is_free
from kuntur.core.privilege import closed_ancestor
from kuntur.ops.doctor.findings import Finding, Level, broken, ok, warning
from kuntur.ops.doctor.patient import Patient
from kuntur.tasks.probes.config import ProbeConfig
from kuntur.tasks.probes.disk import check_disks
from kuntur.tasks.probes.result import Result, Status

_FEWEST_FILES = 1024
_GATEWAY_FILES = 4096  # for its 2,000 connections, each with a file
_LEVELS = {Status.OK: Level.OK, Status.CRITICAL: Level.BROKEN}


def finding_of(result: Result, fix: str) -> Finding:
    return Finding(
        _LEVELS.get(result.status, Level.WARNING), result.summary, fix * (result.status != Status.OK)
    )


def limits_of(patient: Patient, probe: str) -> ProbeConfig:
    """The admin's limits for a built-in probe count here too."""
    return (patient.config.probes or {}).get(probe) or ProbeConfig()


def htcondor(patient: Patient) -> Iterator[Finding]:
    if (runtime := patient.runtime) is None:
        yield warning(
            "HTCondor is not on this host yet",
            "`kuntur up` fetches it. With no network, install it, or set condor.path or condor.tarball.",
        )
        return
    fix = f"Install HTCondor there again, or set condor.path. If Kuntur fetched it, remove {runtime.root}."
    programs = ("condor_master", "condor_collector", "condor_schedd", "condor_version")
    if missing := [name for name in programs if not os.access(runtime.program(name), os.X_OK)]:
        yield broken(f"{runtime.root} has no {', '.join(missing)}", fix)
        return
    try:
        environment = os.environ | {"CONDOR_CONFIG": "ONLY_ENV"}
        words = output_of(
            [runtime.program("condor_version")], timeout=patient.timeout, env=environment
        ).split()
        yield ok(f"version {' '.join(words[1:2])}, in {runtime.root}")
    except CommandError as error:
        yield broken(error, fix)


def names_and_ports(patient: Patient) -> Iterator[Finding]:
    section, instance = patient.config.network, patient.instance
    if section is None:
        return
    try:
        public, own = section.addresses()
    except BadInputError as error:
        yield broken(
            error, "Correct that key, or the name in DNS or /etc/hosts; `ip address` lists this host's."
        )
        return
    if network.is_loopback(public) and section.host not in ("localhost", public):
        yield warning(
            f"{section.host} resolves to {public}, which no other host can reach",
            "Take the name off the loopback line of /etc/hosts.",
        )
    ours = (
        instance.ports.values() if instance and patient.is_running and instance.listen_address == own else ()
    )
    for key in ports_of(patient.config):
        port = getattr(section, key) or getattr(instance, key, 0)
        if not port or port in ours or is_free(own, port):
            continue
        if port < 1024 and os.getuid() != 0:
            yield broken(f"only root may listen on port {port}", f"Start it as root, or raise network.{key}.")
        else:
            yield broken(
                f"port {port} on {own} is in use",
                f"Stop what `ss -ltnp sport = {port}` shows, or set network.{key} to another.",
            )
    yield ok(f"{section.host} is {public}, and no other program has its ports")


def listening(patient: Patient) -> Iterator[Finding]:
    if not (patient.instance and patient.is_running):
        return
    instance, config = patient.instance, patient.instance.config
    doors = config.gateway.doors if config.gateway else ()
    wanted = {"web_port": bool(config.factory), "gateway_port": "arc" in doors}
    wanted["gateway_condor_port"] = "condor" in doors
    ports = [port for key, port in instance.ports.items() if wanted.get(key, True)]
    for port in ports:
        try:
            socket.create_connection((instance.listen_address, port), patient.timeout).close()
        except OSError as error:
            yield broken(
                f"nothing answers at {instance.listen_address}:{port}: {error.strerror or error}",
                "See `kuntur logs master` and this host's firewall, then `kuntur restart`.",
            )
    if ports:
        yield ok(f"it listens on {instance.listen_address}, at {', '.join(map(str, ports))}")


def folder(patient: Patient) -> Iterator[Finding]:
    root = patient.layout.root
    nearest = next(each for each in (root, *root.parents) if os.path.exists(each))
    if nearest == root and root.stat().st_uid != os.getuid():
        yield broken(
            f"{root} belongs to another account", "Run Kuntur as that account, or name another --dir."
        )
    elif nearest == root and root.stat().st_mode & 0o002:
        yield broken(f"anyone may write to {root}", f"chmod o-w {shlex.quote(str(root))}")
    elif not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield broken(f"cannot write in {nearest}", "Name a folder of your own with --dir or KUNTUR_DIR.")
    paths = [nearest, *watched_files(patient.config, "disk", patient.layout)]
    for path in {path.stat().st_dev: path for path in reversed(paths)}.values():
        yield finding_of(
            check_disks(limits_of(patient, "disk"), [path]),
            f"Make room: `du -x` and `du -x --inodes` show what fills the file system of {path}.",
        )


def open_files(patient: Patient) -> Iterator[Finding]:
    """Daemons raise their soft limit themselves."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    needed = _GATEWAY_FILES if patient.config.gateway else _FEWEST_FILES
    text = f"a process may open {most:,} files"
    fix = f"Raise it to {needed:,} or more: nofile in /etc/security/limits.conf, or the unit's LimitNOFILE."
    yield ok(text) if most >= needed else (warning if most >= needed // 4 else broken)(text, fix)


def accounts(patient: Patient) -> Iterator[Finding]:
    """Each is tried as that account, so ACLs and mount options count too."""
    config, names = patient.config, patient.config.accounts

    def complaint(name: str, *argv: object, as_service: bool = False) -> str:
        prefix = patient.account(name).prefix(as_service=as_service)
        try:
            output_of([*map(str, argv)], timeout=patient.timeout, prefix=prefix)
        except CommandError as error:
            return str(error)
        return ""

    if why := complaint(names.services, sys.executable, "-P", "-c", "import kuntur", as_service=True):
        yield broken(
            f"{names.services} cannot run Kuntur's Python, {sys.executable}: {why}",
            "Install Kuntur where it can, such as in /opt. In a container, keep root's usual capabilities.",
        )
    entries = config.factory.entries.values() if config.factory else ()
    for python in {entry.python for entry in entries if entry.kind == "local"}:
        tried = [python] if python else ["/usr/bin/python3", "python3", sys.executable]
        test = "import sys; sys.exit(sys.version_info < (3, 9))"
        if all(complaint(names.pilots, each, "-I", "-S", "-c", test) for each in tried):
            yield broken(
                f"{patient.account(names.pilots).name} can run no Python 3.9 or later as {' or '.join(tried)}",
                "Install python3, or set the local entry's python to one that is open to that account.",
            )
    sessions = config.gateway and config.gateway.session_dir
    if sessions and sessions.exists() and complaint(names.guest, "test", "-x", sessions):
        closed = closed_ancestor(sessions / "job") or sessions
        yield broken(f"jobs' accounts cannot reach {sessions}", f"chmod o+x {shlex.quote(str(closed))}")
    yield ok("they can reach their Python and their folders")
