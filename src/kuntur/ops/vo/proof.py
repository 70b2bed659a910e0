"""Showing that a VO's work really runs. Each function tells what it sees, and raises if that is wrong."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kuntur.app import lifecycle
from kuntur.app.config import Config, validated
from kuntur.app.entry_test import run_test
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.probes_gateway import check_doors
from kuntur.auth.expiry import claims_of
from kuntur.auth.identity import Identity
from kuntur.auth.leases import lease_name
from kuntur.core.errors import KunturError
from kuntur.core.units import format_duration
from kuntur.core.waiting import wait_until
from kuntur.frontend.links import Links
from kuntur.gateway.admin import STATUSES, UNFINISHED, Records
from kuntur.gateway.hotline import ADMIN_SOCKET, ask_at
from kuntur.ops.doctor.credentials import trust_problems
from kuntur.tasks.probes.config import ProbeConfig
from kuntur.tasks.probes.delivery import token_in
from kuntur.tasks.probes.gateway_job import paced
from kuntur.tasks.probes.plan import Probe
from kuntur.tasks.probes.result import Status

Tell = Callable[[str], None]
_WIPING = 15


def prove_keys(config: Config, vo: str, tell: Tell) -> None:
    identity = config.require_gateway().identity
    issuers = {name: each for name, each in identity.issuers.items() if each.vo == vo}
    for problem in (
        trust_problems(identity.model_copy(update={"issuers": issuers, "map": ()})) if issuers else ()
    ):
        if any(each.url in problem or str(each.jwks_file) in problem for each in issuers.values()):
            raise KunturError(problem)
    for each in issuers.values():
        tell(f"read the signing keys of {each.url}")


def prove_job(instance: Instance, client: Identity, accounts: list[str], timeout: int, tell: Tell) -> None:
    """The running gateway takes the client's word from its admin, and treats the job as any other."""
    premises = instance.gateway_premises

    def ask(**request: object) -> Any:
        answer = ask_at(premises.state / ADMIN_SOCKET, {"test": request}, timeout)
        if "refusal" in answer:
            raise KunturError(f"the test job was refused: {answer['refusal']}")
        return answer

    facts = {key: value for key, value in asdict(client).items() if key != "rights"}
    job: dict[str, Any] = {}
    try:
        job = ask(client=facts)
        tell(f"a {'token' if client.kind == 'token' else 'proxy'} of {client.vo} maps to {job['account']}")
        if job["account"] not in accounts:
            raise KunturError(f"the callout or a map file gives it {job['account']}, not {accounts[0]}")
        told = 1  # the first line says the same
        for _ in paced(timeout):
            job = ask(job=job["id"])
            for line in job["timeline"][told:]:
                if not line.startswith("state "):
                    tell(line)
            told = len(job["timeline"])
            if job["status"] not in UNFINISHED:
                break
        else:
            raise KunturError(
                f"the test job is still {job['status']} after {format_duration(timeout)}: {job['why']}"
            )
        if job["status"] != "FINISHED":
            raise KunturError(f"the test job is {job['status']}: {job['why']}")
        if job["output"].strip() != job["account"]:
            raise KunturError(f"the test job ran as {job['output'].strip()[:100]!r}, not as {job['account']}")
        tell(f"on {job['node'] or 'its node'}, the job {job['id']} said that it runs as {job['account']}")
    finally:
        with contextlib.suppress(KunturError):
            if job:
                wait_until(lambda: ask(job=job["id"], clean=True)["status"] == "WIPED", _WIPING)
        for lease in _leases(instance).glob(f"{lease_name(client)}:*"):
            lease.unlink()


def _leases(instance: Instance) -> Path:
    return instance.config.require_gateway().identity.gridmapdir or instance.gateway_premises.state / "leases"


