"""A command's line to this host's service."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.text_files import text_of
from kuntur.policy.schedds.ask import ask
from kuntur.policy.schedds.settings import SERVICE, Settings

_FOR_ALL_USERS = 300  # the seconds that emptying a schedd may take


@dataclass(frozen=True)
class Client:
    folder: Path  # the host's

    @property
    def settings(self) -> Settings:
        return Settings.model_validate_json(text_of(self.folder / f"{SERVICE}.json"))

    def ask(self, verb: str, *, user: str | None = None, schedd: str | None = None) -> Any:
        settings = self.settings
        timeout = _FOR_ALL_USERS if verb in ("empty", "retire") else settings.config.timeout
        reply = ask(str(settings.state), timeout, {"verb": verb, "user": user, "schedd": schedd})
        if "error" in reply:
            raise (BadInputError if reply["status"] == BadInputError.exit_status else KunturError)(
                reply["error"]
            )
        return reply["answer"]
