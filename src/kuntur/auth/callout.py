"""Asking an outside authorisation service, through a program."""

import asyncio
import json
import re
import ssl
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from kuntur.auth.caching import Bounded, Merged
from kuntur.auth.config import ACCOUNT, CalloutConfig
from kuntur.auth.identity import Identity, NotAllowedError, NoVerdictError
from kuntur.pilot.script import Result, run_script

_AT_ONCE = 8
_MOST_WAITING = 256
_FAILURE_KEPT = 2


@dataclass(frozen=True)
class _Verdict:
    until: float
    account: str | None = None
    denial: str = ""
    failure: str = ""


class Callout:
    def __init__(self, config: CalloutConfig) -> None:
        self._config = config
        self._verdicts: Bounded[tuple[object, ...], _Verdict] = Bounded()
        self._asking: Merged[tuple[object, ...], _Verdict] = Merged()
        # Its own, so that a hung service cannot use up the threads of the rest of the gateway.
        self._threads = ThreadPoolExecutor(_AT_ONCE, "callout")
        self.problem = ""

    async def account(self, identity: Identity, chain: Sequence[bytes]) -> str | None:
        """None if the service has no opinion."""
        key = identity.name, identity.issuer, identity.vo, identity.groups, identity.scopes
        verdict = self._verdicts.get(key)
        if not verdict or time.time() >= verdict.until:
            if len(self._asking) >= _MOST_WAITING and key not in self._asking:
                raise NoVerdictError("too many clients are waiting for the site's authorisation service")
            loop = asyncio.get_running_loop()
            verdict = await self._asking.run(
                key, lambda: loop.run_in_executor(self._threads, self._ask, identity, chain, time.monotonic())
            )
            self._verdicts.put(key, verdict)
        if verdict.failure:
            raise NoVerdictError(f"the site's authorisation service {verdict.failure}")
        if verdict.denial:
            raise NotAllowedError(
                f"the site's authorisation service denies {identity.name}: {verdict.denial}"
            )
        return verdict.account

    def _ask(self, identity: Identity, chain: Sequence[bytes], queued: float) -> _Verdict:
        if time.monotonic() - queued > self._config.timeout / 2:
            return _Verdict(0, failure="is too busy")
        fields = ("kind", "name", "subject", "issuer", "vo", "groups", "scopes")
        question = json.dumps({field: getattr(identity, field) for field in fields}) + "\n"
        try:
            with tempfile.NamedTemporaryFile("w", prefix="kuntur-chain-") as file:
                file.writelines(map(ssl.DER_cert_to_PEM_cert, chain))
                file.flush()
                values = {"%D": identity.name, "%P": file.name, "%%": "%"}
                argv = [re.sub("%[DP%]", lambda code: values[code[0]], word) for word in self._config.argv]
                result = run_script(argv, timeout=self._config.timeout, stdin=question)
        except OSError as error:
            result = Result(-1, "", str(error))
        verdict = self._understood(result)
        self.problem = verdict.failure and f"the identity callout {verdict.failure}: {result.complaint}"
        return verdict

    def _understood(self, result: Result) -> _Verdict:
        until, answer = time.time() + self._config.keep, result.stdout.strip()
        account = answer.partition(":")[0]  # ARC's plugins may add a group
        if result.timed_out:
            failure = f"did not answer within {self._config.timeout} s"
        elif result.status == 1 and (answer or not result.stderr):
            return _Verdict(until, denial=" ".join(answer.split())[:200] or "no reason given")
        elif result.status != 0:  # status 1 with only a complaint is how most programs crash
            failure = f"failed with status {result.status}"
        elif not answer or (ACCOUNT.fullmatch(account) and len(answer.split()) == 1):
            return _Verdict(until, account or None)
        else:
            failure = "gave an answer that is not an account"
        return _Verdict(time.time() + _FAILURE_KEPT, failure=failure)
