"""kuntur.toml as a whole."""

import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from kuntur.app.network import NetworkConfig
from kuntur.app.web_config import WebConfig
from kuntur.condor.config import CondorConfig
from kuntur.core.accounts import AccountsConfig
from kuntur.core.errors import BadInputError
from kuntur.core.section import Name, Section, on_demand, plain_key
from kuntur.core.spelling import odd_character
from kuntur.core.text_files import text_of
from kuntur.frontend.config import FrontendConfig

if TYPE_CHECKING:
    from kuntur.accounting.config import AccountingConfig
    from kuntur.app.pool_config import BuiltinPoolConfig
    from kuntur.catalog.config import CatalogConfig
    from kuntur.factory.config import FactoryConfig
    from kuntur.gateway.config import GatewayConfig
    from kuntur.policy.drain.config import DrainConfig
    from kuntur.policy.kerberos.config import KerberosConfig
    from kuntur.policy.rules.config import PolicyConfig
    from kuntur.policy.schedds.config import ScheddsConfig
    from kuntur.policy.worker.config import WorkerConfig
    from kuntur.tasks.daemons.config import DaemonConfig
    from kuntur.tasks.probes.config import AlertsConfig, ProbeConfig
else:
    AccountingConfig = on_demand("kuntur.accounting.config:AccountingConfig")
    BuiltinPoolConfig = on_demand("kuntur.app.pool_config:BuiltinPoolConfig")
    CatalogConfig = on_demand("kuntur.catalog.config:CatalogConfig")
    FactoryConfig = on_demand("kuntur.factory.config:FactoryConfig")
    GatewayConfig = on_demand("kuntur.gateway.config:GatewayConfig")
    DrainConfig = on_demand("kuntur.policy.drain.config:DrainConfig")
    KerberosConfig = on_demand("kuntur.policy.kerberos.config:KerberosConfig")
    PolicyConfig = on_demand("kuntur.policy.rules.config:PolicyConfig")
    ScheddsConfig = on_demand("kuntur.policy.schedds.config:ScheddsConfig")
    WorkerConfig = on_demand("kuntur.policy.worker.config:WorkerConfig")
    DaemonConfig = on_demand("kuntur.tasks.daemons.config:DaemonConfig")
    AlertsConfig = on_demand("kuntur.tasks.probes.config:AlertsConfig")
    ProbeConfig = on_demand("kuntur.tasks.probes.config:ProbeConfig")

Model = TypeVar("Model", bound=Section)
_ROLES = ("frontend", "factory", "gateway", "pool", "worker", "accounting", "catalog", "probes", "daemons")
_POLICY = ("policy", "schedds", "kerberos", "drain")
_ON_THIS_MACHINE = {"frontend": {}, "factory": {"entries": {"local": {"kind": "local"}}}}
_PLAIN_WORDS = {
    "missing": "is missing",
    "model_type": "must be a table",
    "dict_type": "must be a table",
    "tuple_type": "must be a list, in square brackets",
    "string_type": "must be text, in quotes",
    "path_type": "must be a path, in quotes",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "int_type": "must be a whole number",
    "string_pattern_mismatch": "is not in the form that the configuration reference shows",
}


