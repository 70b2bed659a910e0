"""The pilot's folder as scripts written for glideinWMS expect to find it."""

from __future__ import annotations

import codecs
import os
import pkgutil
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from kuntur.pilot import condor_vars, gconfig, tarballs
from kuntur.pilot.extras import Extras
from kuntur.pilot.knobs import verbatim
from kuntur.pilot.manifest import File, Manifest, Script

# In the order in which their condor_vars files apply.
_PREFIXES = {"client_group": "GLIDECLIENT_GROUP_", "client": "GLIDECLIENT_", "entry": "ENTRY_", "main": ""}
_SOURCES = ("ADD_CONFIG_LINE", "GET_ID_SELECTORS", "LOGGING_UTILS", "GLIDEIN_PATHS")
_NOT_CONFIG = ("~", ".pl", ".py", ".sh", ".rpmsave", ".rpmnew", ".dpkg-old", ".dpkg-dist", ".cfsaved")


class Workspace:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.config = folder / "glidein_config"
        self.hooks = folder / ".gwms.d"
        self._manifest = manifest
        self._helpers = folder / "add_config_line.source"
        self._wrapper_list = folder / "wrapper_list.lst"
        self._given: dict[str, str] = {}
        names = manifest["parameters"]
        self._homes = {
            "main": folder / "main",
            "entry": folder / f"entry_{names['GLIDEIN_Entry_Name']}",
            "client": folder / "client",
            "client_group": folder / f"client_group_{names['GLIDECLIENT_Group']}",
        }

    def path(self, item: Script | File) -> Path:
        return self._homes[item["owner"]] / item["name"]

    def fetch(self, download: Callable[[str, Path], Path]) -> None:
        for home in self._homes.values():
            home.mkdir()
        items: list[Script | File] = [*self._manifest["scripts"], *self._manifest["files"]]
        for item in items:
            download(item["digest"], self.path(item))

    def arrange(self, facts: Mapping[str, str]) -> None:
        """Once every file has been checked."""
        self._install_helpers()
        self._given = {**self._manifest["parameters"], **facts, **self._places()}
        for script in self._manifest["scripts"]:
            _use_unix_lines(self.path(script))
            self.path(script).chmod(0o700)
        for file in self._manifest["files"]:
            path = self._put_in_place(file)
            if file["key"]:
                self._given[file["key"]] = self._given[_PREFIXES[file["owner"]] + file["key"]] = str(path)
        self.config.touch()
        gconfig.put(self.config, self._given)

    def tell(self, facts: Mapping[str, str]) -> None:
        self._given |= facts
        gconfig.put(self.config, dict(facts))

    def _install_helpers(self) -> None:
        stages = (self.hooks / "exec" / stage for stage in ("prejob", "postjob", "cleanup"))
        for folder in (self.folder / "tmp", self.folder / "condor_config.d", self.hooks / "bin", *stages):
            folder.mkdir(parents=True)
        (self.hooks / "lib/python").mkdir(parents=True)
        python = shlex.quote(sys.executable)
        programs = {
            self._helpers: _resource("helpers.sh"),
            self.folder / "error_gen.sh": _resource("error_gen.sh"),
            self.hooks / "bin/gwms-python": f'#!/bin/sh\nexec {python} "$@"\n'.encode(),
            self.hooks / "lib/python/gconfig.py": b"#!/usr/bin/env gwms-python\n" + _resource("gconfig.py"),
        }
        for path, content in programs.items():
            path.write_bytes(content)
            path.chmod(0o700)
            if not (link := self._homes["main"] / path.name).exists():
                link.symlink_to(path)
        for path in (self._wrapper_list, *map(self._vars_file, self._homes)):
            path.touch()

    def _vars_file(self, owner: str) -> Path:
        return self._homes[owner] / "condor_vars.lst"

    def _places(self) -> dict[str, str]:
        places = {
            **{f"{name}_SOURCE": self._helpers for name in _SOURCES},
            **{f"{prefix}CONDOR_VARS_FILE": self._vars_file(owner) for owner, prefix in _PREFIXES.items()},
            "ERROR_GEN_PATH": self.folder / "error_gen.sh",
            "WRAPPER_LIST": self._wrapper_list,
            "GLIDEIN_WORK_DIR": self._homes["main"],
            "GLIDEIN_ENTRY_WORK_DIR": self._homes["entry"],
            "GLIDECLIENT_WORK_DIR": self._homes["client"],
            "GLIDECLIENT_GROUP_WORK_DIR": self._homes["client_group"],
            "TMP_DIR": self.folder / "tmp",
            "GLIDEIN_LOCAL_TMP_DIR": self.folder / "tmp",
            "GLIDEIN_START_DIR_ORIG": os.path.realpath("/proc/self/cwd"),
            "GLIDEIN_WORKSPACE_ORIG": self.folder,
            "CONDOR_DIR": self.folder / "condor",
            "GLIDEIN_CONDOR_TOKEN": self.folder / "tokens/pilot",
        }
        return {key: str(place) for key, place in places.items()}

    def _put_in_place(self, file: File) -> Path:
        path = self.path(file)
        if file["unpack"]:
            folder = Path(os.path.normpath(path.parent / file["unpack"]))
            tarballs.unpack(path, folder, within=self.folder)
            return folder
        if file["use"] != "data":
            _use_unix_lines(path, is_text=True)
        if file["use"] == "condor_config":
            return path.rename(self.folder / "condor_config.d" / path.name)
        if file["use"] == "wrapper":
            with self._wrapper_list.open("a", encoding="utf-8") as wrappers:
                print(path, file=wrappers)
        return path

    def default_image(self) -> str:
        """The one that a script has chosen, if any."""
        images = gconfig.load(self.config).get("SINGULARITY_IMAGES_DICT", "").split(",")
        return next((each.partition(":")[2] for each in images if each.startswith("default:")), "")

    def variables(self) -> dict[str, str]:
        """For a script's environment, in a container too."""
        given = {key: self._given[key] for key in ("GLIDEIN_Name", "GLIDEIN_UUID")}
        return {**given, "LANG": "C", "glidein_config": str(self.config), "GWMS_DIR": str(self.hooks)}

    def environment(self) -> dict[str, str]:
        paths: dict[str, list[object]] = {
            "PATH": [self.hooks / "bin", os.environ.get("PATH", os.defpath)],
            "PYTHONPATH": [self.hooks / "lib/python", os.environ.get("PYTHONPATH")],
        }
        joined = {name: ":".join(str(part) for part in parts if part) for name, parts in paths.items()}
        return {**os.environ, **joined, **self.variables()}

    def stage(self, name: str) -> str:
        """The shell's words that run what scripts have put in one of the exec folders."""
        call = shlex.join(["gwms_process_scripts", str(self.hooks), name, str(self.config)])
        return f". {shlex.quote(str(self._helpers))}\n{call}\n"

    def has_stage(self, name: str) -> bool:
        return any(self.hooks.glob(f"exec/{name}/*"))

    def harvest(self, extras: Extras) -> Iterator[str]:
        """Takes in all that the scripts have left, and yields notes for the log."""
        config = gconfig.load(self.config)
        condor_vars.apply_changes(self._given, config, extras)
        rows = [row for owner in _PREFIXES for row in gconfig.lines(self._vars_file(owner))]
        yield from condor_vars.apply_rows(rows, {**os.environ, **config}, extras)
        fragments = sorted((self.folder / "condor_config.d").glob("[!.#]*"))
        extras.includes += [
            path for path in fragments if path.is_file() and not path.name.endswith(_NOT_CONFIG)
        ]
        steps = [f". {shlex.quote(path)}\n" for path in gconfig.lines(self._wrapper_list) if path]
        if steps := [self.stage("prejob")] * self.has_stage("prejob") + steps:
            wrapper = self.folder / "condor_job_wrapper.sh"
            wrapper.write_text(f'#!{shell()}\n{"".join(steps)}exec "$@"\n', "utf-8")
            wrapper.chmod(0o700)
            extras.knobs["USER_JOB_WRAPPER"] = verbatim(wrapper)


def shell() -> str:
    """Where fragments come from, sh is bash."""
    return "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


def _resource(name: str) -> bytes:
    return pkgutil.get_data("kuntur.pilot", name) or b""


def _use_unix_lines(path: Path, is_text: bool = False) -> None:
    """A script saved on Windows names an interpreter that does not exist."""
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if is_text or (text.startswith(b"#!") and b"\0" not in text):
        path.write_bytes(text.replace(b"\r\n", b"\n"))
