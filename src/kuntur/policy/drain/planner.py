"""Which nodes to reserve for multi-core jobs. The service, `kuntur drain` and the simulator all call `plan`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kuntur.core.units import format_duration, plural
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.forecast import Cost, costs
from kuntur.policy.drain.model import Decision, Demand, Hold, Node, Plan, Reservation, Snapshot, Width
from kuntur.policy.drain.runtimes import Kind

_HASTE = 0.05  # idle core-hours that it is worth to have a core-hour of multi-core work sooner
_LOYALTY = 0.8  # a drain is given up only for one that is clearly cheaper
_SHORT = 0.6  # a kind may backfill if this part of its jobs would end in time
_SLACK = 1.0
_PRICE = 1e9
_MOST_KINDS = 30  # in one node's START
_KEPT_PER_JOB = 50  # a short queue needs no word with every node of a large pool


def plan(snapshot: Snapshot, config: DrainConfig, now: float) -> Plan:
    draft = _Draft(snapshot, config, now)
    cpus = sum(node.cpus for node in snapshot.nodes)
    running = Counter(job.cpus for node in snapshot.nodes for job in node.wide_jobs)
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
        return node.cpus >= demand.cpus and node.memory >= demand.memory and self._snapshot.suits(node, demand)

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
        filler = min((seconds for seconds, _ in self._fillers(demand.cpus)), default=math.inf)
        found = zip(nodes, costs(nodes, size, self._kept, filler, snapshot.run_times, self._now), strict=True)

        def price(offer: tuple[Node, Cost]) -> float:
            node, cost = offer
            under_way = node.reservation and node.reservation.drain
            return (cost.idle + _HASTE * demand.cpus * cost.wait) * (_LOYALTY if under_way else 1)

        offers = sorted((offer for offer in found if offer[1].wait <= self._config.longest), key=price)
        cheapest = [offer for offer in offers[:rooms] if price(offer) <= _PRICE * price(offers[0])]
        for node, cost in cheapest:
            reason = f"is among the cheapest to free for a {demand.cpus}-core job of {demand.user}"
            self._chosen[node.name] = Decision(node.name, "drain", reason, None, False, demand.key, *cost)
            self._holds[node.name].append(Hold(*size, draining=True))
        return len(cheapest)

    def _keep(self, width: int, target: int) -> None:
        """Up to the target, the room that such a job leaves is for the next."""
        demands = self._runnable[width]
        left = min(target, _KEPT_PER_JOB * sum(each.jobs for each in demands))
        for node in sorted(self._nodes, key=lambda node: node.reservation is None) if left else ():
            if count := min(sum(job.cpus == width for job in node.wide_jobs), left):
                memory = min((each.memory for each in demands if self._suits(node, each)), default=0)
                # Room that is free, and was not held above, is more than they need.
                if memory and (node.name in self._chosen or not node.rooms(width, memory)):
                    self._holds[node.name].append(Hold(width, memory, count))
                    left -= count

    def _fillers(self, width: int) -> list[tuple[float, Kind]]:
        times, kinds = self._snapshot.run_times, self._snapshot.waiting_kinds
        return sorted((times.usual(kind, _SHORT), kind) for kind in kinds if kind.cpus < width)

    def decisions(self) -> Iterator[Decision]:
        for node in self._snapshot.nodes:
            if holds := self._holds.get(node.name):
                keep = Decision(node.name, "keep", "keeps the cores of its multi-core jobs for the next")
                yield self._reserved(node, holds, self._chosen.get(node.name, keep))
            elif node.reservation and self._snapshot.unknown:
                left = format_duration(node.reservation.until - self._now)
                reason = f"may be needed by a schedd that does not answer; free in {left}"
                yield Decision(node.name, "lapse", reason, node.reservation)
            elif node.reservation:
                yield Decision(node.name, "release", "is no longer needed", is_news=True)

    def _reserved(self, node: Node, holds: Sequence[Hold], decision: Decision) -> Decision:
        now, old = self._now, node.reservation
        new = Reservation(tuple(holds), int(now + self._config.lease))
        if drain := new.drain:
            ready_at = now + decision.wait * _SLACK
            short = [(kind, int(ready_at - s)) for s, kind in self._fillers(drain.cpus) if now + s <= ready_at]
            new = replace(new, ready_at=int(ready_at), backfill=tuple(short[:_MOST_KINDS]))
        stands = (
            old is not None
            and old.holds == new.holds
            and old.until - now > self._config.lease / 2
            and abs(old.ready_at - new.ready_at) <= max(decision.wait / 10, self._config.interval)
            and {kind for kind, last in old.backfill if last >= now} == {kind for kind, _ in new.backfill}
        )
        return replace(decision, reservation=old if stands else new, is_news=not stands)
