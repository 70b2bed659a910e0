"""An instance as it was last started: the configuration, and all that was chosen to go with it."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from kuntur.app.config import Config
from kuntur.app.layout import Layout
from kuntur.auth.idtokens import Issuer
from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.errors import KunturError
from kuntur.factory.premises import FactoryPremises
from kuntur.frontend.premises import FrontendPremises


class Instance(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    id: str
    folder: Path
    config_file: Path | None
    config: Config
    environment: dict[str, str]  # variables that the configuration took its defaults from
    runtime: Runtime
    pilot_bundle: Path
    services_account: Account
    pilots_account: Account
    host: str
    public_address: str
    listen_address: str
    port: int
    web_port: int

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
    def issuer(self) -> Issuer:
        return Issuer(self.tools, self.services_account)

    @property
    def pilot_identity(self) -> str:
        # In a domain of its own, so that it is never the owner, whatever the owner is called.
        return f"pilot@pilots.{self.domain}"

    @property
    def factory_premises(self) -> FactoryPremises:
        address, url = (self.listen_address, self.web_port), f"http://{self.host}:{self.web_port}"
        return FactoryPremises(self.id, self.layout.role("factory"), self.pilots_account, address, url)

    @property
    def frontend_premises(self) -> FrontendPremises:
        pool = self.config.frontend and self.config.frontend.pool
        return FrontendPremises(
            folder=self.layout.role("frontend"),
            tools=self.pool_tools,
            collector=pool.collector if pool else f"{self.host}:{self.port}",
            queue_log=None if pool else self.layout.queue_log,
            issuer=self.issuer,
            pilot_identity=self.pilot_identity,
        )
