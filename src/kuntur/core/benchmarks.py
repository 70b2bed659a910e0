"""The benchmarks that a core's strength is measured in, as people spell them."""

from collections.abc import Callable

from kuntur.core.spelling import unknown

BENCHMARKS = {"hepscore23": "hepscore23", "hs23": "hepscore23", "hepspec": "hepspec", "hs06": "hepspec"}
BENCHMARKS |= {"hepscore": "hepscore23", "hepspec06": "hepspec"}


def benchmark_among(*allowed: str) -> Callable[[object], str]:
    def named(name: object) -> str:
        plain = str(name).lower().replace("-", "").strip()
        if (found := BENCHMARKS.get(plain, plain)) not in allowed:
            raise ValueError(unknown("benchmark", str(name), allowed))
        return found

    return named
