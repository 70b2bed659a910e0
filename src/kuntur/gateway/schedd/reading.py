"""What a client's ad asks for."""

import re
from posixpath import basename

from kuntur.condor.ads import Ad
from kuntur.gateway.description import Description, Input, Output, RefusalError, Remote, session_path
from kuntur.gateway.routes.ads import resources_of, variables_in, words_in

_URL = re.compile(r"[A-Za-z][\w+.-]*://")


class Reading:
    """Raises RefusalError. The schedd has already cut the paths of spooled files down to their names."""

    def __init__(self, ad: Ad) -> None:
        self._ad = ad
        self._folded = {name.lower(): value for name, value in ad.items()}

    def text(self, name: str) -> str | None:
        value = self._folded.get(name.lower())
        if value is not None and not isinstance(value, str):
            raise RefusalError(f"the job's {name} must be a string")
        return value

    def file(self, name: str) -> str | None:
        """Its name in the spool and in the session folder."""
        path = self.text(name)
        return session_path(basename(path)) if path and path != "/dev/null" else None

    def listed(self, name: str) -> list[str] | None:
        text = self.text(name)
        return None if text is None else list(filter(None, map(str.strip, text.split(","))))

    @property
    def outputs(self) -> list[str] | None:
        """None is every new file."""
        names = self.listed("TransferOutput")
        if absolute := [name for name in names or () if name.startswith("/")]:
            raise RefusalError(f'the output "{absolute[0][:200]}" is not in the job\'s folder')
        return names and [session_path(name) or "." for name in names]

    def description(self) -> Description:
        if self.text("OutputDestination"):
            raise RefusalError("output_destination is not supported; remap each output to its URL")
        urls = [name for name in self.listed("TransferInput") or () if _URL.match(name)]
        executable = self.text("Cmd") if self._folded.get("transferexecutable") is False else self.file("Cmd")
        if not executable:
            raise RefusalError("the job has no executable")
        return Description(
            executable if executable.startswith("/") else f"./{session_path(executable)}",
            self._arguments(),
            self._environment(),
            self.file("In"),
            self.file("Out"),
            self.file("Err"),
            name=(self.text("JobBatchName") or "")[:200],
            resources=resources_of(self._ad),
            inputs=tuple(Input(session_path(basename(url.split("?")[0])), (Remote(url),)) for url in urls),
            outputs=self._uploads(),
            success_code=None,
        )

    def _arguments(self) -> tuple[str, ...]:
        if (text := self.text("Arguments")) is None:
            return tuple((self.text("Args") or "").split())
        if text.count("'") % 2:
            raise RefusalError("the job's Arguments have a quote that is not closed")
        return tuple(words_in(text))

    def _environment(self) -> dict[str, str]:
        if (text := self.text("Environment")) is not None:
            return variables_in(text)
        pairs = (each.partition("=") for each in (self.text("Env") or "").split(self.text("EnvDelim") or ";"))
        return {name.strip(): value for name, equals, value in pairs if equals}

    def _uploads(self) -> tuple[Output, ...]:
        """The client applies the other remaps itself."""
        wanted = {basename(name): name for name in self.outputs or ()}
        pairs = (each.partition("=") for each in (self.text("TransferOutputRemaps") or "").split(";"))
        uploads = [
            Output(wanted.get(name.strip()) or session_path(name.strip()), (Remote(url.strip()),))
            for name, _, url in pairs
            if _URL.match(url.strip())
        ]
        return (*uploads, Output("/")) if uploads else ()
