"""Which nodes to reserve for multi-core jobs. The service, `kuntur drain` and the simulator all call `plan`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kuntur.core.units import format_duration, plural
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.forecast import Cost, Forecast
from kuntur.policy.drain.model import Decision, Demand, Hold, Node, Plan, Snapshot, Width
from kuntur.policy.drain.terms import Terms

_LOYALTY = 0.8  # a drain is given up only for one that is clearly cheaper
_FUTURES = 12
_KEPT_PER_JOB = 50  # a short queue needs no word with every node of a large pool


def plan(snapshot: Snapshot, config: DrainConfig, now: float) -> Plan:
    draft = _Draft(snapshot, config, now)
    cpus = sum(node.cpus for node in snapshot.nodes)
    running = Counter(width for node in snapshot.nodes for width in node.widths)
    wanted = {
        width: width * (running[width] + sum(each.jobs for each in draft.eager(width)))
        for width in {*running, *(demand.cpus for demand in snapshot.demands)}
    }
    shares = _even_split(config.share * cpus, wanted)
    widths = [
        draft.serve(width, running[width], math.ceil(shares[width] / width - 1e-9))
        for width in sorted(wanted, reverse=True)
    ]
    return Plan(cpus, widths, list(draft.decisions()))


def _even_split(total: float, wanted: Mapping[int, int]) -> dict[int, float]:
    """Equal parts, and what one does not need goes to the others."""
    shares: dict[int, float] = {}
    for key in sorted(wanted, key=wanted.__getitem__):
        shares[key] = min(wanted[key], total / (len(wanted) - len(shares)))
        total -= shares[key]
    return shares


class _Draft:
    def __init__(self, snapshot: Snapshot, config: DrainConfig, now: float) -> None:
        self._snapshot, self._config, self._now = snapshot, config, now
        self._nodes = [node for node in snapshot.nodes if node.obeys]
        self._holds: defaultdict[str, list[Hold]] = defaultdict(list)
        self._chosen: dict[str, Decision] = {}  # for nodes whose free cores are spoken for
        self._ready: dict[str, Hold] = {}
        self._draining: set[str] = set()
        self._runnable: defaultdict[int, list[Demand]] = defaultdict(list)
        for demand in sorted(snapshot.demands, key=lambda each: (snapshot.served.get(each.key, 0), each.key)):
            if any(self._suits(node, demand) for node in self._nodes):
                self._runnable[demand.cpus].append(demand)
        self._costs: defaultdict[tuple[int, int], dict[str, Cost]] = defaultdict(dict)
        self._terms = Terms(snapshot, config, now)
        self._kept = set(self._runnable)

    def eager(self, width: int) -> list[Demand]:
        passed_over = self._snapshot.passed_over
        return [each for each in self._runnable[width] if passed_over.get(each.key, 0) <= self._now]

    def serve(self, width: int, running: int, target: int) -> Width:
        demands, missing, coming = self.eager(width), max(target - running, 0), 0
        others = sum(each.jobs for each in demands)
        ends = self._ends(width) if running and missing and others < running + missing else []
        for number, demand in enumerate(demands):
            others -= demand.jobs
            fair = math.ceil((missing - coming) / (len(demands) - number))
            rooms = min(demand.jobs, max(fair, missing - coming - others))
            held = self._hold(demand, rooms) if rooms else 0
            coming += held + (
                self._drain(demand, rooms - held, demand.jobs - held, ends) if rooms > held else 0
            )
        self._keep(width, target)
        waiting = sum(each.jobs for each in self._snapshot.demands if each.cpus == width)
        if not waiting:
            reason = "none waits"
        elif not self._runnable[width]:
            reason = "no node that can be drained would run them"
        elif not demands:
            reason = "the negotiator left their room unused; see quotas and concurrency limits"
        elif not missing:
            reason = "they have their share"
        else:
            reason = f"{plural(missing, 'job')} short of their share"
            reason += "; further draining would not help" * (coming < missing)
        return Width(width, running, waiting, target, coming, reason)

    def _suits(self, node: Node, demand: Demand) -> bool:
        return (
            node.cpus >= demand.cpus and node.memory >= demand.memory and self._snapshot.suits(node, demand)
        )

    def _hold(self, demand: Demand, rooms: int) -> int:
        size, held = (demand.cpus, demand.memory), 0
        roomy = [node for node in self._nodes if node.free_cpus >= size[0] and node.name not in self._chosen]
        for node in sorted(roomy, key=lambda node: (node.reservation is None, node.free_cpus)):
            if (count := min(node.rooms(*size), rooms - held)) and self._suits(node, demand):
                reason = f"has room for {plural(count, f'{demand.cpus}-core job')} of {demand.user}"
                self._chosen[node.name] = Decision(node.name, "hold", reason, demand=demand.key)
                self._ready[node.name] = Hold(*size, count)
                self._holds[node.name].append(self._ready[node.name])
                for known in self._costs.values():
                    known.pop(node.name, None)
                held += count
        return held

    def _ends(self, width: int) -> list[float]:
        """In how many seconds the jobs of this width are expected to leave their rooms to the next."""
        demands = self._runnable[width]
        nodes = [
            n for n in self._nodes if width in n.widths and any(self._suits(n, each) for each in demands)
        ]
        return sorted(
            self._forecast(width, 1).remaining([j for n in nodes for j in n.jobs if j.cpus == width])
        )

    def _drain(self, demand: Demand, rooms: int, jobs: int, ends: list[float]) -> int:
        """Takes from `ends` those that will serve one of the jobs before a drain could."""
        drains = 0
        for node, cost in self._offers(demand)[:rooms]:
            while ends and ends[0] <= cost.wait and jobs > drains:
                jobs -= 1
                del ends[0]
            if jobs <= drains:
                break
            reason = f"is among the cheapest to free for {demand.cpus}-core jobs of {demand.user}"
            decision = self._chosen.get(node.name, Decision(node.name, "drain", reason, demand=demand.key))
            self._chosen[node.name] = decision._replace(idle=cost.idle, wait=cost.wait)
            held = math.ceil((node.free_cpus - self._less_rooms(node).free_cpus) / demand.cpus)
            self._holds[node.name].append(Hold(demand.cpus, demand.memory, held + 1, draining=True))
            self._draining.add(node.name)
            drains += 1
        return drains

    def _offers(self, demand: Demand) -> list[tuple[Node, Cost]]:
        """The cheapest first. A node with a room that is about to be taken goes on from the cores beside it."""
        forecast, known = self._forecast(demand.cpus, demand.memory), self._costs[demand.cpus, demand.memory]
        nodes = [node for node in self._nodes if self._may_drain(node, demand)]
        if new := [self._less_rooms(node) for node in nodes if node.name not in known]:
            gap = min(
                map(self._snapshot.run_times.mean, self._terms.fillers(demand.cpus)[:1]), default=math.inf
            )
            known |= zip((node.name for node in new), forecast.costs(new, _FUTURES, gap), strict=True)

        def price(offer: tuple[Node, Cost]) -> float:
            under_way = offer[0].reservation and offer[0].reservation.drain
            return forecast.price(offer[1]) * (_LOYALTY if under_way else 1)

        offers = [(node, known[node.name]) for node in nodes if known[node.name].wait <= self._config.longest]
        return sorted(offers, key=price)

    def _may_drain(self, node: Node, demand: Demand) -> bool:
        ready = self._ready.get(node.name)
        if ready and ready.is_barred_by(demand.cpus, demand.memory):
            return False
        return node.name not in self._draining and self._suits(node, demand)

    def _less_rooms(self, node: Node) -> Node:
        if hold := self._ready.get(node.name):
            cpus, memory = hold.cpus * hold.rooms, hold.memory * hold.rooms
            return replace(node, free_cpus=node.free_cpus - cpus, free_memory=node.free_memory - memory)
        return node

    def _keep(self, width: int, target: int) -> None:
        """Up to the target, the room that such a job leaves is for the next."""
        demands = self._runnable[width]
        left = min(target, _KEPT_PER_JOB * sum(each.jobs for each in demands))
        for node in sorted(self._nodes, key=lambda node: node.reservation is None) if left else ():
            if count := min(node.widths.count(width), left):
                memory = min((each.memory for each in demands if self._suits(node, each)), default=0)
                if any(hold.is_barred_by(width, memory) for hold in self._holds.get(node.name, ())):
                    continue
                # Room that is free, and was not held above, is more than they need.
                if memory and (node.name in self._chosen or not node.rooms(width, memory)):
                    self._holds[node.name].append(Hold(width, memory, count))
                    left -= count

    def _forecast(self, cpus: int, memory: int) -> Forecast:
        return Forecast(cpus, memory, self._kept, self._snapshot.run_times, self._now)

    def decisions(self) -> Iterator[Decision]:
        for node in self._snapshot.nodes:
            if holds := self._holds.get(node.name):
                keep = Decision(node.name, "keep", "keeps the cores of its multi-core jobs for the next")
                yield self._terms.settle(node, tuple(holds), self._chosen.get(node.name, keep), self._kept)
            elif node.reservation and self._snapshot.unknown:
                left = format_duration(node.reservation.until - self._now)
                reason = f"may be needed by a schedd that does not answer; free in {left}"
                yield Decision(node.name, "lapse", reason, node.reservation)
            elif node.reservation:
                yield Decision(node.name, "release", "is no longer needed", is_news=True)
