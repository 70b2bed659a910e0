"""Test pilots, as `kuntur entry test` sends them."""

from collections.abc import Iterator, Sequence
from functools import partial

from kuntur.app.entry_test import run_test
from kuntur.app.instance import Instance
from kuntur.ops.doctor.findings import Finding, broken, ok, run_all

_AT_ONCE = 3  # a factory takes no more from one VO


def send_pilots(instance: Instance, entries: Sequence[str], timeout: int) -> dict[str, list[Finding]]:
    def send(name: str) -> Iterator[Finding]:
        steps: list[str] = []
        passed, _ = run_test(instance, name, None, {}, timeout, lambda _, text: steps.append(text))
        fix = f"`kuntur entry test {name}` shows each step, and the pilot's log."
        yield ok(steps[-1]) if passed else broken("; ".join(steps[-2:]), fix)

    found: dict[str, list[Finding]] = {}
    for start in range(0, len(entries), _AT_ONCE):
        some = entries[start : start + _AT_ONCE]
        found |= run_all({f"pilot {name}": partial(send, name) for name in some}, timeout + 60)
    return found
