"""<file> elements, as scripts, files and wrappers."""

import os
from pathlib import Path

from kuntur.condor.pilot_keys import Shipments
from kuntur.importers.draft import cause_of
from kuntur.importers.glideinwms.documents import Node
from kuntur.importers.glideinwms.layout import Off, exact_duration
from kuntur.importers.glideinwms.report import Subject, Table


def is_here(path: str) -> bool:
    return os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.R_OK)


def carry_files(owner: Node, subject: Subject) -> Table:
    """What Kuntur could not ship as it stands is commented out."""
    table: Table = {}
    for file in owner.all("files/file"):
        path, kind = file.need("absfname"), file.get("type")
        item: Table = {"file": path}
        if file.flag("executable", False):
            key, item = "scripts", item | _script(file, owner.tag)
        elif file.flag("untar", False):
            options = file.one("untar_options")
            key = "files"
            item["unpack"] = options.get("dir") or (file.get("relfname") or Path(path).name).partition(".")[0]
            item |= {"key": name} if (name := options.get("absdir_outattr")) else {}
        else:
            key = "wrappers" if file.flag("wrapper", False) else "files"
        value = item if len(item) > 1 else path
        if file.get("relfname", Path(path).name) != Path(path).name:
            subject.note(f"{path} keeps its own name on the node, not {file.get('relfname')}", file)
        if file.get("time", "setup") != "setup" or kind.startswith(("config", "source")):
            problem = "Kuntur has no such time or type of file"
        elif file.one("untar_options").get("cond_attr", "TRUE").upper() != "TRUE":
            problem = "Kuntur has no conditional downloads"
        else:
            problem = (
                _problem(key, value) if is_here(path) else "not on this host, and pilots would run without"
            )
        if problem:
            subject.report.add(file.origin, f"commented out: {problem}", "file", path)
        table.setdefault(key, []).append(Off(value) if problem else value)
        file.dismiss()
    return table


def _script(file: Node, owner: str) -> Table:
    script: Table = {}
    usually_after = owner in ("frontend", "group")
    if owner != "entry" and file.flag("after_entry", usually_after) != usually_after:
        script["after_entry"] = not usually_after
    if owner == "frontend" and file.flag("after_group", False):
        script["after_group"] = True
    if (period := file.number("period", 0)) > 0:
        script["period"] = exact_duration(period)
        if (prefix := file.get("prefix", "GLIDEIN_PS_")) != "GLIDEIN_PS_":
            script["prefix"] = "" if prefix == "NOPREFIX" else prefix
    if file.get("type").partition(":")[2] in ("s", "singularity"):
        script["container"] = True
    return script


def _problem(key: str, value: object) -> str:
    try:
        return "; ".join(
            text.partition(": ")[2] for text in Shipments.model_validate({key: [value]}).problems()
        )
    except ValueError as error:
        return cause_of(error)
