"""Who may bring machines to the built-in pool."""

from kuntur.app.cloud_collectors import (
    NODE_NAME,
    broker_settings,
    cloud_collectors,
    nodes_relay,
    relay_settings,
    write_relay_token,
)
from kuntur.app.instance import Instance
from kuntur.auth.idtokens import pilot_identity, worker_identity
from kuntur.auth.revocation import revocation_expression, revoked
from kuntur.policy.worker.cloud import schedd_rule
from kuntur.policy.worker.fragment import BENCHMARK_IN_HISTORY

# The right to advertise a startd lets in an ad of any type, such as a request to the factory.
_SLOTS_ONLY = (
    'regexp("@(pilots|cloud|workers)[.]", AuthenticatedIdentity) =!= true '
    '|| regexp("^(Machine|Slot|StartD)$", MyType)'
)


def joining(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Further collectors, for the master, and the settings. `ours` is the instance's own identities."""
    domain, collectors = instance.domain, cloud_collectors(instance)
    trusted, clouds = (
        [identity("*", domain, cloud=cloud) for identity in (pilot_identity, worker_identity)]
        for cloud in (False, True)
    )
    settings = {
        "ALLOW_ADVERTISE_STARTD": ", ".join([ours, *trusted, *(each.relay for each in collectors)]),
        # The right to advertise would otherwise bring the right to read every job and ad.
        "DENY_READ": ", ".join([*trusted, *clouds]),
        "COLLECTOR_REQUIREMENTS": _SLOTS_ONLY,
        "SEC_TOKEN_REVOCATION_EXPR": revocation_expression(revoked(instance.layout.revoked)),
        # With the identity, the jobs of a worker that is revoked can be found.
        **{
            name: f"{value} AuthenticatedIdentity {NODE_NAME}" for name, value in BENCHMARK_IN_HISTORY.items()
        },
        **(schedd_rule([nodes_relay(domain)]) if instance.config.network else {}),
    }
    for collector in collectors:
        write_relay_token(instance, collector)
    daemons = [relay_settings(instance, each) for each in collectors]
    daemons += [broker_settings(instance, clouds)] if collectors else []
    for _, own in daemons:
        settings |= own
    return [name for name, _ in daemons], settings
