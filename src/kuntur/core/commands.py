"""Calling outside programs from services and commands."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kuntur.core.errors import KunturError
from kuntur.pilot.script import run_script


class CommandError(KunturError):
    """An outside program failed."""


class CommandTimeoutError(CommandError):
    """An outside program did not answer, so whether it did its work is unknown."""


def output_of(
    argv: Sequence[str | Path],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    prefix: Sequence[str] = (),
    silence_is_success: bool = False,
) -> str:
    """Its standard output. `prefix` is a program that runs it, and stays out of messages."""
    name = Path(argv[0]).name
    result = run_script([*prefix, *map(str, argv)], timeout=timeout, env=env, stdin=stdin)
    if result.timed_out:
        raise CommandTimeoutError(f"{name} did not answer within {timeout:g} s")
    if result.status != 0 and (result.stderr or not silence_is_success):
        raise CommandError(f"{name} failed: {result.complaint}")
    return result.stdout
