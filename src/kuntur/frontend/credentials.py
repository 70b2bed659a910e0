"""What a group's pilots need at an entry: a token for the pool, and the site's credentials. Sealed to the factory."""

import json
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from kuntur.auth.expiry import claims_of, span_of
from kuntur.auth.idtokens import PILOT_RIGHTS, SigningKey, pilot_identity, read_token
from kuntur.auth.revocation import revoked
from kuntur.auth.sealing import seal
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.messages import POOL_TOKEN, Offer
from kuntur.frontend.config import Credential, FrontendConfig
from kuntur.frontend.generators import LARGEST, Generated
from kuntur.frontend.premises import FrontendPremises

_span_of = lru_cache(maxsize=4096)(span_of)


def trust_domain(config: FrontendConfig, builtin: str) -> str:
    if config.pool is None:
        return builtin
    return config.pool.trust_domain or str(claims_of(read_token(config.pool.token_file)).get("iss"))


def read_credential(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(LARGEST + 1)
    except OSError as error:
        raise BadInputError(f"cannot read {file}: {error.strerror}") from None
    if not text.strip() or len(text) > LARGEST:
        raise BadInputError(f"{file} is empty, or larger than the limit of 100 KB")
    return text.strip()


def credential_files(config: FrontendConfig) -> dict[str, Path]:
    """By key."""
    files = {f"credentials.{name}.file": each.file for name, each in config.credentials.items()}
    files |= {f"factories.{name}.token_file": link.token_file for name, link in config.factories.items()}
    files |= {
        f"groups.{name}.pilot_token_file": group.pilot_token_file for name, group in config.groups.items()
    }
    for key in ("token_file", "pilot_token_file", "cloud_token_file") if config.pool else ():
        files[f"pool.{key}"] = getattr(config.pool, key)
    return {f"frontend.{key}": file for key, file in files.items() if file}


def credential_warnings(config: FrontendConfig) -> list[str]:
    """Of those in files that have expired, or soon will."""
    warnings = []
    for key, file in credential_files(config).items():
        try:
            text = read_credential(file)
            span = _span_of(text if "-----BEGIN" in text else text.splitlines()[-1])
            warnings.append(span.complaint(f"{key}: {file}") if span else "")
        except KunturError as error:
            warnings.append(f"{key}: {error}")
    return [*filter(None, warnings)]


class Credentials:
    def __init__(
        self, config: FrontendConfig, premises: FrontendPremises, on_news: Callable[[], None]
    ) -> None:
        self._config, self._premises, self._on_news = config, premises, on_news
        self._domain = trust_domain(config, premises.domain)
        self._revoked = revoked(premises.revoked)
        self._group_tokens = {name: group.pilot_token_file for name, group in config.groups.items()}
        self._minted: dict[str, tuple[str, float]] = {}
        self._generated: dict[tuple[str, str], Generated] = {}
        self._files: dict[Path, tuple[str, float]] = {}
        self._sealed: dict[tuple[str, str, str], tuple[object, str]] = {}

    def revoked_at(self, offer: Offer) -> int:
        return self._revoked.get(pilot_identity(offer.name, self._domain, cloud=offer.cloud), 0)

    def warnings(self) -> list[str]:
        failing = {name: each.problem for (name, _), each in self._generated.items() if each.problem}
        return [f"credentials.{name}: its generator {problem}" for name, problem in failing.items()]

    def sealed(self, group: str, offer: Offer) -> tuple[str | None, str]:
        """None while a generator has yet to answer; and what keeps new pilots from being sent, if anything."""
        plain, problem = {}, ""
        for kinds in ((POOL_TOKEN,), *offer.needs):
            try:
                kind, text = self.one_of(kinds, group, offer)
            except KunturError as error:
                problem = problem or str(error)
                continue
            if text is None:
                return None, ""
            plain[kind] = text
        key, content = (offer.factory, offer.name, group), (plain, offer.public_key)
        if key not in self._sealed or self._sealed[key][0] != content:
            self._sealed[key] = (content, seal(json.dumps(plain), offer.public_key))
        return self._sealed[key][1], problem

    def one_of(self, kinds: tuple[str, ...], group: str, offer: Offer) -> tuple[str, str | None]:
        if kinds == (POOL_TOKEN,):
            return POOL_TOKEN, self._pool_token(group, offer)
        for name, credential in self._config.credentials.items():
            fits = any(fnmatchcase(offer.name, glob) for glob in credential.entries)
            if fits and credential.kind in kinds and group in (credential.groups or [group]):
                try:
                    text = self._text_of(name, credential, offer)
                except KunturError as error:
                    raise KunturError(f"the credential {name}: {error}") from None
                if text and (span := _span_of(text)) and span.has_ended:
                    raise KunturError(span.complaint(f"the credential {name}"))
                return credential.kind, text
        raise KunturError(
            f"{offer.name} needs a {' or a '.join(kinds)}; add one under [frontend.credentials]"
        )

    def _text_of(self, name: str, credential: Credential, offer: Offer) -> str | None:
        if credential.file:
            return self._read(credential.file, read_credential)
        if (name, offer.name) not in self._generated:
            variables = {
                "KUNTUR_VO": self._config.vo,
                "KUNTUR_ENTRY": offer.name,
                "KUNTUR_AUDIENCE": offer.audience,
            }
            self._generated[name, offer.name] = Generated(credential.generator, variables, self._on_news)
        return self._generated[name, offer.name].current()

    def _read(self, file: Path, reader: Callable[[Path], str]) -> str:
        """Once a second, however many entries use it."""
        if file not in self._files or time.monotonic() > self._files[file][1]:
            self._files[file] = (reader(file), time.monotonic() + 1)
        return self._files[file][0]

    def _pool_token(self, group: str, offer: Offer) -> str:
        pool, own = self._config.pool, self._group_tokens.get(group)
        file = own or (pool and pool.pilot_token_file)
        if offer.cloud and pool and not pool.signing_key_file and not (file := pool.cloud_token_file):
            raise KunturError(f"{offer.name} is a cloud; set frontend.pool.cloud_token_file for its pilots")
        if file and not (offer.cloud and file == own):
            return self._read(file, lambda path: read_token(path, for_pilots=True))
        identity, lifetime = (
            pilot_identity(offer.name, self._domain, cloud=offer.cloud),
            self._config.token_lifetime,
        )
        if identity not in self._minted or time.time() > self._minted[identity][1]:
            key = SigningKey((pool and pool.signing_key_file) or self._premises.signing_key, self._domain)
            self._minted[identity] = (key.token(identity, PILOT_RIGHTS, lifetime), time.time() + lifetime / 4)
        return self._minted[identity][0]
