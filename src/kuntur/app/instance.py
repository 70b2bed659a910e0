"""An instance as it was last started: the configuration, and all that was chosen to go with it."""

import socket
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, computed_field

from kuntur.app.config import Config
from kuntur.app.layout import Layout
from kuntur.app.network import PORTS
from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.errors import KunturError
from kuntur.factory.premises import FactoryPremises
from kuntur.frontend.premises import FrontendPremises
from kuntur.gateway.premises import GatewayPremises
from kuntur.policy.host import Host

if TYPE_CHECKING:
    from kuntur.auth.idtokens import SigningKey


def ports_of(config: Config) -> tuple[str, ...]:
    pilots = bool(config.frontend or config.factory)
    return PORTS[:1] * config.has_collector + PORTS[1:2] * pilots + PORTS[2:] * bool(config.gateway)


class Instance(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    id: str
    folder: Path
    config_file: Path | None
    config: Config
    environment: dict[str, str]  # variables that the configuration took its defaults from
    runtime: Runtime
    pilot_bundle: Path | None
    services_account: Account
    pilots_account: Account
    host: str
    public_address: str
    listen_address: str
    port: int
    web_port: int
    vo_accounts: dict[str, Account] = {}
    gateway_port: int = 0
    gateway_condor_port: int = 0
    gateway_runtime: Runtime | None = None
    gateway_accounts: tuple[Account, ...] = ()  # the service's and the guest's
    dashboard_port: int = 0
    policy_services: tuple[str, ...] = ()
    worker_services: tuple[str, ...] = ()

    @classmethod
    def load(cls, layout: Layout) -> "Instance | None":
        if not layout.record.exists():
            return None
        try:
            return cls.model_validate_json(layout.record.read_bytes()).model_copy(
                update={"folder": layout.root}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise KunturError(f"this Kuntur cannot read {layout.record}: {where}: {problem['msg']}") from None

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.folder)

    @property
    def domain(self) -> str:
        return f"kuntur-{self.id}"

    @property
    def tools(self) -> Tools:
        """For the instance's own daemons."""
        return Tools(self.runtime, self.layout.condor_config)

    @property
    def pool_tools(self) -> Tools:
        """For the pool that holds the jobs."""
        frontend = self.config.frontend
        config_file = self.layout.pool_config if frontend and frontend.pool else self.layout.condor_config
        return Tools(self.runtime, config_file, frontend.query_timeout if frontend else self.tools.timeout)

    @property
    def worker_tools(self) -> Tools:
        return Tools(self.runtime, self.layout.worker / "condor_config")

    @computed_field
    def aims(self) -> dict[str, tuple[Path, Path]]:
        """HTCondor's folder and configuration, for each thing that its tools can be aimed at. They are on record,
        so that `kuntur exec` need not load all this."""
        config, aims = self.config, {"pool": self.pool_tools, "factory": self.tools}
        if config.worker and not config.has_collector:
            aims["pool"] = self.worker_tools
        if config.gateway:
            aims["gateway"] = self.gateway_premises.tools
            aims = aims if config.has_collector else dict.fromkeys(aims, aims["gateway"])
        return {name: (tools.runtime.root, tools.config_file) for name, tools in aims.items()}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def web_url(self) -> str | None:
        web, network = self.config.web, self.config.network
        host = (network.host if network else socket.getfqdn()) if web.listen == "0.0.0.0" else web.listen
        scheme = "https" if web.certificate else "http"
        return (
            f"{scheme}://{host}:{self.dashboard_port}"
            if self.dashboard_port and self.config.has_web
            else None
        )

    @property
    def pool_host(self) -> Host:
        """The built-in pool, as the policy sees it."""
        layout, daemons = self.layout, frozenset({"COLLECTOR", "NEGOTIATOR", "SCHEDD"})
        places = (layout.condor / "policy", self.tools, layout.logs, layout.condor / "lock")
        return Host(*places, daemons, self.services_account, self.config.is_shared, self.schedd_names)

    @property
    def schedd_names(self) -> tuple[str, ...]:
        """Of the built-in pool."""
        count = self.config.pool.schedds if self.config.pool else 1
        return tuple(f"schedd{n}@{self.host}" for n in range(1, count + 1)) if count > 1 else (self.host,)

    @property
    def services(self) -> list[str]:
        """By the names that their processes are found under."""
        workers = (f"worker-{name}" for name in self.worker_services)
        probes = ["probes"] * self.config.has_probe_service
        return [
            *self.config.services,
            *probes,
            *self.policy_services,
            *workers,
            *["web"] * bool(self.web_url),
        ]

    @property
    def issuer(self) -> "SigningKey":
        from kuntur.auth.idtokens import SigningKey  # slow to import

        return SigningKey(self.layout.signing_key, self.domain)

    def frontend_identity(self, vo: str) -> str:
        return f"{vo}@frontends.{self.domain}"

    @property
    def ports(self) -> dict[str, int]:
        """Those in use."""
        return {key: getattr(self, key) for key in ports_of(self.config)}

    @property
    def gateway_premises(self) -> GatewayPremises:
        config, network, folder = self.config.require_gateway(), self.config.network, self.layout.gateway
        service, guest = self.gateway_accounts
        return GatewayPremises(
            instance=self.id,
            folder=folder,
            host=self.host,
            public_address=self.public_address,
            listen_address=self.listen_address,
            port=self.gateway_port,
            condor_port=self.gateway_condor_port,
            certificate=network.certificate if network else None,
            key=network.key if network else None,
            tools=Tools(self.gateway_runtime or self.runtime, folder / "condor_config"),
            shared=service != guest,
            account=service,
            condor_account=self.services_account,
            guest=guest,
            config_file=self.config_file,
            session_dir=config.session_dir,
        )

    @property
    def factory_premises(self) -> FactoryPremises:
        address, url = (self.listen_address, self.web_port), f"http://{self.host}:{self.web_port}"
        return FactoryPremises(
            self.id,
            self.layout.role("factory"),
            self.pilots_account,
            address,
            url,
            self.tools,
            f"{self.listen_address}:{self.port}",
            self.vo_accounts,
        )

    @property
    def frontend_premises(self) -> FrontendPremises:
        pool = self.config.frontend and self.config.frontend.pool
        several = len(self.schedd_names) > 1
        return FrontendPremises(
            folder=self.layout.role("frontend"),
            tools=self.pool_tools,
            collector=pool.collector if pool else f"{self.host}:{self.port}",
            queue_log=None if pool or several else self.layout.queue_log,
            signing_key=self.layout.signing_key,
            domain=self.domain,
            revoked=self.layout.revoked,
            instance=self.id,
            has_factory=bool(self.config.factory),
            has_several_schedds=several,
        )
