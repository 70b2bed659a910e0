"""The built-in probe that sends a job through a gateway's ARC interface, as a client does."""

import contextlib
import secrets
import ssl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from kuntur.core.errors import KunturError
from kuntur.core.units import format_duration
from kuntur.tasks.probes.result import Measure, Result, Status

_ENDED = ("FINISHED", "FAILED", "KILLED", "WIPED")
_CLEANING = 10  # the time kept back for cancelling a job that does not end


def client_context(ca_dir: Path | None, proxy: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.post_handshake_auth = True
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which many grid CAs fail
    if ca_dir:
        context.load_verify_locations(capath=ca_dir)
    if proxy:
        context.load_cert_chain(proxy, password="")
    return context


def check_gateway(
    url: str,
    ca_dir: Path | None,
    token: str,
    proxy: Path | None,
    queue: str | None,
    timeout: int,
) -> Result:
    context = client_context(ca_dir, proxy)
    patience = patience_within(timeout)
    headers = {"Accept": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    base = f"{url.rstrip('/')}/rest/1.0"
    with httpx.Client(
        base_url=base, verify=context, headers=headers, timeout=min(patience, 30), trust_env=False
    ) as client:
        try:
            return _round_trip(client, queue, patience)
        except (httpx.HTTPError, KunturError) as error:
            return Result(Status.CRITICAL, f"{url}: {error}")
        except (ValueError, LookupError, TypeError):
            return Result(Status.CRITICAL, f"{url} does not answer as ARC's REST interface does")


def _round_trip(client: httpx.Client, queue: str | None, patience: float) -> Result:
    word, started = secrets.token_hex(8), time.monotonic()
    description = (
        f'&(executable="/bin/echo")(arguments="{word}")(stdout="out")(jobname="kuntur-probe")(walltime="5")'
    )
    description += f'(queue="{queue}")' if queue else ""
    job = _act(client, "new", content=description, headers={"Content-Type": "application/rsl"})["id"]
    mine, state = {"job": {"id": job}}, ""
    try:
        for _ in paced(patience):
            # ARC's own CE does not know a new job at once.
            if (state := _act(client, "status", also="404", json=mine).get("state", "")) in _ENDED:
                break
        else:
            return still(job, state, started)
        if state != "FINISHED":
            errors = _act(client, "info", json=mine)["info_document"]["ComputingActivity"].get("Error", "")
            return Result(Status.CRITICAL, f"the test job {job} is {state}: {errors}")
        output = _checked(client.get(f"/jobs/{quote(job, safe='')}/session/out")).text
        return came_back("arc", job, output.strip() == word, started)
    finally:
        with contextlib.suppress(httpx.HTTPError, KunturError):
            _act(client, "clean" if state in _ENDED else "kill", json=mine)


def patience_within(timeout: int) -> float:
    return timeout - min(_CLEANING, timeout / 3)


def paced(patience: float) -> Iterator[None]:
    started = time.monotonic()
    while (waited := time.monotonic() - started) < patience:
        yield
        time.sleep(min(0.2 + waited / 10, 10, patience - waited))


def still(job: str, state: str, started: float) -> Result:
    waited = format_duration(time.monotonic() - started)
    return Result(Status.CRITICAL, f"the test job {job} is still {state} after {waited}")


def came_back(door: str, job: str, is_right: bool, started: float) -> Result:
    if not is_right:
        return Result(Status.CRITICAL, f"the test job {job} gave the wrong output")
    seconds = round(time.monotonic() - started, 2)
    summary = f"a test job came back through the {door} door in {seconds:.1f} s"
    return Result(Status.OK, summary, "", (Measure(f"{door} time", seconds, "s"),))


def _act(client: httpx.Client, action: str, also: str = "", **body: Any) -> Any:
    answer = _checked(client.post("/jobs", params={"action": action}, **body)).json()["job"]
    answer = answer[0] if isinstance(answer, list) else answer
    if not (code := str(answer["status-code"])).startswith("2") and code != also:
        raise KunturError(f"the test job was refused: {answer.get('reason')}")
    return answer


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        raise KunturError(f"it answered {response.status_code}: {response.text[:300]}")
    return response
