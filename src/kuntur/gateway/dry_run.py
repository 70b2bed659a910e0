"""Where jobs would go, by the code that routes real ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kuntur.auth.identity import Identity
from kuntur.condor.adfiles import read_ads
from kuntur.condor.ads import Ad
from kuntur.condor.expr import literal
from kuntur.core.errors import BadInputError
from kuntur.gateway.admin import UNFINISHED, Records
from kuntur.gateway.config import GatewayConfig
from kuntur.gateway.description import LARGEST_DESCRIPTION, Description, RefusalError
from kuntur.gateway.dispatch import loads
from kuntur.gateway.job import State
from kuntur.gateway.languages import parse_descriptions
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.queues import check_limits, memory_for, with_defaults
from kuntur.gateway.routes.ads import resources_of
from kuntur.gateway.routes.router import Load, Router

Candidate = tuple[Description | RefusalError, Ad]


def read_jobs(file: Path) -> list[Candidate]:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(LARGEST_DESCRIPTION * 1024**2 + 1)
        if text.lstrip().startswith(("&", "+", "(", "<")):
            if len(text) > LARGEST_DESCRIPTION * 1024**2:
                raise RefusalError(f"a job description has at most {LARGEST_DESCRIPTION} MB")
            return [(parsed.result, {}) for parsed in parse_descriptions(text, user_side=True)]
    except (OSError, UnicodeDecodeError, RefusalError) as error:
        raise BadInputError(f"{file}: {getattr(error, 'strerror', None) or error}") from None
    if not (ads := list(read_ads(file))):
        raise BadInputError(f"{file} holds no job")
    return [(_described(ad), ad) for ad in ads]


def _described(ad: Ad) -> Description | RefusalError:
    try:
        return Description(str(_folded(ad).get("cmd", "")), resources=resources_of(ad))
    except RefusalError as error:
        return error


def _folded(ad: Ad) -> Ad:
    return {name.lower(): value for name, value in ad.items()}


def identity_named(name: str, groups: Sequence[str]) -> Identity:
    vo = groups[0].lstrip("/").partition("/")[0] if groups else ""
    if name.startswith("/"):
        return Identity("x509", name, "", vo, tuple(groups))
    issuer, _, subject = name.partition(",")
    return Identity("token", subject, issuer, vo, tuple(groups))


def _identity_in(ad: Ad) -> Identity:
    def text(name: str) -> str:
        return value if isinstance(value := _folded(ad).get(name), str) else ""

    if text("authtokenissuer"):
        groups = [group for group in text("authtokengroups").split(",") if group]
        return identity_named(f"{text('authtokenissuer')},{text('authtokensubject')}", groups)
    fqans = text("x509userproxyfqan").split(",")[1:] or [*filter(None, [text("x509userproxyfirstfqan")])]
    vo = text("x509userproxyvoname") or identity_named("", fqans).vo
    return Identity("x509", text("x509userproxysubject"), "", vo, tuple(fqans))


def try_routes(
    config: GatewayConfig,
    premises: GatewayPremises | None,
    jobs: list[Candidate],
    identity: Identity | None,
    account: str | None,
) -> list[dict[str, Any]]:
    """Against the routes' present load, if the gateway runs."""
    live = Records(premises).jobs(UNFINISHED) if premises else ()
    load = loads(
        Counter(
            (job.placement.route, not job.running_since)
            for job in live
            if job.placement and job.state != State.FINISHING
        )
    )
    router, results = Router(config.routes, list(config.queues)), []
    for number, (description, ad) in enumerate(jobs, start=1):
        owner = account or str(_folded(ad).get("owner") or (premises.guest.name if premises else "nobody"))
        result = {"job": f"job {number}", "outcome": "refused", "route": None, "queue": None}
        results.append(
            result | _try(config, router, load, description, identity or _identity_in(ad), owner, ad)
        )
    return results


def _try(
    config: GatewayConfig,
    router: Router,
    load: dict[str, Load],
    description: Description | RefusalError,
    identity: Identity,
    account: str,
    ad: Ad,
) -> dict[str, Any]:
    result: dict[str, Any] = {"reason": str(description), "routes": [], "resources": {}, "attributes": {}}
    if isinstance(description, RefusalError):
        return result
    verdict = router.place(description, identity, account, ad, load, explain=True)
    result |= {"reason": verdict.reason, "routes": [trial._asdict() for trial in verdict.trials]}
    if (placement := verdict.placement) is None:
        return result | {"outcome": "waits" if verdict.full else "refused"}
    queue = config.queues[placement.queue]
    try:
        check_limits(placement.resources, placement.queue, queue)
    except RefusalError as error:
        return result | {"reason": str(error)}
    asked = with_defaults(placement.resources, queue, account, description.resources.project)
    resources = asdict(asked) | {"memory": memory_for(asked, queue)}
    return result | {
        "outcome": "routed",
        "route": placement.route,
        "queue": placement.queue,
        "resources": {key: value for key, value in resources.items() if value},
        "attributes": {name: literal(value) for name, value in placement.attributes.items()},
    }
