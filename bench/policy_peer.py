"""glideinWMS's frontend and factory as a policy for the simulator.

Every decision is made by its own functions. This file hands them the model's state in the form that they
expect, in the order of its frontend's and factory's loops, and passes their submissions and removals on.
"""

import logging
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

from bench.matching_peer import load_peer
from kuntur.simulate.grid import Cluster, Grid
from kuntur.simulate.pilots import Pilot
from kuntur.simulate.scenario import Scenario

LOOP = 60  # of the frontend and of the factory, which run half a loop apart as they do on average
OLD = 600
GROUP = "main"
CLIENT = "frontend:class"

# The defaults in creation/lib/cvWParams.py and factory_defaults.xml.
DEFAULTS: dict[str, Any] = {
    "ramp_up_attenuation": 3.0,
    "max_running": 10_000,
    "fraction_running": 1.15,
    "max_idle": 100,
    "reserve_idle": 5,
    "max_vms_idle": 100,
    "curb_vms_idle": 5,
    "p_glidein_min_memory": 2500,
    "ignore_down_entries": False,
    "removal_type": "NO",
    "removal_wait": 0,
    "removal_requests_tracking": False,
    "removal_margin": 0,
    "request_removal_wtype": None,
    "max_removes": 5,
    **{
        f"{scope}total_{limit}": value
        for scope in ("", "fe_", "global_")
        for limit, value in [
            ("max_glideins", 100_000),
            ("curb_glideins", 90_000),
            ("max_vms_idle", 1000),
            ("curb_vms_idle", 200),
        ]
    },
}
DEFAULT_IDLE_TIMEOUTS = (1200, 400)

# What its documentation offers against slow ramps and surplus pilots.
TUNED = DEFAULTS | {
    "ramp_up_attenuation": 1.0,
    "ignore_down_entries": True,
    "removal_type": "IDLE",
    "removal_requests_tracking": True,
    "max_removes": 100,
}

# Imported by the peer for its credentials, which play no part here.
_CRYPTOGRAPHY = ["jwt", "M2Crypto", *(f"M2Crypto.{x}" for x in ("BIO", "Err", "EVP", "RSA", "Rand", "X509"))]
_QUIET = logging.Logger("glideinwms", logging.CRITICAL)
# The model's own verdict on who can run where, so that the peer's match expression is as good as can be.
_MATCH = compile('job["Shape"] in glidein["attrs"]["Shapes"]', "match_expr", "eval")


