"""The line to a catalog. HTCondor's tools do the talking, so a collector that hangs costs only a timeout."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kuntur.catalog.listings import ATTRIBUTES, listings
from kuntur.catalog.model import Listing
from kuntur.condor.expr_literals import literal
from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.commands import CommandError, output_of
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import ISOLATED, render, verbatim

_USUAL_PORT = 9619
_FEW = 100
# A collector hides absent ads from a query that does not mention them. This evaluates none of a site's words.
_LISTED = 'unparse(OSG_ResourceCatalog) != "" && (true || Absent)'


@dataclass(frozen=True)
class Line:
    tools: Tools
    address: str

    @classmethod
    def prepared(
        cls,
        folder: Path,
        runtime: Runtime,
        address: str,
        token: str | None,
        owner: int = -1,
        timeout: int = 20,
    ) -> "Line":
        """With that token and nothing else. HTCondor reads one only for the account that owns the file."""
        tokens = private_folder(private_folder(folder, owner) / "tokens", owner)
        write_atomically(tokens / "token", f"{token}\n" if token else "", owner=owner)
        optional = {
            f"SEC_DEFAULT_{each}": "OPTIONAL" for each in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")
        }
        knobs = {
            **ISOLATED,
            **({} if token else optional),
            "RELEASE_DIR": verbatim(runtime.root),
            "LOCAL_DIR": verbatim(folder),
            "SEC_TOKEN_DIRECTORY": verbatim(tokens),
            "SEC_TOKEN_SYSTEM_DIRECTORY": verbatim(tokens),
            "SEC_PASSWORD_DIRECTORY": "$(LOCAL_DIR)/none",
            "SEC_TOKEN_POOL_SIGNING_KEY_FILE": "$(LOCAL_DIR)/none",
        }
        write_atomically(folder / "condor_config", render(knobs), owner=owner)
        address = re.sub(r"^[^:?]+(?=\?|$)", rf"\g<0>:{_USUAL_PORT}", address)
        return cls(Tools(runtime, folder / "condor_config", timeout), address)

    def tell(self, ad: str) -> None:
        argv = [
            str(self.tools.runtime.program("condor_advertise")),
            "-pool",
            self.address,
            "UPDATE_SCHEDD_AD",
        ]
        try:
            output_of(argv, timeout=self.tools.timeout, env=self.tools.environment(), stdin=ad)
        except CommandError as error:
            raise self._failure("write to", error) from None

    def read(self, words: Collection[str] = ()) -> list[Listing]:
        """With `words`, at least those sites that have one of them in their name or address."""
        wanted = _LISTED
        if 0 < len(words) <= _FEW:
            pattern = literal("|".join(re.sub(r"[^\w-]", ".", word, flags=re.ASCII) for word in words))
            places = ", ".join(
                f"unparse({key})" for key in ("Name", "Machine", "CollectorHost", "grid_resource")
            )
            wanted += f' && regexp({pattern}, strcat({places}), "i")'
        projection = ["-json", "-attributes", ",".join(ATTRIBUTES)]
        return listings(self._status("-schedd", "-constraint", wanted, *projection), int(time.time()))

    def age(self) -> float:
        """Since the collector started. It starts empty, and fills as the sites speak again."""
        started = self._status("-collector", "-af", "MonitorSelfTime - MonitorSelfAge").split()
        return time.time() - int(started[0]) if started and started[0].isdecimal() else 0

    def _status(self, *arguments: str) -> str:
        try:
            return self.tools.run("condor_status", "-expert", "-pool", self.address, *arguments)
        except CommandError as error:
            raise self._failure("read", error) from None

    def _failure(self, doing: str, error: CommandError) -> CommandError:
        return CommandError(
            f"cannot {doing} the catalog at {self.address}: {str(error).rstrip('.')}. "
            "It may be down, or want a valid token in catalog.token_file"
        )
