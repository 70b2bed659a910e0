"""The configuration of the gateway's own HTCondor. It is apart from the pool's, for outsiders talk to it."""

from kuntur.app import knobs
from kuntur.app.instance import Instance
from kuntur.gateway.config import GatewayConfig
from kuntur.pilot.knobs import ISOLATED, render


def gateway_config(instance: Instance, config: GatewayConfig) -> str:
    premises = instance.gateway_premises
    own = ["SHARED_PORT", "COLLECTOR", "SCHEDD"] if "condor" in config.doors else []
    owners = ", ".join(
        f"{name}@{premises.domain}"
        for name in {"root" if premises.shared else premises.account.name, premises.account.name}
    )
    settings = {
        **ISOLATED,
        **knobs.places(premises.tools.runtime, premises.condor, premises.condor_account),
        **knobs.network(instance, premises.condor_port),
        **knobs.security(premises.folder / "secrets", premises.domain, owners),
        **knobs.daemons(own, ["gateway"], premises.condor / "log", premises.folder / "service"),
        **knobs.POOL,
        **({} if "condor" in config.doors else knobs.NO_COLLECTOR),
    }
    if "condor" in config.doors:
        from kuntur.gateway.schedd.setup import door_knobs

        settings |= door_knobs(config, premises, premises.trial)
    return knobs.HEADER + render(settings) + render(instance.config.condor.settings)
