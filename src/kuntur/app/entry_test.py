"""One pilot, sent by the same road as any other, and followed step by step."""

import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import ValidationError

from kuntur.app.instance import Instance
from kuntur.condor.ads import whole
from kuntur.condor.expr import literal
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.messages import Offer, Request, TestPilot
from kuntur.core.spelling import unknown
from kuntur.core.units import format_duration, format_size
from kuntur.core.waiting import wait_until
from kuntur.frontend.config import Credential, FrontendConfig
from kuntur.frontend.links import Links
from kuntur.frontend.requests import Outfitter

_LIFETIME = 15  # should the command be killed, the factory ends the pilot after this


def run_test(
    instance: Instance,
    name: str,
    group: str | None,
    credentials: Mapping[str, Path],
    timeout: int,
    tell: Callable[[float, str], None],
) -> tuple[bool, str]:
    """Whether its slot was seen in the pool, and its log. With no frontend, it joins the factory's own collector."""
    config, premises = (
        _with(instance.config.frontend or FrontendConfig(), credentials),
        instance.frontend_premises,
    )
    if (group := group or next(iter(config.all_groups))) not in config.all_groups:
        raise BadInputError(unknown("group", group, config.all_groups))
    links = Links(config, premises, config_file=instance.layout.condor_config).await_answers()
    factory, outfitter = next(iter(links.copies_of(name))), Outfitter(config, premises, lambda: None)
    link, tag, began, said = links.by_name[factory], secrets.token_hex(8), time.monotonic(), set[str]()
    asked = Request(config.vo, group, name, 1, 1, lifetime=_LIFETIME, test=tag)
    pilot, slot = TestPilot("", (), False, False), ""

    def say(*texts: str) -> None:
        for text in (text for text in texts if text and text not in said):
            said.add(text)
            tell(time.monotonic() - began, text)

    def is_settled() -> bool:
        nonlocal pilot, slot
        offer = links.copies_of(name).get(factory)
        if offer and (request := outfitter.outfit(asked, offer)).pressure:
            link.post({f"test@{tag}": request}, _LIFETIME)
            say(f"asked the factory {factory}".strip(), "sending it the VO's files" * bool(offer.lacks))
            pilot = _test_in(offer, tag) or pilot
        say(*pilot.steps, link.trouble)
        slot = _slot(instance, pilot) if pilot.joined else ""
        return bool(slot) or pilot.ended

    try:
        is_over = wait_until(is_settled, timeout)
        say(slot if is_over else f"gave up after {format_duration(timeout)}")
    finally:
        link.post({}, _LIFETIME)
        links.flush()
    return bool(slot), pilot.log


def _with(config: FrontendConfig, files: Mapping[str, Path]) -> FrontendConfig:
    try:
        given = {
            f"given-{kind}": Credential.model_validate({"kind": kind, "file": file})
            for kind, file in files.items()
        }
    except ValidationError as error:
        raise BadInputError(
            f"--credential: {error.errors()[0]['msg'].replace('Input', 'the kind')}"
        ) from None
    return config.model_copy(update={"credentials": given | config.credentials})


def _test_in(offer: Offer, tag: str) -> TestPilot | None:
    return next((each for each in offer.tests if each.id == f"{tag}.0"), None)


def _slot(instance: Instance, pilot: TestPilot) -> str:
    try:
        ads = instance.pool_tools.ads(
            "condor_status",
            constraint=f"KunturPilot == {literal(pilot.id)}",
            attributes=["Name", "Cpus", "Memory"],
        )
    except KunturError:
        return ""
    return "".join(
        f"its slot {ad['Name']} is in the pool: {ad['Cpus']} cores, {format_size(whole(ad['Memory']))}"
        for ad in ads[:1]
    )