class Peer:
    def __init__(
        self, checkout: Path, scenario: Scenario, settings: dict[str, Any], idle_timeouts: tuple[float, float]
    ) -> None:
        self.idle_timeouts = idle_timeouts
        sys.dont_write_bytecode = True
        for name in _CRYPTOGRAPHY:
            sys.modules.setdefault(name, MagicMock())
        self.lib = load_peer(checkout, "frontend.glideinFrontendLib")
        self.factory = load_peer(checkout, "factory.glideFactoryLib")
        self.monitor = load_peer(checkout, "lib.condorMonitor")
        self.lib.logSupport.log = _QUIET
        element = load_peer(checkout, "frontend.glideinFrontendElement").glideinFrontendElement
        self.frontend = element.__new__(element)
        vars(self.frontend).update(settings, history_obj=defaultdict(dict))
        self.factory_config = self.factory.FactoryConfig()
        self.factory_config.max_removes = settings["max_removes"]
        self.keys = [("factory", site.offer.name, "identity") for site in scenario.sites]
        self.requests: list[tuple[int, int, tuple[str, int]]] = []

    def act(self, grid: Grid) -> float:
        if grid.clock.now % LOOP == 0:
            self.requests = self._frontend_loop(grid)
        else:
            for index, request in enumerate(self.requests):
                self._factory_loop(grid, index, *request)
        return 0  # it counts its loops

    def _frontend_loop(self, grid: Grid) -> list[tuple[int, int, tuple[str, int]]]:
        pool, now, frontend = grid.pool, grid.clock.now, self.frontend
        entries = {
            key: {
                "attrs": {
                    "GLIDEIN_CPUS": cluster.site.offer.size.cpus,
                    "GLIDEIN_In_Downtime": cluster.site.outage(now) == "downtime",
                    "Shapes": {shape for shape, fits in enumerate(pool.fits) if fits[index]},
                }
            }
            for index, (key, cluster) in enumerate(zip(self.keys, grid.clusters, strict=True))
        }
        ads = {shape: {"Shape": shape, "RequestCpus": pool.need[shape][0]} for shape in pool.waiting}
        idle = {(job, 0): ads[shape] for shape, jobs in pool.waiting.items() for job in jobs}
        old = {job: ad for job, ad in idle.items() if now - pool.queued_at[job[0]] >= OLD}
        (count, _, _, need), (*_, old_need) = (
            self.lib.countMatch(
                _MATCH, {"schedd": self._stored(jobs)}, entries, {}, frontend.ignore_down_entries, ["Shape"]
            )
            for jobs in (idle, old)
        )
        slots = [self._count_slots(cluster) for cluster in grid.clusters]
        totals = [sum(status[kind] for status in slots) for kind in ("Total", "Idle")] * 3
        requests = []
        for key, status in zip(self.keys, slots, strict=True):
            min_idle = max_run = 0
            if not entries[key]["attrs"]["GLIDEIN_In_Downtime"]:
                short = [max(pilots[key] - status["Idle"], 0) for pilots in (need, old_need)]
                min_idle = frontend.compute_glidein_min_idle(status, *totals, *short, {})
                max_run = frontend.compute_glidein_max_run(
                    {"Idle": need[key]}, status["Busy"], status["Idle"]
                )
            requests.append(
                (min_idle, max_run, frontend.decide_removal_type({"Idle": count[key]}, status, key))
            )
        return requests

    def _count_slots(self, cluster: Cluster) -> dict[str, int]:
        pilots = cluster.lines[GROUP].joined
        slots = {"collector": self._stored({pilot.record.id: _partitionable_slot(pilot) for pilot in pilots})}
        idle = self.lib.getIdleCondorStatus(slots, self.frontend.p_glidein_min_memory)
        return {
            "Total": sum(1 + len(pilot.jobs) for pilot in pilots),
            "Idle": self.lib.countCondorStatus(idle),
            "Busy": sum(bool(pilot.jobs) for pilot in pilots),
        }

    def _factory_loop(
        self, grid: Grid, index: int, min_idle: int, max_run: int, removal: tuple[str, int]
    ) -> None:
        cluster, factory = grid.clusters[index], self.factory
        line, offer = cluster.lines[GROUP], cluster.site.offer
        if not min_idle and (removal[0] == "NO" or not (line.queued or line.starting or line.joined)):
            return
        pilots = [*line.queued, *line.starting, *line.joined]
        queue = self._stored(
            {(i, 0): _QUEUED if pilot.state == "queued" else _RUNNING for i, pilot in enumerate(pilots)}
        )
        vars(queue).update(
            dict.fromkeys(f"{x}_name" for x in ("schedd", "factory", "glidein", "entry", "client"))
        )
        limits = {f"PerFrontendMax{what}": "" for what in ("Glideins", "Idle", "Held")} | {
            f"{scope}Max{what}": most
            for scope in ("PerEntry", "DefaultPerFrontend")
            for what, most in [("Glideins", offer.max_pilots), ("Idle", offer.max_queued), ("Held", 50)]
        }
        clients = SimpleNamespace(get_all_frontend_sec_classes=lambda: [CLIENT])
        totals = factory.GlideinTotals(offer.name, clients, SimpleNamespace(data=limits), queue, _QUIET)

        def submit(_entry: str, _client: str, count: int, *_: Any, **__: Any) -> None:
            grid.submit(index, GROUP, count)

        def remove(job: str, _schedd: str) -> None:
            grid.end(pilots[int(job.partition(".")[0])], "cancelled")

        with (
            patch.object(factory, "submitGlideins", submit),
            patch.object(factory.condorManager, "condorRemoveOne", remove),
        ):
            factory.keepIdleGlideins(
                queue,
                CLIENT,
                min_idle,
                max_run,
                0,
                (*removal, min_idle),
                SimpleNamespace(id="credential"),
                totals,
                CLIENT,
                None,
                {},
                _QUIET,
                self.factory_config,
            )

    def _stored(self, ads: dict[Any, Any]) -> Any:
        query = self.monitor.StoredQuery()
        query.stored_data = ads
        return query


_PILOT = {"GlideinCredentialIdentifier": "credential", "GlideinFrontendName": CLIENT}
_QUEUED = _PILOT | {"JobStatus": 1, "GridJobStatus": "IDLE"}
_RUNNING = _PILOT | {"JobStatus": 2, "GridJobStatus": "RUNNING"}


def _partitionable_slot(pilot: Pilot) -> dict[str, Any]:
    cpus, memory, _, gpus = pilot.free
    return {
        "State": "Unclaimed",
        "Activity": "Idle",
        "PartitionableSlot": True,
        "TotalSlots": 1 + len(pilot.jobs),
        "Cpus": cpus,
        "Memory": memory,
        "Gpus": gpus,
        "TotalGpus": pilot.offer.size.gpus,
    }
