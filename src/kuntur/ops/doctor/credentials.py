"""The checks of secrets, of what expires, and of whom the gateway trusts."""

import asyncio
import shlex
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography import x509

from kuntur.app.probes_plan import watched_files
from kuntur.auth.authority import Authority
from kuntur.auth.config import IdentityConfig
from kuntur.core.units import plural
from kuntur.frontend.credentials import credential_files
from kuntur.ops.doctor.findings import Finding, broken, ok, warning
from kuntur.ops.doctor.host import finding_of, limits_of
from kuntur.ops.doctor.patient import Patient
from kuntur.tasks.probes.expiry import check_expiry

_RENEWALS = {
    "certificates": "Put a new one from your CA in its place; the gateway takes it up by itself.",
    "crls": "Run fetch-crl, and see that its timer is on.",
    "tokens": "Put a new one in its place, or give the credential a generator.",
}


def secrets(patient: Patient) -> Iterator[Finding]:
    config, layout = patient.config, patient.layout
    frontend, entries = config.frontend, config.factory.entries.values() if config.factory else ()
    named = [
        *watched_files(config, "tokens", layout),
        *(credential_files(frontend).values() if frontend else ()),
        frontend and frontend.pool and frontend.pool.signing_key_file,
        config.network and config.network.key,
        config.worker and config.worker.token_file,
        config.alerts and config.alerts.token_file,
        *(getattr(entry, "ssh_key", None) for entry in entries),
        *(file for top in (layout.secrets, layout.gateway / "secrets") for file in top.rglob("*")),
    ]
    files = [file for file in dict.fromkeys(named) if isinstance(file, Path) and file.is_file()]
    for file in files:
        if (mode := file.stat().st_mode & 0o777) & 0o006:
            yield broken(
                f"{file} is a secret, and its mode {mode:o} opens it to every account",
                f"chmod 600 {shlex.quote(str(file))}, and replace it if others may have read it.",
            )
    if patient.file and patient.file.stat().st_mode & 0o002:
        yield broken(
            f"anyone may write {patient.file}, and so run commands as the instance",
            f"chmod o-w {shlex.quote(str(patient.file))}",
        )
    if files:
        yield ok(f"{plural(len(files), 'file')}, closed to other accounts")


def expiry(patient: Patient, kind: str) -> Iterator[Finding]:
    section = patient.config.network
    if kind == "certificates" and not (section and section.certificate):
        return  # the gateway renews its own
    for path in dict.fromkeys(watched_files(patient.config, kind, patient.layout)):
        if path.exists():  # the section's check tells of one that is missing
            yield finding_of(check_expiry(kind, limits_of(patient, kind), [path]), _RENEWALS[kind])


def certificate_name(patient: Patient) -> Iterator[Finding]:
    if not ((section := patient.config.network) and section.certificate):
        return
    try:
        certificate = x509.load_pem_x509_certificates(section.certificate.read_bytes())[0]
        others = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [str(each.value) for each in others]
    except x509.ExtensionNotFound:
        common = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        names = [str(each.value).removeprefix("host/") for each in common]
    except (OSError, ValueError):
        return  # the gateway's check tells of that
    if not any(fnmatchcase(section.host.lower(), name.lower()) for name in names):
        yield broken(
            f"the host certificate is for {', '.join(names)}, so clients of {section.host} will refuse it",
            "Set network.host to a name in the certificate, or get one for this name.",
        )


def trust_problems(identity: IdentityConfig) -> list[str]:
    """What a gateway that starts now would find. It fetches the issuers' keys, and touches no lease."""
    with tempfile.TemporaryDirectory() as state:
        config = identity.model_copy(update={"gridmapdir": None})
        return asyncio.run(Authority(config, Path(state), audiences=(), trial=None, guest=None).upkeep())


def trust(patient: Patient) -> Iterator[Finding]:
    identity = patient.config.gateway and patient.config.gateway.identity
    if not identity or not (identity.issuers or identity.paths()):
        return
    for problem in trust_problems(identity):
        if any(issuer.url in problem for issuer in identity.issuers.values()):
            yield broken(problem, "Check the issuer's url and ca_file, and that this host may reach it.")
        else:
            level = broken if problem.startswith("clients are refused") else warning
            yield level(problem, "Mend that file; for a CRL, run fetch-crl. It counts from the next request.")
    yield ok("the issuers' keys, the CAs, and the map and ban files can be read")
