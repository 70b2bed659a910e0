"""ClassAd expressions as values in kuntur.toml."""

from typing import Annotated

from pydantic import BeforeValidator, ValidationInfo

from kuntur.condor.old_syntax import from_old


def _expression(source: object, info: ValidationInfo) -> str:
    if isinstance(source, bool) or source in ("true", "false"):
        return str(source).lower()
    if not isinstance(source, str):
        raise ValueError("must be a ClassAd expression, in quotes")
    from kuntur.condor.expr import checked  # HTCondor's bindings are slow to import, and most files need none

    # People write strings as they do in submit files. A saved configuration has been through this already.
    return checked(from_old(source.strip()) if info.context else source)


Expression = Annotated[str, BeforeValidator(_expression)]
