"""Who may bring machines to the built-in pool."""

from kuntur.app.instance import Instance
from kuntur.auth.idtokens import pilot_identity, worker_identity
from kuntur.auth.revocation import revocation_expression, revoked

_WHO = "AuthenticatedIdentity"
# The right to advertise a startd lets in an ad of any type, such as a request to the factory.
_PILOTS_ADS = (
    f'(regexp("@(pilots|cloud|workers)[.]", {_WHO}) =!= true || regexp("^(Machine|Slot|StartD)$", MyType)) && '
    f'(regexp("@cloud[.]", {_WHO}) =!= true || GLIDEIN_Entry_Name =?= splitUserName({_WHO})[0])'
)


def joining(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Further collectors, for the master, and the settings. `ours` is the instance's own identities."""
    pilots = ", ".join(pilot_identity("*", instance.domain, cloud=cloud) for cloud in (False, True))
    pilots += ", " + worker_identity("*", instance.domain)
    return [], {
        "ALLOW_ADVERTISE_STARTD": f"{ours}, {pilots}",
        # The right to advertise would otherwise bring the right to read every job and ad.
        "DENY_READ": pilots,
        "COLLECTOR_REQUIREMENTS": _PILOTS_ADS,
        "SEC_TOKEN_REVOCATION_EXPR": revocation_expression(revoked(instance.layout.revoked)),
    }
