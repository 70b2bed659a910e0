"""Reading the pool into a snapshot."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError
from kuntur.policy.drain.ledger import Ledger
from kuntur.policy.drain.model import Demand, Snapshot
from kuntur.policy.drain.nodes import PERMANENT, Contact, query_nodes, to_nodes
from kuntur.policy.drain.queues import Queue
from kuntur.policy.drain.runtimes import RunTimes
from kuntur.policy.drain.suitability import Suitability, emptied, names_in

Answer = TypeVar("Answer")

_ROUNDS = 6  # of following references from one attribute to the next
_MOST_DEMANDS = 1000
_SLOT = {"name", "totalslotcpus", "totalslotmemory", "totalslotdisk"}


class Survey:
    def __init__(self, tools: Tools, ledger: Ledger) -> None:
        self._tools, self._ledger = tools, ledger
        self._times = RunTimes(ledger.run_times)
        self._of_nodes, self._of_jobs = {"requirements"}, set[str]()
        self.contacts: dict[str, Contact] = {}
        self.troubles: dict[str, str] = {}  # by schedd

    def take(self, now: float) -> Snapshot:
        """Raises KunturError if the collector fails."""
        # Nodes first: a job that starts meanwhile is then missed, rather than given a second room.
        nodes, self.contacts = to_nodes(query_nodes(self._tools), self._ledger.unreachable, now)
        names = {
            str(ad.get("Name")) for ad in self._tools.ads("condor_status", "-schedd", attributes=["Name"])
        }
        queues = [Queue(self._tools, name) for name in sorted(names)]
        self.troubles = {} if queues else {"any": "the collector lists no schedd"}
        kinds = self._ask(queues, Queue.kinds, self.troubles)
        demands, suits = self._demands([q for q in kinds if any(kind.cpus > 1 for kind in kinds[q])])
        self._learn(queues)
        waiting = sorted(set().union(*kinds.values()))
        memory = (self._ledger.passed_over, self._ledger.served)
        return Snapshot(nodes, demands, waiting, self._times, suits, sorted(self.troubles), *memory)

    def _ask(
        self, queues: Iterable[Queue], ask: Callable[[Queue], Answer], troubles: dict[str, str]
    ) -> dict[Queue, Answer]:
        with ThreadPoolExecutor(32) as pool:
            calls = {queue: pool.submit(ask, queue) for queue in queues if queue.name not in self.troubles}
        answers = {}
        for queue, call in calls.items():
            try:
                answers[queue] = call.result()
            except KunturError as error:
                troubles[queue.name] = str(error)
        return answers

    def _demands(self, queues: list[Queue]) -> tuple[list[Demand], Suitability]:
        """Each side is asked for the attributes that either side's expressions name."""
        if not queues:
            return [], Suitability({}, {})
        for _ in range(_ROUNDS):
            answers = self._ask(queues, lambda queue: queue.demands(self._of_jobs), self.troubles)
            found = [each for answer in answers.values() for each in answer]
            found = sorted(found, key=lambda each: -each[0].jobs)[:_MOST_DEMANDS]
            jobs = {demand.key: ad for demand, ad in found}
            asked = self._of_nodes | names_in(jobs.values(), "target")
            ads = self._tools.ads("condor_status", constraint=PERMANENT, attributes=sorted(asked | _SLOT))
            nodes = {str(ad.get("Name") or ad.get("name")): emptied(ad, asked) for ad in ads}
            of_nodes = {"requirements"} | names_in(nodes.values(), "my")
            of_jobs = names_in(nodes.values(), "target")
            is_whole = of_nodes <= asked and of_jobs <= self._of_jobs
            self._of_nodes, self._of_jobs = of_nodes, of_jobs
            if is_whole:
                break
        return [demand for demand, _ in found], Suitability(nodes, jobs)

    def _learn(self, queues: list[Queue]) -> None:
        """A schedd that keeps no history leaves its jobs to be judged by their limits."""
        last = self._ledger.last_ended
        for queue, (newest, runs) in self._ask(queues, lambda q: q.ended(last.get(q.name, "")), {}).items():
            last[queue.name] = newest
            for kind, seconds in runs:
                self._times.add(kind, seconds)
        self._ledger.run_times = [(kind, list(times)) for kind, times in self._times.records.items()]
