"""Which nodes to reserve for multi-core jobs. The service, `kuntur drain` and the simulator all call `plan`."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from kuntur.core.units import format_duration, plural
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.backfill import backfill
from kuntur.policy.drain.forecast import Cost, Forecast
from kuntur.policy.drain.model import Decision, Demand, Hold, Node, Plan, Reservation, Snapshot, Width
from kuntur.policy.drain.runtimes import Kind

_LOYALTY = 0.8  # a drain is given up only for one that is clearly cheaper
_PRICE = 1e9
_GAP = 1
_REACH = 2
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
        self._runnable: defaultdict[int, list[Demand]] = defaultdict(list)
        for demand in sorted(snapshot.demands, key=lambda each: (snapshot.served.get(each.key, 0), each.key)):
            if any(self._suits(node, demand) for node in self._nodes):
                self._runnable[demand.cpus].append(demand)
        self._kept = set(self._runnable)

    def eager(self, width: int) -> list[Demand]:
        passed_over = self._snapshot.passed_over
        return [each for each in self._runnable[width] if passed_over.get(each.key, 0) <= self._now]

    def serve(self, width: int, running: int, target: int) -> Width:
        demands, missing, coming = self.eager(width), max(target - running, 0), 0
        for number, demand in enumerate(demands):
            others = sum(each.jobs for each in demands[number + 1 :])
            fair = math.ceil((missing - coming) / (len(demands) - number))
            rooms = min(demand.jobs, max(fair, missing - coming - others))
            held = self._hold(demand, rooms) if rooms else 0
            coming += held + (self._drain(demand, rooms - held) if rooms > held else 0)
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
            reason += "; no other node is worth draining yet" * (coming < missing)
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
                self._holds[node.name].append(Hold(*size, count))
                held += count
        return held

    def _drain(self, demand: Demand, rooms: int) -> int:
        size, snapshot = (demand.cpus, demand.memory), self._snapshot
        nodes = [node for node in self._nodes if node.name not in self._chosen and self._suits(node, demand)]
        forecast = self._forecast(*size)
        gap = min(
            (snapshot.run_times.mean(kind) for kind in self._fillers(demand.cpus)[:1]), default=math.inf
        )
        found = zip(nodes, forecast.costs(nodes, _FUTURES, gap * _GAP), strict=True)

        def price(offer: tuple[Node, Cost]) -> float:
            node, cost = offer
            under_way = node.reservation and node.reservation.drain
            return forecast.price(cost) * (_LOYALTY if under_way else 1)

        offers = sorted((offer for offer in found if offer[1].wait <= self._config.longest), key=price)
        cheapest = [offer for offer in offers[:rooms] if price(offer) <= _PRICE * price(offers[0])]
        for node, cost in cheapest:
            reason = f"is among the cheapest to free for {demand.cpus}-core jobs of {demand.user}"
            self._chosen[node.name] = Decision(node.name, "drain", reason, None, False, demand.key, *cost)
            self._holds[node.name].append(Hold(*size, draining=True))
        return len(cheapest)

    def _keep(self, width: int, target: int) -> None:
        """Up to the target, the room that such a job leaves is for the next."""
        demands = self._runnable[width]
        left = min(target, _KEPT_PER_JOB * sum(each.jobs for each in demands))
        for node in sorted(self._nodes, key=lambda node: node.reservation is None) if left else ():
            if count := min(node.widths.count(width), left):
                memory = min((each.memory for each in demands if self._suits(node, each)), default=0)
                # Room that is free, and was not held above, is more than they need.
                if memory and (node.name in self._chosen or not node.rooms(width, memory)):
                    self._holds[node.name].append(Hold(width, memory, count))
                    left -= count

    def _forecast(self, cpus: int, memory: int) -> Forecast:
        return Forecast(cpus, memory, self._kept, self._snapshot.run_times, self._now)

    @cached_property
    def _shortest_first(self) -> list[Kind]:
        return sorted(self._snapshot.waiting_kinds, key=self._snapshot.run_times.mean)

    def _fillers(self, width: int) -> list[Kind]:
        return [kind for kind in self._shortest_first if kind.cpus < width]

    def _may_fit(self, kind: Kind, wait: float) -> bool:
        times = self._snapshot.run_times
        return times.mean(kind) <= _REACH * wait if times.knows(kind) else 0 < kind.limit <= wait

    def decisions(self) -> Iterator[Decision]:
        for node in self._snapshot.nodes:
            if holds := self._holds.get(node.name):
                keep = Decision(node.name, "keep", "keeps the cores of its multi-core jobs for the next")
                yield self._reserved(node, tuple(holds), self._chosen.get(node.name, keep))
            elif node.reservation and self._snapshot.unknown:
                left = format_duration(node.reservation.until - self._now)
                reason = f"may be needed by a schedd that does not answer; free in {left}"
                yield Decision(node.name, "lapse", reason, node.reservation)
            elif node.reservation:
                yield Decision(node.name, "release", "is no longer needed", is_news=True)

    def _reserved(self, node: Node, holds: tuple[Hold, ...], decision: Decision) -> Decision:
        old, drain = node.reservation, next((hold for hold in holds if hold.draining), None)
        kinds = self._fillers(drain.cpus) if drain else []
        basis = zlib.crc32(repr(kinds[:3]).encode(), node.checksum) if drain else 0
        if (
            old
            and (old.holds, old.basis) == (holds, basis)
            and old.until - self._now > self._config.lease / 2
        ):
            return decision._replace(reservation=old)
        kinds = [kind for kind in kinds if self._may_fit(kind, decision.wait)]
        short = backfill(node, self._forecast(drain.cpus, drain.memory), kinds) if drain else ()
        new = Reservation(holds, int(self._now + self._config.lease), short, basis)
        return decision._replace(reservation=new, is_news=True)
