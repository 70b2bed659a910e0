"""What the service is told, and where it keeps things on a host."""

from pathlib import Path

from pydantic import BaseModel

from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError
from kuntur.core.text_files import text_of
from kuntur.policy.schedds.config import ScheddsConfig

SERVICE = "schedds"
FOLDER_KNOB = "KUNTUR_SCHEDDS_FOLDER"


class Settings(BaseModel):
    config: ScheddsConfig
    state: Path  # only the service writes here
    tools: Tools
    account: Account
    is_personal: bool  # then the pool's owner, even root, submits under the account's name
    all_schedds: tuple[str, ...] = ()  # where it is certain that there are no others


def password_in(file: Path) -> str:
    lines = text_of(file).strip().splitlines()
    if len(lines) != 1:
        raise BadInputError(f"{file} must hold ZooKeeper's password on one line")
    return lines[0]
