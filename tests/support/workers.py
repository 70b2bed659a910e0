"""An instance with workers, asked through HTCondor's tools directly: a call of the command costs ten times as much."""

import shlex

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.condor.adfiles import parse_ads
from kuntur.core.commands import output_of
from support.grid import Grid, eventually

RUNNING, HELD = 2, 5
NO_WEB = "web.enabled = false\n"  # a service less at each start; it goes before any table


def hog(megabytes, then="true"):
    """A job's line that holds that much memory of its own while `then` runs."""
    program = f'import os, sys; held = b"x" * ({megabytes} << 20); os.system(sys.argv[1])'
    return shlex.join(["/usr/bin/python3", "-c", program, then])


class Pool(Grid):
    @property
    def instance(self):
        return Instance.load(Layout(self.state))

    def tool(self, name, *words):
        tools = self.instance.tools
        argv = [*self.command[:-1], "env", "-C", self.folder, tools.runtime.program(name), *words]
        return output_of(argv, timeout=60, env=tools.environment())

    def ads(self, tool, *words):
        return parse_ads(self.tool(tool, *words, "-json"))

    def submit(self, script="true", lines="", count=1):
        return int(self.tool("condor_submit", "-terse", self.job_file(script, lines, count)).split(".")[0])

    def job(self, cluster, state):
        return eventually(lambda: self.ads("condor_q", cluster, "-constraint", f"JobStatus == {state}"))[0]

    def finished(self, cluster):
        return eventually(lambda: self.history(cluster))[0]

    def output(self, job):
        return (self.folder / job["Out"]).read_text()
