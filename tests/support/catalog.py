"""A central catalog, sites that speak to it without a gateway, and a slapd set up as a BDII is."""

import contextlib
import subprocess
from pathlib import Path
from urllib.parse import quote

from kuntur.app.catalog_role import own_address, token_for
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.catalog.collector import Line
from kuntur.core.commands import output_of
from support.grid import Grid, eventually
from support.needs import lacking, needs_programs
from support.slurm import find

_SCHEMAS = Path("/etc/ldap/schema")
_ROOTS = """\
dn: o=glue
objectClass: organization
o: glue

dn: GLUE2GroupID=resource,o=glue
objectClass: GLUE2Group
GLUE2GroupID: resource

"""


def ad(name, entries='[ Name = "main"; CPUs = 8; Memory = 16000 ]', host="localhost", **more):
    """With grid_resource as an HTCondor-CE has it. Values are ClassAd source."""
    attributes = {
        "MyType": '"Scheduler"',
        "Name": f'"{name}"',
        "MyAddress": '"<0.0.0.0:0>"',
        "OSG_Resource": f'"{name}-CE"',
        "OSG_ResourceGroup": f'"{name.upper()}"',
        "OSG_BatchSystems": '"SLURM"',
        "OSG_ResourceCatalog": f"{{ {entries} }}",
        "grid_resource": f'strcat("condor ", ifThenElse(size("") > 0, "", "{host}"), " ", "{host}:9619")',
    }
    return "".join(f"{key} = {value}\n" for key, value in (attributes | more).items())


class Central(Grid):
    def up(self):
        self("up")
        self.instance = Instance.load(Layout(self.state))
        self.address = own_address(self.instance)
        return self

    def token(self, name, reader=False):
        return token_for(self.instance, name, reader=reader)

    def line(self, name, token=None):
        token = self.token(name) if token is None else token
        return Line.prepared(self.folder / "lines" / name, self.instance.runtime, self.address, token)

    def link(self, name, folder, reader=False):
        """The section for another host's file."""
        folder.mkdir(exist_ok=True)
        (folder / "catalog.token").write_text(self.token(name, reader))
        return f'[catalog]\ncollector = "{self.address}"\ntoken_file = "catalog.token"\n'

    def sites(self):
        return {site.site: site for site in self.line("onlooker").read()}

    def tell(self, name, *entries, **more):
        """Returns once the catalog shows it."""
        mark = f"told-{next(self._numbers)}"
        self.line(name).tell(ad(name, *entries, **{"OSG_BatchSystems": f'"{mark}"'} | more))
        eventually(lambda: (site := self.sites().get(name)) and (site.fault or site.batch_systems == mark))


def send(line, command, text):
    argv = [line.tools.runtime.program("condor_advertise"), "-pool", line.address, command]
    output_of(argv, timeout=20, env=line.tools.environment(), stdin=text)


@contextlib.contextmanager
def bdii(folder, ldif):
    """Gives a function that searches. slapd checks each entry against the schema as it is added."""
    needs_programs("slapd", "ldapadd", "ldapsearch")
    if not (_SCHEMAS / "GLUE20.schema").exists():
        lacking("needs glue-schema; `make test` installs it for root")
    (folder / "db").mkdir(parents=True)
    (folder / "slapd.conf").write_text(
        "".join(f"include {_SCHEMAS / name}.schema\n" for name in ("core", "GLUE20"))
        + "modulepath /usr/lib/ldap\nmoduleload back_mdb\n"
        + f'database mdb\nsuffix "o=glue"\nrootdn "o=glue"\nrootpw test\ndirectory "{folder}/db"\n'
    )
    url = f"ldapi://{quote(str(folder / 'socket'), safe='')}"

    def ldap(tool, *words, given=""):
        argv = [tool, "-x", "-H", url, "-D", "o=glue", "-w", "test", *words]
        done = subprocess.run(argv, input=given, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with subprocess.Popen([find("slapd"), "-d", "0", "-f", folder / "slapd.conf", "-h", url]) as server:
        try:
            ask = ["ldapwhoami", "-x", "-H", url]
            eventually(lambda: server.poll() or not subprocess.run(ask, capture_output=True).returncode)
            ldap("ldapadd", given=_ROOTS + ldif)
            yield lambda *words: ldap("ldapsearch", "-LLL", "-o", "ldif-wrap=no", "-b", "o=glue", *words)
        finally:
            server.terminate()
