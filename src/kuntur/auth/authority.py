"""Who a client is, whether it may come in, and as which account. Both doors ask here."""

import asyncio
import os
import time
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kuntur.auth.bans import Bans
from kuntur.auth.caching import Bounded, Merged, Watched, stamp_of
from kuntur.auth.callout import Callout
from kuntur.auth.config import IdentityConfig, IssuerConfig
from kuntur.auth.identity import Client, Identity, NotAllowedError, NoVerdictError, Right
from kuntur.auth.issuers import FetchedKeys, FileKeys, as_jwks
from kuntur.auth.leases import Leases
from kuntur.auth.mapfiles import Listing, read_bans, read_map
from kuntur.auth.names import Patterns
from kuntur.auth.proxies import Proof, Proxies
from kuntur.auth.rules import Rule
from kuntur.auth.shown import Shown
from kuntur.auth.tokens import Issuer, Tokens
from kuntur.auth.trial import Trial
from kuntur.auth.trust import Trust
from kuntur.core.errors import KunturError


class Authority:
    def __init__(
        self,
        config: IdentityConfig,
        state: Path,
        *,
        audiences: Sequence[str],
        trial: Trial | None,
        guest: str | None,
    ) -> None:
        self._config, self._guest = config, guest
        self._trial = trial = trial if config.is_trial else None
        site_cas = [config.ca_dir] if config.ca_dir else []
        self.ca_dirs = site_cas + ([trial.ca_dir] if trial else [])
        voms_dirs = [folder for folder in (config.voms_dir, trial and trial.voms_dir) if folder]
        limited = frozenset(Right if config.limited_proxies == "full" else [Right.READ])
        self._trust = Trust(self.ca_dirs, crls_required=config.crls == "required")
        self._shown = Shown(state)
        self._proxies = Proxies(self._trust, self._shown, voms_dirs, limited=limited)
        self._proofs: Bounded[tuple[bytes, ...], Proof] = Bounded(2048)
        self._proving: Merged[tuple[bytes, ...], Proof] = Merged()

        def issuer(one: IssuerConfig) -> Issuer:
            if one.jwks_file:
                return Issuer(one, FileKeys(one.url, one.jwks_file), audiences)
            return Issuer(one, FetchedKeys(one, state / "issuers", site_cas), audiences)

        own = [IssuerConfig.model_construct(url=trial.issuer, jwks_file=trial.jwks_file)] if trial else []
        self._tokens = Tokens([issuer(one) for one in (*config.issuers.values(), *own)])

        self._bans = [
            Watched(state / "bans", _admins_bans),
            *(Watched(f, read_bans) for f in config.ban_files),
        ]
        self._by_name = Watched(config.grid_mapfile, read_map) if config.grid_mapfile else None
        self._by_group = Watched(config.voms_mapfile, read_map) if config.voms_mapfile else None
        self._files = [*self._bans, *filter(None, [self._by_name, self._by_group])]
        self._reading: Merged[None, list[Listing]] = Merged()
        self._rules = [Rule(rule, config.issuers) for rule in config.map]
        self._decided: Bounded[tuple[Identity, tuple[str, ...]], str | None] = Bounded()
        self._callout = Callout(config.callout) if config.callout else None
        self._leases = Leases(
            config.gridmapdir or state / "leases", config.lease_idle, own=not config.gridmapdir
        )
        self._stamps: list[object] = []

    async def admit(self, token: str | None, chain: Sequence[bytes]) -> Client:
        """`chain` is DER, leaf first, and TLS has shown that the client holds the leaf's key."""
        if token:
            return await self._client(await self._tokens.verify(token))
        key = tuple(chain)
        proof = self._kept(key) or await self._proving.run(key, lambda: asyncio.to_thread(self._prove, key))
        return await self._client(proof.identity, proof.unverified, chain)

    async def client_for(self, identity: Identity) -> Client:
        return await self._client(identity)

    def identity_from_claims(self, claims: Mapping[str, Any]) -> Identity:
        """For a token whose signature has been verified elsewhere."""
        return self._tokens.identity_from(claims)

    def verify_chain(self, chain: Sequence[bytes]) -> Identity:
        proof = self._kept(tuple(chain)) or self._prove(tuple(chain))
        self._refuse_if_banned(
            proof.identity, proof.unverified
        )  # they are not in the Identity, so it is now or never
        return proof.identity

    def is_revoked(self, dn: str) -> bool:
        """Whether the certificate that it showed last is. This reads files."""
        return self._shown.is_revoked(dn, self._trust)

    def ban_on(self, identity: Identity) -> str | None:
        """A ban file that cannot be read shuts the doors, but is no ban: it must not end everyone's jobs."""
        return self._ban_on([identity.name, *identity.groups])

    def stamp(self) -> Hashable:
        folders = [*self.ca_dirs, self._leases.folder, self._shown.folder]
        return tuple(
            map(stamp_of, [*(file.path for file in self._files), *folders, *self._trust.crl_files()])
        )

    async def issuer_keys(self) -> dict[str, dict[str, Any]]:
        """An issuer that has no usable keys now is left out."""
        issuers = self._tokens.issuers
        await asyncio.gather(*(issuer.keys.refresh() for issuer in issuers.values()))
        return {url: as_jwks(keys) for url, issuer in issuers.items() if (keys := issuer.keys.current())}

    async def upkeep(self, in_use: Collection[str] = ()) -> list[str]:
        """Problems for the admin. The accounts `in_use` keep their leases."""
        await self.issuer_keys()
        problems = [issuer.keys.problem for issuer in self._tokens.issuers.values()]
        problems += await asyncio.to_thread(self._tend_files, frozenset(in_use))
        return [problem for problem in [*problems, self._callout and self._callout.problem] if problem]

    def _tend_files(self, in_use: Collection[str]) -> list[str]:
        listings = [file.now(afresh=bool(file.now().failure)) for file in self._files]
        problems = [f"clients are refused: {listing.failure}" for listing in listings if listing.failure]
        problems += [problem for listing in listings for problem in listing.problems]
        folders = {"ca_dir": self._config.ca_dir, "voms_dir": self._config.voms_dir}
        problems += [
            f"{key}: {path} is not a folder"
            for key, path in folders.items()
            if path and not os.path.isdir(path)
        ]
        targets = [rule.account for rule in self._rules]
        targets += [issuer.account for issuer in self._config.issuers.values() if issuer.account]
        pools = {target for target in targets if target.startswith(".")}.union(
            *(one.pools for one in listings)
        )
        self._shown.expire()
        try:
            self._leases.expire(pools, in_use)
        except OSError as error:
            problems.append(f"cannot tend the leases in {self._leases.folder}: {error.strerror}")
        return problems + list(self._leases.shortages.values()) + self._trust.problems()

    def _kept(self, chain: tuple[bytes, ...]) -> Proof | None:
        proof = self._proofs.get(chain)
        return proof if proof and proof.grounds.hold(time.time()) else None

    def _prove(self, chain: tuple[bytes, ...]) -> Proof:
        return self._proofs.put(chain, self._proxies.verify(chain))

    def _read_files(self) -> list[Listing]:
        return [file.now() for file in self._files]

    def _ban_on(self, names: Sequence[str]) -> str | None:
        return next(filter(None, (file.now().patterns.first(*names) for file in self._bans)), None)

    def _refuse_if_banned(self, identity: Identity, names: Sequence[str]) -> None:
        if names and (reason := self._ban_on(names)):
            raise NotAllowedError(f"{identity.name} is banned: {reason}")

    async def _client(
        self, identity: Identity, unverified: tuple[str, ...] = (), chain: Sequence[bytes] = ()
    ) -> Client:
        target = await self._decide(identity, unverified)
        if self._callout:
            target = await self._callout.account(identity, chain) or target
        if not target:
            groups = f", in {', '.join(identity.groups[:5])}," if identity.groups else ""
            doubt = f"; the site cannot verify its attribute {unverified[0]!r}" if unverified else ""
            raise NotAllowedError(f"{identity.name}{groups} is not mapped to an account at this site{doubt}")
        return Client(identity, await self._leases.account(identity, target) if target[0] == "." else target)

    async def _decide(self, identity: Identity, unverified: tuple[str, ...]) -> str | None:
        """Bans, then the site's own mapping. What passed is kept until one of the files changes."""
        stamps: list[object] = [stamp_of(file.path) for file in self._files]
        if stamps != self._stamps:
            await self._reading.run(None, lambda: asyncio.to_thread(self._read_files))
            self._decided.clear()
            self._stamps = stamps
        key = identity, unverified
        if (target := self._decided.get(key, "")) != "":
            return target
        self._refuse_if_banned(identity, [identity.name, *identity.groups, *unverified])
        for file in self._bans:
            if file.now().failure:
                raise NoVerdictError(
                    f"the site cannot read its ban file {file.path.name}, so it admits nobody"
                )
        return self._decided.put(key, self._target(identity))

    def _target(self, identity: Identity) -> str | None:
        for rule in self._rules:
            if rule.fits(identity):
                return rule.account
        for file, names in ((self._by_name, [identity.name]), (self._by_group, identity.groups)):
            if file and names:
                if (listing := file.now()).failure:  # going on could give the client another account
                    raise NoVerdictError(f"the site cannot read its map file {file.path.name}")
                if target := listing.patterns.first(*names):
                    return target
        issuer = self._tokens.issuers.get(identity.issuer) if identity.kind == "token" else None
        if issuer and issuer.config.account:
            return issuer.config.account
        own = self._trial and identity.issuer == (self._trial.issuer if issuer else self._trial.ca_name)
        return self._guest if own else None


def _admins_bans(file: Path) -> Listing:
    try:
        bans = [(pattern, reason or "no reason given") for pattern, reason, _ in Bans(file).listing()]
    except KunturError as error:
        return Listing(Patterns([]), failure=str(error))
    return Listing(Patterns(bans, any_case=True))
