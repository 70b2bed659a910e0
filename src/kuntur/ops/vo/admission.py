"""Planning who of a VO gets in at the gateway, and as which account."""

import os
import pwd
import re
from pathlib import Path

from kuntur.app.config import Config
from kuntur.auth.config import IdentityConfig, IssuerConfig
from kuntur.auth.identity import Identity
from kuntur.auth.minting import COMPUTE_SCOPES
from kuntur.auth.rules import Rule
from kuntur.core.accounts import Account, account_exists
from kuntur.core.errors import BadInputError
from kuntur.core.text_files import text_of
from kuntur.ops.vo.plan import First, Plan, Wish

_IDENTITY = ("gateway", "identity")
_ANY_CA = "/*"  # a DN, so that no token's issuer gets the account by claiming the VO
_TESTER = "kuntur-vo-add"


def is_known(identity: IdentityConfig, vo: str) -> bool:
    return any(each.vo == vo for each in identity.issuers.values()) or _has_voms(identity, vo)


def _has_voms(identity: IdentityConfig, vo: str) -> bool:
    return bool(identity.voms_dir and any((identity.voms_dir / vo).glob("*.lsc")))


def plan_admission(plan: Plan, wish: Wish, config: Config, folder: Path) -> None:
    identity, vo = config.require_gateway().identity, wish.name
    issuers = _trust_issuer(plan, wish, identity)
    has_voms = _trust_voms(plan, wish, identity, folder)
    if not (issuers or has_voms):
        raise BadInputError(f"say how {vo}'s members prove who they are: --issuer URL, or --voms FILE.lsc")
    if identity.is_trial and identity.trial is None:
        plan.set(_IDENTITY, trial=True)
        plan.say("trust", "the trial's CA and issuer stay trusted; remove `trial = true` to end that")
    mine = [
        rule.account
        for rule in identity.map
        if rule.vo == vo and not (rule.group or rule.subject or rule.scope)
    ]
    mine += [
        rule.account for rule in identity.map if rule.issuer in issuers and not (rule.group or rule.subject)
    ]
    mine += [each.account for name, each in identity.issuers.items() if name in issuers and each.account]
    target = _accounts(plan, wish, next(iter(mine), None), identity)
    ways = [
        (name, Identity("token", _TESTER, url, vo, (f"/{vo}",), COMPUTE_SCOPES))
        for name, url in issuers.items()
    ]
    ways += [("", Identity("x509", f"/CN={_TESTER}", f"/CN={_TESTER}", vo, (f"/{vo}",)))] * has_voms
    known = identity.issuers | {name: IssuerConfig.model_construct(url=url) for name, url in issuers.items()}
    for name, client in ways:
        plan.clients.append(client)
        place = next((n for n, rule in enumerate(identity.map) if Rule(rule, known).fits(client)), None)
        if name and place is None:
            plan.set((*_IDENTITY, "issuers", name), account=target)
        elif place is None or identity.map[place].account != target:
            rule = {"issuer": name} if name else {"vo": vo, "issuer": _ANY_CA}
            where = len(identity.map) if place is None else place
            plan.edits.setdefault((*_IDENTITY, "map"), []).append(First(where, rule | {"account": target}))


def _trust_issuer(plan: Plan, wish: Wish, identity: IdentityConfig) -> dict[str, str]:
    """The VO's issuers, with their URLs."""
    found = {name: each.url for name, each in identity.issuers.items() if each.vo == wish.name}
    if not wish.issuer:
        if wish.issuer_ca or wish.jwks_file:
            raise BadInputError("--issuer-ca and --jwks-file go with --issuer")
    else:
        name = next((name for name, each in identity.issuers.items() if each.url == wish.issuer), None)
        if name and name not in found:
            whose = identity.issuers[name].vo or "any VO"
            raise BadInputError(
                f"{wish.issuer} is trusted already, for {whose}, as gateway.identity.issuers.{name}. "
                "For an issuer that VOs share, write a map rule for each one's group."
            )
        free = (f"{wish.name}-{number}" if number > 1 else wish.name for number in range(1, 10**4))
        name = name or next(each for each in free if each not in identity.issuers)
        files = {"ca_file": wish.issuer_ca, "jwks_file": wish.jwks_file}
        paths = {key: str(file.absolute()) for key, file in files.items() if file}
        plan.set((*_IDENTITY, "issuers", name), url=wish.issuer, vo=wish.name, **paths)
        found[name] = wish.issuer
    for url in found.values():
        plan.say("trust", f"tokens from {url}, for {wish.name} alone")
    return found


