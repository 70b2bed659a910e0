"""Which jobs a cloud node may have."""

from collections.abc import Sequence

from kuntur.condor.expr_literals import literal

OPT_IN = ("WantExternalCloud", "SendCredential", "WantCredentialInCloud")


def opts_in(job: str) -> str:
    """condor_submit sets SendCredential by itself, so that alone is no consent."""
    wants, has_credential, consents = (f"{job}.{name}" for name in OPT_IN)
    return f"({wants} =?= true && (({has_credential} ?: false) =?= false || {consents} =?= true))"


def schedd_rule(identities: Sequence[str]) -> dict[str, object]:
    """A schedd reuses a claim by an ad from the node itself. Only the identity in it is the collector's."""
    pattern = "|".join(each.replace(".", "[.]").replace("*", ".*") for each in identities)
    is_cloud = f'regexp({literal(f"^({pattern})$")}, SLOT.AuthenticatedIdentity, "i")'
    rule = f"{is_cloud} =!= true || {opts_in('JOB')}"
    return {"START_VANILLA_UNIVERSE": f"($(START_VANILLA_UNIVERSE:true)) && ({rule})"}
