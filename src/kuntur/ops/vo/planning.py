"""From what the admin asks for to a plan: for the gateway, the factory, or both."""

import os
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kuntur.app.config import Config, read_tables
from kuntur.core.accounts import account_exists
from kuntur.core.errors import BadInputError
from kuntur.core.section import Name, plain_key
from kuntur.core.spelling import unknown
from kuntur.core.units import plural
from kuntur.factory.config import Served
from kuntur.ops.vo.admission import is_known, plan_admission
from kuntur.ops.vo.placing import plan_placing
from kuntur.ops.vo.plan import Plan, Wish


def planned(wish: Wish, config: Config, file: Path) -> Plan:
    try:
        TypeAdapter(Name).validate_python(wish.name)
    except ValidationError as error:
        raise BadInputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    if wish.share == 0:
        raise BadInputError("--share must be more than 0%")
    gateway, factory, plan = config.gateway, config.factory, Plan()
    vos = [
        *(factory.frontends if factory else ()),
        *(e.vo for e in (gateway.identity.issuers.values() if gateway else ())),
    ]
    if other := next((vo for vo in vos if vo.lower() == wish.name.lower() and vo != wish.name), None):
        raise BadInputError(f'that VO is spelled "{other}" in {file}')
    at_gateway = bool(
        any(
            (
                wish.issuer,
                wish.issuer_ca,
                wish.jwks_file,
                wish.voms,
                wish.ca_dir,
                wish.pool,
                wish.queue,
                wish.project,
            )
        )
        or wish.max_jobs
        or (gateway and (not factory or is_known(gateway.identity, wish.name)))
    )
    if at_gateway:
        plan_admission(plan, wish, config, file.absolute().parent)
        plan_placing(plan, wish, config)
    if wish.entries or wish.max_pilots or not at_gateway:
        if "factory" not in map(plain_key, read_tables(file)):
            raise BadInputError(
                f"{file} has no [factory]{'' if gateway else ' or [gateway]'} to take on a VO"
            )
        _frontend(plan, wish, config, at_gateway)
    return plan


def _frontend(plan: Plan, wish: Wish, config: Config, has_gateway: bool) -> None:
    """With a gateway too, --share and --account are the gateway's."""
    assert config.factory
    entries, served = config.factory.entries, config.factory.frontends.get(wish.name)
    if config.frontend and config.frontend.vo.lower() == wish.name.lower():
        raise BadInputError(f"{wish.name} is the VO of this host's own frontend")
    globs = wish.entries or (served.entries if served else ("*",))
    open_to_it = [name for name in entries if Served.model_construct(entries=globs).may_use(name)]
    if not open_to_it:
        raise BadInputError(f"--entry: {unknown('entry', globs[0], entries)}")
    most, account = wish.max_pilots, None if has_gateway else wish.account
    if wish.share and not most and not has_gateway:
        most = max(round(wish.share * sum(entries[name].offer(name, 0).max_pilots for name in open_to_it)), 1)
    plan.set(("factory", "frontends", wish.name), entries=list(globs), max_pilots=most, account=account)
    plan.serves_frontend = True
    if account and os.getuid() == 0 and not account_exists(account):
        plan.new_accounts.append(account)
    plan.say("trust", f"its frontend, by a token that goes into {wish.name}.token")
    if os.getuid() == 0:
        plan.say(
            "accounts",
            f"its pilots run as {account or (served and served.account) or 'an account of its own'}",
        )
    plan.say("route", f"it may use {len(open_to_it):,} of the factory's {len(entries):,} entries")
    if most := most or (served.max_pilots if served else None):
        plan.say("share", f"at most {plural(most, 'pilot')}")