def _trust_voms(plan: Plan, wish: Wish, identity: IdentityConfig, folder: Path) -> bool:
    if wish.ca_dir and not wish.voms:
        raise BadInputError("--ca-dir goes with --voms")
    if wish.ca_dir and identity.ca_dir and wish.ca_dir.resolve() != identity.ca_dir.resolve():
        raise BadInputError(
            f"the gateway's CAs are in {identity.ca_dir}, and others depend on them; add yours there"
        )
    if wish.voms and not identity.ca_dir:
        if not wish.ca_dir:
            raise BadInputError(
                "--voms needs the CAs to trust, such as --ca-dir /etc/grid-security/certificates"
            )
        plan.set(_IDENTITY, ca_dir=str(wish.ca_dir.absolute()))
        plan.say("trust", f"certificates from the CAs in {wish.ca_dir}; whom nothing maps is refused")
    if wish.voms and not identity.voms_dir:
        plan.set(_IDENTITY, voms_dir="vomsdir")
    for file in wish.voms:
        lines = [line.strip() for line in text_of(file).splitlines() if line.strip()]
        names = [line for line in lines if not line.startswith(("-", "#"))]
        if (
            file.suffix.lower() != ".lsc"
            or len(names) < 2
            or not all(n.lstrip('"').startswith("/") for n in names)
        ):
            raise BadInputError(
                f"{file} is not a HOST.lsc file: the VOMS server's DN on one line, and its CA's on the next"
            )
        place = (identity.voms_dir or folder / "vomsdir") / wish.name / f"{file.stem}.lsc"
        plan.files[place] = "\n".join([*lines, ""])
        plan.say("trust", f"VOMS attributes for {wish.name} from {names[0]}")
    if (has_voms := _has_voms(identity, wish.name)) and not wish.voms:
        plan.say("trust", f"VOMS attributes from the servers in {identity.voms_dir}/{wish.name}")
    return has_voms or bool(wish.voms)


def _accounts(plan: Plan, wish: Wish, present: str | None, identity: IdentityConfig) -> str:
    """What to map to: an account, or `.pool`."""
    if os.getuid() != 0:
        me = Account.current().name
        if wish.pool or wish.account not in (None, me):
            raise BadInputError(f"only root can run jobs as other accounts; yours all run as {me}")
        plan.accounts = [me]
        plan.say("accounts", f"its jobs run as {me}; under root a VO gets accounts of its own")
        return me
    stem = (wish.account or present or re.sub(r"[^a-z0-9]+", "-", wish.name.lower())[:24]).lstrip(".")
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,27}", stem, re.ASCII):
        raise BadInputError(
            f'"{stem}" cannot name an account; give --account up to 28 letters, digits, "_" and "-"'
        )
    is_pool = bool(wish.pool) or (wish.account or present or "").startswith(".")
    target, members = f".{stem}" if is_pool else stem, [stem]
    if is_pool:
        there = {
            each.pw_name for each in pwd.getpwall() if re.fullmatch(rf"{re.escape(stem)}\d+", each.pw_name)
        }
        fresh = (name for number in range(1, 2000) if (name := f"{stem}{number:03}") not in there)
        members = sorted([*there, *(next(fresh) for _ in range((wish.pool or 0) - len(there)))])
        if not members:
            raise BadInputError(f"the pool {target} has no accounts; say how many with --pool")
    plan.accounts, plan.new_accounts = members, [name for name in members if not account_exists(name)]
    if (taken := sorted({*members} - {*plan.new_accounts})) and not wish.account and target != present:
        raise BadInputError(
            f"there is an account {taken[0]} already. If it is {wish.name}'s, say --account {stem}; else name another"
        )
    if is_pool and identity.gridmapdir:
        plan.files |= {file: "" for name in members if not (file := identity.gridmapdir / name).exists()}
    what = f"one of {members[0]} to {members[-1]} for each client" if is_pool else stem
    made = f"; {len(plan.new_accounts)} to be made" if is_pool else ", which is to be made"
    plan.say("accounts", f"its jobs run as {what}{made * bool(plan.new_accounts)}")
    return target
