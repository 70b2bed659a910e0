"""The variables that aim grid clients at the gateway."""

from kuntur.gateway.config import GatewayConfig
from kuntur.gateway.premises import GatewayPremises


def client_variables(config: GatewayConfig, premises: GatewayPremises) -> dict[str, str]:
    """In a trial they hold its user's credentials too, which are renewed here."""
    addresses, trial = premises.addresses(config.doors), premises.trial
    variables: dict[str, object] = {
        "KUNTUR_GATEWAY_URL": addresses.get("arc"),
        "KUNTUR_GATEWAY_SCHEDD": addresses.get("condor"),
        "X509_CERT_DIR": config.identity.ca_dir if premises.certificate else trial.ca_dir,
    }
    if config.identity.is_trial:
        trial.ensure(premises.audiences[0])
        variables |= {"BEARER_TOKEN_FILE": trial.token_file, "X509_USER_PROXY": trial.proxy_file}
    return {name: str(value) for name, value in variables.items() if value}
