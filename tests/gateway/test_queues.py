import pytest
from pydantic import ValidationError

from kuntur.gateway.config import GatewayConfig


@pytest.mark.parametrize("kind", ["arc", "HTCondor-CE", "ec2", "gce"])
def test_a_queue_cannot_be_another_site(kind):
    with pytest.raises(ValidationError, match="is for a factory's entries"):
        GatewayConfig.model_validate({"queues": {"far": {"kind": kind}}})


@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
def test_a_queue_cannot_use_ssh(kind):
    with pytest.raises(ValidationError, match="a queue cannot use ssh"):
        GatewayConfig.model_validate({"queues": {"far": {"Kind": kind, "SSH": "login.example.org"}}})
