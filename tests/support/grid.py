"""An instance, driven as a user drives it: through the installed command."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import psutil

from kuntur.app.layout import Layout
from kuntur.app.lifecycle import stop
from kuntur.app.status import status_of
from kuntur.core.waiting import wait_until
from kuntur.factory.ledger import count_pilots

COMMAND = Path(sys.executable).with_name("kuntur")
CHECKOUT = Path(__file__).parents[2]
PATIENCE = int(os.environ.get("KUNTUR_TEST_PATIENCE", "90"))


def eventually(condition, timeout=PATIENCE):
    """Its first true value."""
    values, cost = [], [0.0]

    def holds():
        time.sleep(
            min(cost[0], 1)
        )  # a dear condition, asked without a pause, takes the cores from what it awaits
        began = time.monotonic()
        values.append(condition())
        cost[0] = time.monotonic() - began
        return values[-1]

    assert wait_until(holds, timeout), f"not within {timeout} s"
    return values[-1]


def local_pool(frontend="", entry="", idle="3s", rest=""):
    defaults = {"kind": '"local"', "cpus": 1, "memory": '"1GB"', "max_pilots": 2}
    keys = "".join(
        f"{key} = {value}\n" for key, value in defaults.items() if f"\n{key} =" not in f"\n{entry}"
    )
    return f'[frontend]\nidle_timeout = "{idle}"\n{frontend}\n[factory.entries.here]\n{keys}{entry}\n{rest}\n'


class Grid:
    def __init__(self, folder, config=None, command=(COMMAND,), env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.state = folder / "state"
        self.command = list(command)
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("KUNTUR_")}
        self.env |= {"KUNTUR_DIR": str(self.state), **(env or {})}
        self._numbers = iter(range(10**6))
        self._started = []
        if config is not None:
            self.configure(config)

    def configure(self, config):
        (self.folder / "kuntur.toml").write_text(config)

    def start(self, *words):
        process = subprocess.Popen(
            [*self.command, *map(str, words)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._started.append(process)
        return process

    def __call__(self, *words, status=0, timeout=PATIENCE):
        """Its output and errors together, having checked the exit status."""
        result = self.attempt(*words, timeout=timeout)
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    def attempt(self, *words, timeout=PATIENCE):
        argv = [*self.command, *map(str, words)]
        return subprocess.run(
            argv, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=timeout
        )

    def json(self, *words):
        result = self.attempt(*words, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def ads(self, tool, *words):
        result = self.attempt("exec", "--", tool, *words, "-json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout or "[]")

    def job_file(self, script="true", lines="", count=1):
        name = f"job{next(self._numbers)}"
        (self.folder / f"{name}.sh").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / f"{name}.sh").chmod(0o755)
        text = f"executable = {name}.sh\narguments = $(Process)\noutput = {name}.$(Process).out\n"
        text += f"{lines}\nqueue {count}\n"
        (self.folder / f"{name}.sub").write_text(text)
        return self.folder / f"{name}.sub"

    def submit(self, script="true", lines="", count=1):
        """The cluster's number."""
        return int(
            self("exec", "--", "condor_submit", "-terse", self.job_file(script, lines, count)).split(".")[0]
        )

    def states(self, cluster):
        return [
            ad["JobStatus"]
            for ad in self.ads("condor_q", cluster, "-attributes", "ClusterId,ProcId,JobStatus")
        ]

    def history(self, cluster):
        return self.ads("condor_history", cluster)

    def _status(self):
        """For conditions. The command would spend twenty times as long on starting as on this."""
        return asdict(status_of(Layout(self.state.resolve()))) if self._is_plain else self.json("status")

    @property
    def _is_plain(self):
        """Whether this process can do for it what the command would."""
        layout = Layout(self.state)
        far = ((layout.recorded("config") or {}).get("frontend") or {}).get("factories")
        return (
            self.command == [COMMAND] and layout.recorded("folder") == str(self.state.resolve()) and not far
        )

    def pilots(self, entry=None):
        """Queued and running."""
        entries = [each for each in self._status()["entries"] if entry in (None, each["name"])]
        return sum(each["queued"] for each in entries), sum(each["running"] for each in entries)

    def ended_pilots(self):
        return self._status()["last_pilots"]

    def pid(self, name):
        status = self._status()
        return next(
            (each["pid"] for each in status["services"] + status["daemons"] if each["name"] == name), None
        )

    @property
    def record(self):
        return json.loads((self.state / "instance.json").read_text())

    def pilot_processes(self):
        mark = f"--factory=http://{self.record['host']}:{self.record['web_port']}"
        return [process for process, words in command_lines() if mark in words]

    def processes(self):
        """The daemons, the services, the pilots, and all their descendants."""
        roots = [
            process for process, words in command_lines() if any(str(self.state) in word for word in words)
        ]
        family = {*roots, *self.pilot_processes()}
        for process in list(family):
            with contextlib.suppress(psutil.NoSuchProcess):
                family.update(process.children(recursive=True))
        return family

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()
        ledger = self.state / "factory/factory.db"
        if self._is_plain and not any(count_pilots(ledger)):
            stop(Layout(self.state.resolve()))
            if not any(count_pilots(ledger)):
                return
        self("down", timeout=150)


def command_lines():
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            yield process, process.cmdline()


class Gate:
    """Jobs wait at it until the test opens it. It lives where the pilots' account can see it."""

    def __init__(self, folder):
        self.file = folder / "gate"
        self._arrivals = folder / "arrivals"
        self._arrivals.touch()
        self._arrivals.chmod(0o666)
        self.wait = f"echo >> '{self._arrivals}'; while [ ! -e '{self.file}' ]; do sleep 0.1; done"

    @property
    def arrivals(self):
        return self._arrivals.stat().st_size

    def open(self):
        self.file.touch()
