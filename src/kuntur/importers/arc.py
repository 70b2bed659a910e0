"""arc.conf, of ARC 6 and 7, as a gateway."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kuntur.core.errors import BadInputError
from kuntur.gateway.config import Callout
from kuntur.importers.arc_conf import ArcConf, Option
from kuntur.importers.arc_facts import carry_site_facts
from kuntur.importers.arc_groups import Groups
from kuntur.importers.arc_mapping import Mapping
from kuntur.importers.arc_queues import carry_queues, shell_words
from kuntur.importers.draft import Draft, Origin, cause_of, lines_of

_STAGING = "arex/data-staging"
# Block, option, and Kuntur's key for each of the option's words; "" is a word that has none.
_PLAIN = [
    ("arex", "defaultttl", ["keep_sessions", "keep_records"]),
    ("arex/cache/cleaner", "cachelifetime", ["staging.cache_lifetime"]),
    (_STAGING, "maxtransfertries", ["staging.tries"]),
    (_STAGING, "maxdelivery", ["staging.transfers"]),
    (_STAGING, "speedcontrol", ["", "", "", "staging.stall_timeout"]),
]


def import_arc(paths: Sequence[Path]) -> Draft:
    conf, draft = ArcConf(paths), Draft("arc")
    groups = Groups(conf, draft)
    _network(conf, draft)
    Mapping(conf, groups, draft).carry()
    carry_queues(conf, groups, draft)
    _folders(conf, draft)
    _runtimes(conf, draft)
    for block, key, targets in _PLAIN:
        if option := conf.one(key, block):
            for word, target in zip(option.words(), targets, strict=False):
                if target:
                    draft.put(option.origin, "gateway", *target.split("."), value=word)
                elif word != "0":
                    draft.note(option.origin, f"of {key}, only the last number is carried over")
    carry_site_facts(conf, draft)
    for option in conf.all("arex", "statecallout"):
        _callout(option, draft)
    for option in conf.all("arex/ws/jobs", "allownew"):
        if option.value.lower() != "yes":
            draft.note(option.origin, "the gateway will take new jobs, unless you run `kuntur gateway drain`")
    conf.note_the_rest(draft)
    return draft


def _network(conf: ArcConf, draft: Draft) -> None:
    def setting(key: str, default: str) -> str:
        option = conf.one(key, "arex/ws", "arex", "common")
        return option.value if option else f"/etc/grid-security/{default}"

    draft.table("gateway", "identity").update(
        ca_dir=setting("x509_cert_dir", "certificates"), voms_dir=setting("x509_voms_dir", "vomsdir")
    )
    host, url = conf.one("hostname", "common"), conf.one("wsurl", "arex/ws")
    address = re.fullmatch(r"https://([\w.-]+)(?::(\d+))?(/.*)?", url.value) if url else None
    if url and (not address or (address[3] or "").rstrip("/") != "/arex"):
        draft.note(url.origin, "the gateway's address is always https://HOST:PORT/arex")
    if not (named := url if address else host):
        draft.note(conf.start, "no hostname is set; add [network] to serve other hosts")
        return
    network = {
        "host": address[1] if address else named.value,
        "gateway_port": int((address and address[2]) or 443),
        "certificate": setting("x509_host_cert", "hostcert.pem"),
        "key": setting("x509_host_key", "hostkey.pem"),
    }
    draft.put(named.origin, "network", value=network)


def _folders(conf: ArcConf, draft: Draft) -> None:
    for block, key, path in (
        ("arex", "sessiondir", ["session_dir"]),
        ("arex/cache", "cachedir", ["staging", "cache_dir"]),
    ):
        options = conf.all(block, key)
        usable = [each for each in options if re.fullmatch(r"/[^\s%]*(?:\s+[/.]\S*)?", each.value)][:1]
        for option in options:
            if option in usable:
                # Beside ARC's, since each of them clears out what it does not know.
                draft.put(option.origin, "gateway", *path, value=f"{option.words()[0].rstrip('/')}-kuntur")
                draft.note(
                    option.origin,
                    "Kuntur gets a folder of its own beside this one; its nodes must see it"
                    if key == "sessiondir"
                    else "Kuntur gets a cache of its own beside this one; set staging.cache_size",
                )
            else:
                draft.note(
                    option.origin, f"this {key} is not carried over: Kuntur has one, with a fixed path"
                )
    if "arex/cache" not in conf.blocks:
        draft.table("gateway", "staging")["cache"] = False


def _callout(option: Option, draft: Draft) -> None:
    state, settings, command, *_ = [*option.value.split(None, 2), "", ""]
    callout: dict[str, Any] = {"state": state, "command": command}
    for key, equals, value in (part.partition("=") for part in settings.split(",")):
        callout[key if equals else "timeout"] = value if equals else key
    if callout.get("timeout", "0") == "0":
        callout.pop("timeout", None)
        draft.note(option.origin, "this callout had no timeout, and now has the default one")
    try:
        Callout.model_validate(callout)
    except ValueError as error:
        draft.note(option.origin, f"this callout is not carried over, so it stops no job: {cause_of(error)}")
        return
    draft.table("gateway").setdefault("callouts", []).append(callout)
    draft.note(option.origin, "this callout now runs as the gateway's account, not as root")


def _runtimes(conf: ArcConf, draft: Draft) -> None:
    control = conf.one("controldir", "arex")
    origin = control.origin if control else conf.origins.get("arex") or conf.start
    state = Path(control.value if control else "/var/spool/arc/jobstatus", "rte")
    folders = [option.value for option in conf.all("arex", "runtimedir")]
    if not os.access(state, os.R_OK | os.X_OK):
        draft.note(origin, f"{state} cannot be read, so no runtime environment is enabled; see rte.enabled")
    enabled, default = _files_under(state / "enabled"), _files_under(state / "default")
    rte: dict[str, Any] = {"folders": folders, "enabled": list(enabled), "default": list(default)}
    for name, link in (default | enabled).items():
        if not any(os.path.exists(Path(folder, name)) for folder in folders) and name not in (
            "ENV/PROXY",
            "ENV/GLITE",
        ):
            draft.note(
                Origin(link, 0), f"{name} is in no runtimedir; copy its script into one of rte.folders"
            )
    for name, file in _files_under(state / "params").items():
        try:
            lines = lines_of(file)
        except BadInputError as error:
            draft.note(origin, f"not carried over: {error}")
            continue
        words = [word for place, line in lines if line[:1] != "#" for word in shell_words(place, line, draft)]
        rte.setdefault("params", {})[name] = dict(word.partition("=")[::2] for word in words)
    if "ENV/PROXY" in default | enabled and not any(
        os.path.exists(Path(each, "ENV/PROXY")) for each in folders
    ):
        # ARC's own script copies the CA folder unless it is told not to, and Kuntur's only if it is told to.
        rte.setdefault("params", {}).setdefault("ENV/PROXY", {}).setdefault("COPY_CACERT_DIR", "Yes")
    draft.table("gateway", "rte")["enabled"] = rte.pop("enabled")
    for key, value in rte.items():
        if value:
            draft.put(origin, "gateway", "rte", key, value=value)


def _files_under(folder: Path) -> dict[str, Path]:
    found = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return {str(file.relative_to(folder)): file for file in sorted(found)}
