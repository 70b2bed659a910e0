"""The picture, for Prometheus."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kuntur.tasks.probes.result import Status
from kuntur.web.api import route
from kuntur.web.picture import Picture
from kuntur.web.sources import Sources

Samples = Mapping[Any, float]  # by the labels' values


def _family(
    name: str,
    meaning: str,
    labels: str,
    samples: Samples,
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(f"kuntur_{name}", meaning, labels=labels.split())
    for values, number in samples.items():
        family.add_metric(values, number)
    return family


class _Families(Collector):
    def __init__(self, picture: Picture, services: list[str]) -> None:
        self._picture, self._services = picture, services

    def collect(self) -> Iterator[Metric]:
        picture, status = self._picture, self._picture.status
        running, severities = (
            {each.name for each in status.services},
            [each.severity for each in picture.concerns],
        )
        yield _family(
            "service_up", "Whether the service runs.", "service", {(s,): s in running for s in self._services}
        )
        counts = {(each,): severities.count(each) for each in ("critical", "warning")}
        yield _family("concerns", "Things that need attention.", "severity", counts)
        yield _family("jobs", "Jobs in the pool.", "state", {(k,): n for k, n in (status.jobs or {}).items()})
        cores = {("used",): picture.load.used_cores, ("idle",): picture.load.idle_cores}
        yield _family("cores", "Cores in the pool.", "state", cores)
        yield from self._of_entries()
        at_gateway = (status.gateway and status.gateway.jobs) or {}
        jobs = {(state.lower(),): count for state, count in at_gateway.items()}
        yield _family("gateway_jobs", "The gateway's unfinished jobs.", "state", jobs)
        yield from self._of_probes()

    def _of_entries(self) -> Iterator[Metric]:
        rows = self._picture.entries.values()
        for noun, states in (("pilots", ("wanted", "queued", "running")), ("cores", ("used", "idle"))):
            samples = {
                (row.name, state): getattr(row.load, f"{state}_{noun}") for row in rows for state in states
            }
            yield _family(f"entry_{noun}", f"An entry's {noun}.", "entry state", samples)
        failing = {(row.name,): row.state == "failing" for row in rows}
        yield _family("entry_failing", "Whether its last three pilots have failed.", "entry", failing)
        failures = {(row.name, kind): count for row in rows for kind, count in row.failures.items()}
        yield _family("entry_failures", "Its failed pilots.", "entry kind", failures, CounterMetricFamily)

    def _of_probes(self) -> Iterator[Metric]:
        probes = self._picture.probes
        states = {(each.name, str(state)): each.status == state for each in probes for state in Status}
        yield _family("probe_status", "1 for the status that the probe has.", "probe status", states)
        runs = {each.name: each.last for each in probes if each.last}
        times = {(name,): run.started for name, run in runs.items()}
        yield _family("probe_last_run_timestamp_seconds", "When it last ran.", "probe", times)
        values = {(name, m.label, m.unit): m.value for name, run in runs.items() for m in run.performance}
        yield _family("probe_value", "Its performance data.", "probe label unit", values)


@route("/metrics", "text/plain; version=0.0.4")
def metrics(sources: Sources) -> str:
    """For Prometheus."""
    return generate_latest(_Families(sources.fresh_picture(), sources.instance.services)).decode()