def forget_accounts(layout: Layout, accounts: list[str]) -> None:
    """Their ids may be given out again."""
    if not ((instance := Instance.load(layout)) and instance.config.gateway):
        return
    for name in accounts:
        shutil.rmtree(instance.gateway_premises.sessions / name, ignore_errors=True)
        if not instance.config.require_gateway().identity.gridmapdir:
            (_leases(instance) / name).unlink(missing_ok=True)


def prove_credential(instance: Instance, vo: str, kind: str, file: Path, timeout: int, tell: Tell) -> None:
    """From outside, as the probes do."""
    if kind == "proxy" and "arc" not in instance.config.require_gateway().doors:
        raise KunturError("a proxy is tested at the arc door, and this gateway has none; give --token-file")
    own, began = ProbeConfig.model_construct(**{f"{kind}_file": file}), time.time()  # type: ignore[arg-type]
    result = check_doors(
        instance, Probe(name="vo-add", config=own, kind="gateway", schedule="", timeout=timeout)
    )
    if result.status != Status.OK:
        raise KunturError(f"with {file}: {result.summary}")
    for line in result.details.splitlines() or [result.summary]:
        tell(f"with {file}, {line.removeprefix('OK: ')}")
    claims = claims_of(token_in(file)) if kind == "token" else {}
    owner = f"{claims.get('iss')},{claims.get('sub')}" if claims else "/*"
    jobs = Records(instance.gateway_premises).jobs(STATUSES, owner, 1000)
    seen = {
        (job.identity.name, job.identity.vo, job.account, job.placement.route if job.placement else "")
        for job in jobs
        if job.accepted >= began and (claims or job.description.name == "kuntur-probe")
    }
    if not (ours := [each for each in seen if each[1] == vo]):
        raise KunturError(f"the gateway takes {file}, but not as a credential of {vo}")
    for name, _, account, route in ours:
        tell(f"the gateway knew it as {name} of {vo}, and ran it as {account} by the route {route}")


def prove_frontend(
    instance: Instance, vo: str, link: dict[str, str], credentials: dict[str, Path], timeout: int, tell: Tell
) -> None:
    """A frontend of its own stands in for the VO's, with the VO's token. It never displaces the real one."""
    assert instance.config.factory
    served, network = instance.config.factory.frontends[vo], instance.config.network
    tables = {
        "frontend": {"vo": vo, "standby": True, "factories": {"this": link}},
        "condor": instance.config.condor.model_dump(mode="json", exclude_defaults=True),
        "accounts": instance.config.accounts.model_dump(),
        **({"network": network.model_dump(include={"host", "listen"}, exclude_none=True)} if network else {}),
    }
    with (
        tempfile.TemporaryDirectory(prefix="kuntur-vo-") as folder,
        lifecycle.exclusively(layout := Layout(Path(folder))),
    ):
        try:
            config = validated(Config, tables, "the stand-in frontend")
            stand_in = lifecycle.start(layout, config, None, lambda *_: None, lambda _: None)
            links = Links(config.require_frontend(), stand_in.frontend_premises).await_answers()
            if not wait_until(links.offers, min(timeout, 60)):
                raise KunturError("; ".join([f"with {vo}'s token no entry is offered", *links.troubles()]))
            offers = [offer for offer in links.offers() if served.may_use(offer.name)]
            tell(f"with {vo}'s token, a frontend is offered {len(offers):,} of the entries")
            if any(set(offer.frontends) - {stand_in.id} for offer in offers):
                tell(f"no pilot was sent, for {vo}'s own frontend is there; it can run `kuntur entry test`")
                return
            usable = (
                o.name for o in offers if not o.down and all({*kinds} & {*credentials} for kinds in o.needs)
            )
            if not (entry := next(usable, None)):
                tell("no pilot was sent: each entry is down, or needs the VO's --token-file or --proxy")
                return
            passed, _ = run_test(
                stand_in, entry, None, credentials, timeout, lambda _, text: tell(f"{entry}: {text}")
            )
            if not passed:
                raise KunturError(f"{vo}'s test pilot at {entry} did not join its pool")
        finally:
            lifecycle.stop(layout)