class Config(Section):
    frontend: FrontendConfig | None = None
    factory: FactoryConfig | None = None
    gateway: GatewayConfig | None = None
    pool: BuiltinPoolConfig | None = None
    worker: WorkerConfig | None = None
    policy: PolicyConfig | None = None
    schedds: ScheddsConfig | None = None
    kerberos: KerberosConfig | None = None
    drain: DrainConfig | None = None
    accounting: AccountingConfig | None = None
    catalog: CatalogConfig | None = None
    probes: dict[Name, ProbeConfig] | None = None
    alerts: AlertsConfig | None = None
    daemons: dict[Name, DaemonConfig] = Field(default_factory=dict)
    network: NetworkConfig | None = None
    web: WebConfig = Field(default_factory=WebConfig)
    condor: CondorConfig = Field(default_factory=CondorConfig)
    accounts: AccountsConfig = Field(default_factory=AccountsConfig)

    @model_validator(mode="after")
    def _one_pool(self) -> Self:
        if self.pool and self.frontend and self.frontend.pool:
            raise ValueError("[pool] is the built-in pool, and [frontend.pool] an existing one; keep one")
        if self.worker and not self.worker.collector and self.frontend and self.frontend.pool:
            raise ValueError("worker.collector is missing: there is no built-in pool to join")
        return self

    @property
    def sections(self) -> list[str]:
        present = {name for name in self.model_fields_set if getattr(self, name) is not None}
        return [name for name in (*_ROLES, *_POLICY) if name in present]

    @property
    def services(self) -> list[str]:
        """Those of the roles. The policy has its own."""
        return [name for name in ("frontend", "factory", "gateway", "accounting") if getattr(self, name)]

    @property
    def main_services(self) -> list[str]:
        """They share one condor_master. The gateway has its own, and so has the worker."""
        return [name for name in self.services if name != "gateway"]

    @property
    def has_probe_service(self) -> bool:
        """It also delivers the daemons' alerts."""
        return self.probes is not None or bool(self.alerts and self.daemons)

    @property
    def has_collector(self) -> bool:
        central = self.catalog and self.catalog.is_central
        return bool(self.frontend or self.factory or self.has_builtin_pool or central or self.daemons)

    @property
    def has_web(self) -> bool:
        is_wanted = self._needs_main_master or bool(self.gateway)
        return is_wanted if self.web.enabled is None else self.web.enabled

    @property
    def has_main_master(self) -> bool:
        return self._needs_main_master or self.has_web

    @property
    def _needs_main_master(self) -> bool:
        return self.has_collector or bool(self.main_services) or self.probes is not None

    @property
    def has_builtin_pool(self) -> bool:
        if self.frontend:
            return self.frontend.pool is None
        return bool(self.pool or (self.worker and not self.worker.collector))

    @property
    def is_shared(self) -> bool:
        """Whether the built-in pool has users other than its owner."""
        return bool(self.pool and self.pool.users)

    def require_gateway(self) -> GatewayConfig:
        if self.gateway is None:
            raise BadInputError("the configuration has no [gateway] section; add one")
        return self.gateway

    def require_frontend(self) -> FrontendConfig:
        """A pool of workers alone is questioned as by a frontend with no entries."""
        if self.frontend is None and not self.has_builtin_pool:
            raise BadInputError(
                "the configuration has no [frontend] section, and so no queue of jobs; add one"
            )
        return self.frontend or FrontendConfig()


def load_config(file: Path | None) -> Config:
    """A file that names no role, like no file at all, gives a pool with pilots on this machine."""
    tables = read_tables(file) if file else {}
    if not any(plain_key(key) in _ROLES for key in tables):
        tables |= _ON_THIS_MACHINE
    return validated(Config, tables, file, file.absolute().parent if file else Path.cwd())


def validated(model: type[Model], tables: object, source: object, folder: Path = Path()) -> Model:
    """Relative paths start at `folder`. `source` leads each line of a complaint."""
    try:
        return model.model_validate(tables, context={"folder": folder})
    except ValidationError as error:
        lines = [line for problem in error.errors() for line in _describe(problem)]
        raise BadInputError("\n".join(f"{source}: {line}" for line in dict.fromkeys(lines))) from None


def read_tables(file: Path) -> dict[str, Any]:
    text = text_of(file)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise BadInputError(f"{file}: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInputError(f"{file}: not valid TOML: {error}{_offending_line(text, str(error))}") from None


def _offending_line(text: str, message: str) -> str:
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1 if place else -1].strip(" \t")[:200]
    unquoted = re.fullmatch(r"""([\w-]+)\s*=\s*([^\s"'\[{#][^"'#]*?)\s*(#.*)?""", line)
    if unquoted and "overwrite" not in message and "\xa0" not in line:
        return f'\n  {line}\n  Text needs straight quotes: {unquoted[1]} = "{unquoted[2].strip("“”„")}"'
    return f"{odd_character(line)}\n  {line}".rstrip()


def _describe(problem: ErrorDetails) -> list[str]:
    # A part with a bracket, or a type's name at the end, is pydantic's own: a branch of a union.
    parts = [str(part) for part in problem["loc"] if "[" not in str(part)]
    is_branch = parts[-3:-2] == ["settings"]
    key = ".".join(parts[:-1] if is_branch else parts)
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ")
    elif is_branch:
        message = "must be text, a number, true or false"
    else:
        message = _PLAIN_WORDS.get(problem["type"], problem["msg"].replace("Input should", "must"))
    return [f"{key}: {line}" if key else line for line in message.splitlines()]
