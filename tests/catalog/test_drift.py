from dataclasses import replace

import pytest

from kuntur.app.catalog_entries import aims
from kuntur.app.config import Config
from kuntur.catalog.config import Approved
from kuntur.catalog.drift import Aim, door_of, drifts
from kuntur.catalog.model import Listing, Resource
from kuntur.catalog.proposal import changed_keys, new_keys

HOUR = 3600
NODES = Resource("grid", "grid", 64, 256_000, 0, 48 * HOUR, ("astro",), 6400, 4000)
SITE = Listing("north", doors=("condor ce ce:9619", "arc https://ce:443/arex"), resources=(NODES,))
BY_HAND = Aim("e", door_of("htcondor-ce", "CE"), "grid", 8, 16_000, 0, 24 * HOUR, ("Astro",))
RECORD = Approved(site="north", resource="grid", cpus=64, memory=256_000, walltime=48 * HOUR, vos=["astro"])
APPROVED = replace(BY_HAND, approved=RECORD)


def found(aim, *sites):
    return {each.what for each in drifts([aim], sites)}


def with_(*resources):
    return replace(SITE, resources=resources)


@pytest.mark.parametrize(
    ("site", "by_hand", "approved"),
    [
        (SITE, "", ""),
        (with_(replace(NODES, cpus=4, memory=8000)), "cpus memory", "cpus memory"),
        (with_(replace(NODES, cpus=128)), "", "cpus"),
        (with_(replace(NODES, walltime=HOUR)), "walltime", "walltime"),
        (with_(replace(NODES, walltime=0)), "", "walltime"),
        (with_(replace(NODES, cpus=0, memory=0)), "", ""),
        (with_(replace(NODES, vos=("bio",))), "vos", "vos"),
        (with_(replace(NODES, vos=())), "", "vos"),
        (with_(replace(NODES, queue="long")), "queue", "queue"),
        (with_(replace(NODES, queue="long", name="long")), "queue", "gone"),
        (with_(replace(NODES, name="grid-64c"), replace(NODES, name="grid-2c", cpus=2)), "", ""),
        (with_(Resource("p", "", 16, 16_000, walltime=24 * HOUR, is_pilot=True)), "cpus", "gone"),
        (with_(replace(NODES, closed=True)), "queue", "queue"),
        (with_(), "gone", "gone"),
        (replace(SITE, absent=True), "absent", "absent"),
        (replace(SITE, doors=("condor ce ce:9620",)), "address", "address"),
        (replace(SITE, doors=("arc https://ce/arex",)), "address", "address"),
        (replace(SITE, doors=("condor new new:9619",)), "gone", "address"),
        (replace(SITE, doors=("condor ce ce:port",)), "gone", "address"),
        (replace(SITE, site="south"), "", "gone"),
        (Listing("north", fault="garbled"), "gone", "gone"),
    ],
)
def test_what_counts_as_drift(site, by_hand, approved):
    assert (found(BY_HAND, site), found(APPROVED, site)) == (set(by_hand.split()), set(approved.split()))


def test_a_site_that_claims_anothers_address_hides_nothing():
    shrunk, claimant = with_(replace(NODES, cpus=4)), replace(SITE, site="south")
    assert found(APPROVED, shrunk, claimant) == {"cpus"}
    assert found(BY_HAND, shrunk, claimant) == {"address"}
    assert found(BY_HAND, replace(shrunk, site="ce"), claimant) == {"cpus"}


def test_imported_entries_are_compared_by_their_own_words():
    entry = {"kind": "htcondor-ce", "gatekeeper": "ce ce:9619"}
    entries = {
        "a": entry | {"submit": {"+remote_queue": '"long"'}, "attrs": {"GLIDEIN_Supported_VOs": "CMS, OSG"}},
        "b": {"kind": "arc", "gatekeeper": "ce"},
        "test-c": entry,
        "d": {"kind": "local"},
    }
    factory = {"entries": entries, "frontends": {"bio": {"entries": ["b"]}}}
    config = Config.model_validate({"factory": factory, "catalog": {"ignore": "test-*"}})
    assert [(each.entry, each.what) for each in drifts(aims(config), [SITE])] == [
        ("a", "queue"),
        ("b", "vos"),
    ]
    assert aims(config)[0].vos == ("CMS", "OSG")


def test_a_pilot_gets_its_cores_share_of_a_node_whatever_the_queues_limit():
    keys = new_keys(SITE, replace(NODES, cpus=8), "arc", None, True)
    assert [keys[key] for key in ("cpus", "memory", "walltime", "max_pilots")] == [8, "30208MB", "24h", 800]


def test_approving_again_keeps_the_sizes_that_still_fit():
    assert changed_keys(APPROVED, SITE, replace(NODES, cpus=16)) == {}
    smaller = replace(NODES, cpus=4, walltime=HOUR, queue="short")
    assert changed_keys(APPROVED, SITE, smaller) == {
        "queue": "short",
        "cpus": 4,
        "memory": "15104MB",
        "walltime": "1h",
    }
