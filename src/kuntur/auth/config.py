"""The [gateway.identity] section."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kuntur.core.section import ConfigPath, Line, Name, Section
from kuntur.core.units import Seconds

ACCOUNT = re.compile(r"\.?\w[\w.@-]{0,99}", re.ASCII)


def _account(text: str) -> str:
    if not ACCOUNT.fullmatch(text):
        raise ValueError(f'"{text}" is neither an account, like "atlasprd", nor a pool, like ".atlas"')
    return text


def _issuer_url(url: str) -> str:
    # With no comma in an issuer, "issuer,subject" names one client only.
    if not re.fullmatch(r"https://[^\s,?#/@]+(/[^\s,?#]*)?", url):
        raise ValueError(f'"{url}" is not an issuer: write its tokens\' iss, like "https://iam.example.org/"')
    return url


_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Target = Annotated[str, AfterValidator(_account)]
Text = Annotated[Line, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], _ONE_OR_MORE]


class IssuerConfig(Section):
    """An issuer of WLCG tokens or SciTokens that the site trusts."""

    url: Annotated[Line, AfterValidator(_issuer_url)]
    """Exactly as in its tokens' `iss`."""
    audience: Texts = ()
    """A token must be for one of these, or for any audience. Default: the gateway's own addresses."""
    vo: Line = ""
    """The VO of its clients. Default: the top of a token's first group."""
    groups: Texts = ()
    """Globs of the groups that it may assert; others are dropped. Default: those of `vo`, or else any."""
    account: Target | None = None
    """The account, or `.pool`, of its clients that nothing else maps."""
    jwks_file: ConfigPath | None = None
    """Its public keys. Default: fetched from the issuer."""
    ca_file: ConfigPath | None = None
    """The CAs of its HTTPS server. Default: the system's and those in `ca_dir`."""


class MapRule(Section):
    """Gives an account to the clients that meet all of its conditions. Each condition is a glob."""

    subject: Text | None = None
    """A DN, or a token's `sub`."""
    issuer: Text | None = None
    """An issuer's name in this file, its URL, or a CA's DN."""
    group: Text | None = None
    """Any of the client's FQANs or token groups."""
    scope: Text | None = None
    """Any of a token's scopes."""
    vo: Text | None = None
    """The client's VO."""
    account: Target
    """An account, or a pool: `.atlas` leases one of atlas001, atlas002 and so on."""


class CalloutConfig(Section):
    """A program that is asked about each client that is not banned. See [identity](identity.md)."""

    argv: Annotated[Texts, Field(min_length=1)]
    """The program and its arguments. `%D` stands for the client's name, `%P` for a file with its chain."""
    timeout: Seconds = 10
    """After this the client is told to try again."""
    keep: Seconds = 300
    """How long a verdict is kept."""


class IdentityConfig(Section):
    """Whom the gateway trusts, and the accounts that their jobs run as. See [identity](identity.md)."""

    trial: bool | None = None
    """Trust the gateway's own CA and token issuer. Default: only with no `issuers` and no `ca_dir`."""
    issuers: dict[Name, IssuerConfig] = Field(default_factory=dict)
    ca_dir: ConfigPath | None = None
    """Trusted CAs under hashed names, with CRLs and signing policies, as in /etc/grid-security/certificates."""
    voms_dir: ConfigPath | None = None
    """Trusted VOMS servers, as VO/HOST.lsc, as in /etc/grid-security/vomsdir."""
    crls: Literal["required", "if-present"] = "required"
    """With `if-present`, a CA that has no CRL is accepted. One whose CRL has expired never is."""
    limited_proxies: Literal["read", "full"] = "read"
    """What a limited proxy may do: only read its owner's jobs, or all that a full one may."""
    ban_files: Annotated[tuple[ConfigPath, ...], _ONE_OR_MORE] = ()
    """Each lists DNs, token names, FQANs or groups, or globs of them, as ban-mapfile and ban-voms-mapfile do."""
    callout: CalloutConfig | None = None
    map: tuple[MapRule, ...] = ()
    """Rules, of which the first that fits wins. They come before the map files."""
    grid_mapfile: ConfigPath | None = None
    """Lines of `"DN" account` or `"issuer,subject" account`."""
    voms_mapfile: ConfigPath | None = None
    """Lines of `"FQAN or group" account`. It comes after `grid_mapfile`."""
    gridmapdir: ConfigPath | None = None
    """LCMAPS's folder of pool accounts and leases. Default: the gateway keeps its own."""
    lease_idle: Seconds = 10 * 86400
    """A pool account with no jobs is freed when its holder has been away this long."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        urls = [issuer.url for issuer in self.issuers.values()]
        if twice := [url for url in urls if urls.count(url) > 1]:
            raise ValueError(f"two issuers have the url {twice[0]}")
        if self.voms_dir and not self.ca_dir:
            raise ValueError("voms_dir needs ca_dir, to verify the VOMS servers")
        for rule in self.map:
            if rule.issuer and rule.issuer not in self.issuers and not re.search(r"[/*?]", rule.issuer):
                raise ValueError(f'map: no issuer is named "{rule.issuer}"')
        return self

    @property
    def is_trial(self) -> bool:
        return not (self.issuers or self.ca_dir) if self.trial is None else self.trial

    def paths(self) -> dict[str, Path]:
        """Each file or folder that the service must be able to read, by its key."""
        paths = dict(self) | {f"ban_files[{index}]": file for index, file in enumerate(self.ban_files)}
        for name, issuer in self.issuers.items():
            paths |= {f"issuers.{name}.{key}": value for key, value in issuer}
        return {key: value for key, value in paths.items() if isinstance(value, Path)}
