"""Builders for the matching tests, and the reference that they compare with: classad2, pair by pair."""

import time

import htcondor2  # noqa: F401  # isort: skip
import classad2

from kuntur.condor.ads import Expr
from kuntur.core.messages import Offer, Size
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import match, offered_slot
from kuntur.frontend.model import Shape, Slot, Snapshot

GB = 1024
HOUR = 3600
ORDINARY = (
    '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk)'
    " && (TARGET.Memory >= RequestMemory)"
    " && ((TARGET.FileSystemDomain == MY.FileSystemDomain) || (TARGET.HasFileTransfer))"
)


def offer(name="campus", cpus=8, memory=16 * GB, disk=100 * GB, gpus=0, hours=24, **attrs):
    return Offer(name, Size(cpus, memory, disk, gpus), hours * HOUR // 2, hours * HOUR, 100, 100, attrs=attrs)


def job(requirements=None, **attributes):
    """As condor_submit makes it."""
    return {
        "RequestCpus": 1,
        "RequestMemory": GB,
        "RequestDisk": Expr("DiskUsage"),
        "DiskUsage": 100,
        "FileSystemDomain": "submit.example.org",
        "Requirements": Expr(f"({requirements}) && {ORDINARY}" if requirements else ORDINARY),
    } | attributes


def live_slot(entry, group="main", **attributes):
    ad = {**offered_slot(entry), **attributes}
    return Slot("pilot", entry.name, group, entry.size, float("inf"), float("inf"), False, ad)


def matched(jobs, offers, *, slots=(), learned=None, now=None, **config):
    snapshot = Snapshot(now or time.time(), offers, [Shape(ad, 1) for ad in jobs], slots, learned or {})
    return match(snapshot, FrontendConfig(**config))


def classad(ad):
    made = classad2.ClassAd()
    for name, value in ad.items():
        made[name] = classad2.ExprTree(value.text) if isinstance(value, Expr) else value
    return made


def reference_truth(text, my, target=None):
    """True, False, "undefined" or "error"."""
    tree, scopes = classad2.ExprTree(text), (classad(my), None if target is None else classad(target))
    try:
        value = tree.eval(*scopes)
    except classad2.ClassAdException:  # it gives up at a depth of 400
        return "error"
    if isinstance(value, classad2.Value):
        return value.name.lower()
    return bool(value) if isinstance(value, bool | int | float) else "error"


def reference_group(config, ad):
    queries = [group.query for group in config.all_groups.values()]
    return next((index for index, query in enumerate(queries) if reference_truth(query, ad) is True), -1)


def reference_rules_hold(config, group, ad, slot):
    rules = config.match, list(config.all_groups.values())[group].match
    return reference_group(config, ad) == group and all(reference_truth(r, ad, slot) is True for r in rules)
