import pytest
from click.testing import CliRunner

from kuntur.app.config import load_config
from kuntur.auth.identity import Identity
from kuntur.auth.mapfiles import read_bans
from kuntur.auth.rules import Rule
from kuntur.cli.importing import importing
from kuntur.core.errors import BadInputError
from kuntur.gateway.description import Description, Resources
from kuntur.gateway.routes.router import Router
from kuntur.importers.arc import import_arc

IAM = "https://iam.example.org/"
BASE = "[lrms]\nlrms = slurm\n[queue:grid]\n"


def person(name, *fqans):
    return Identity(
        "x509", f"/O=Example/CN={name}", "/O=Example/CN=CA", fqans[0].split("/")[1] if fqans else "", fqans
    )


class Imported:
    def __init__(self, folder, text):
        (folder / "arc.conf").write_text(text)
        done = CliRunner().invoke(
            importing, ["arc", str(folder / "arc.conf"), "--bans", str(folder / "bans")]
        )
        assert done.exit_code == 0, done.exception
        (folder / "kuntur.toml").write_text(done.stdout)
        self.config = load_config(folder / "kuntur.toml")
        self.gateway, self.notes = self.config.gateway, done.stderr

    def account(self, client):
        identity = self.gateway.identity
        if any(read_bans(file).patterns.first(client.name, *client.groups) for file in identity.ban_files):
            return None
        return next(
            (rule.account for rule in identity.map if Rule(rule, identity.issuers).fits(client)), None
        )


def test_a_whole_site(tmp_path):
    for name, text in {
        "pool/pool": "atlas001\natlas002\n",
        "rte/APPS/X": "",
        "control/rte/params/ENV/PROXY": 'COPY_CACERT_DIR="Yes"\n',
        "control/rte/enabled/APPS/X": "",
        "control/rte/default/ENV/PROXY": "",
        "arc.conf.d/50-more.conf": "[arex/data-staging]\nmaxtransfertries = 3\nmaxdelivery = lots\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    text = f"""[common]
hostname = ce.example.org
[authtokens]
[authgroup: banned]
subject = /O=Example/CN=stranger one
[authgroup:production]
voms = atlas * production *
[authgroup:atlas]
-authgroup = production
voms = atlas * * *
[authgroup:pilots]
authtokens = * {IAM} ce.example.org compute.create *
[authgroup:everyone]
all = yes
[authgroup:welcome]
authgroup = pilots
voms = atlas * * *
voms = cms /cms * *
[mapping]
map_to_user = production atlasprd
map_to_pool = atlas {tmp_path}/pool
map_to_user = everyone grid:grid
[lrms]
lrms = slurm short
defaultmemory = 2000
boinc_db_pass = hunter2
[arex]
controldir = {tmp_path}/control
runtimedir = {tmp_path}/rte
defaultttl = 3600 7200
maxjobs = 500 -1 -1 -1 -1
statecallout = FINISHED timeout=10,onfailure=pass /bin/echo %I
[arex/ws]
wsurl = https://ce.example.org:8443/arex
[arex/ws/jobs]
denyaccess = banned
allowaccess = welcome
[queue:long]
allowaccess = production
allowaccess = pilots
[queue:short]
slurm_requirements = --qos=low
"""
    site = Imported(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))
    pilot = Identity("token", "pilot", IAM, scopes=("compute.create",))
    production, analyst = person("pilot", "/atlas/Role=production"), person("analyst", "/atlas")
    accounts = {
        production: "atlasprd",
        analyst: ".atlas",
        person("analyst", "/cms"): "grid",
        pilot: "grid",
        person("analyst", "/lhcb"): None,
        person("stranger one", "/atlas"): None,
        Identity("token", "stranger", IAM, "atlas", ("/atlas",)): None,
    }
    assert {client: site.account(client) for client in accounts} == accounts

    gateway = site.gateway
    router = Router(gateway.routes, list(gateway.queues))

    def queue(client, name):
        found = router.place(Description("run", resources=Resources(name)), client, "grid", {}, {}).placement
        return found and found.queue

    assert [queue(client, "long") for client in (production, pilot, analyst)] == ["long", "long", None]
    assert queue(analyst, None) == "short"
    short = gateway.queues["short"]
    assert (short.partition, short.default_memory, short.sbatch_args) == ("short", 2000, ("--qos=low",))
    assert (gateway.keep_sessions, gateway.keep_records, gateway.max_jobs) == (3600, 7200, 500)
    assert (gateway.rte.enabled, gateway.rte.default) == (("APPS/X",), ("ENV/PROXY",))
    assert gateway.rte.params == {"ENV/PROXY": {"COPY_CACERT_DIR": "Yes"}}
    assert [(c.command, c.timeout, c.onfailure) for c in gateway.callouts] == [
        (("/bin/echo", "%I"), 10, "pass")
    ]
    assert (site.config.network.gateway_port, gateway.staging.tries, gateway.doors) == (8443, 3, ("arc",))
    assert gateway.identity.issuers["iam-example-org"].audience == ("ce.example.org",)
    assert "arc.conf:26: boinc_db_pass is not carried over" in site.notes and "hunter2" not in site.notes
    assert "50-more.conf:3: not carried over as gateway.staging.transfers" in site.notes


@pytest.mark.parametrize(
    ("group", "access"),
    [
        ("-plugin = 10 /bin/check %D\nall = yes", ""),
        ("-voms = atlas * * *\nall = yes", ""),
        ("-file = /absent\nall = yes", ""),
        ("-!voms = cms * * *\nall = yes", ""),
        ("!voms = atlas * * *", ""),
        ("subject = /O=Example/CN=*", ""),
        ("all = yes\n[authgroup:bad]\nplugin = 10 /bin/check", "denyaccess = bad\nallowaccess = g"),
        ("all = yes\n[authgroup:good]\nplugin = 10 /bin/check", "allowaccess = good"),
        ("all = yes", "allowaccess = mistyped"),
    ],
)
def test_what_kuntur_cannot_say_admits_nobody_more(tmp_path, group, access):
    site = Imported(
        tmp_path, f"[authgroup:g]\n{group}\n[mapping]\nmap_to_user = g grid\n[arex/ws/jobs]\n{access}\n{BASE}"
    )
    assert site.account(person("stranger", "/atlas")) is None
    assert "nobody can submit" in site.notes and not site.gateway.identity.is_trial


def test_a_last_denial_of_everyone_bans_nobody(tmp_path):
    groups = (
        "[authgroup:a]\nvoms = atlas * * *\n[authgroup:all]\nall = yes\n[mapping]\nmap_to_user = all grid\n"
    )
    site = Imported(tmp_path, f"{groups}[arex/ws/jobs]\nallowaccess = a\ndenyaccess = all\n{BASE}")
    assert [site.account(person("analyst", fqan)) for fqan in ("/atlas", "/cms")] == ["grid", None]


def test_a_map_file_stays_in_use_only_if_all_in_it_may_submit(tmp_path):
    (tmp_path / "map").write_text('"/O=Example/CN=analyst" analyst\n')
    text = f"[authgroup:g]\n{{}}\n[mapping]\nmap_with_file = g {tmp_path}/map\n{BASE}"
    assert Imported(tmp_path, text.format("all = yes")).gateway.identity.grid_mapfile == tmp_path / "map"
    site = Imported(tmp_path, text.format("voms = atlas * * *"))
    assert site.gateway.identity.grid_mapfile is None
    assert [site.account(person("analyst", fqan)) for fqan in ("/atlas", "/cms")] == ["analyst", None]


def test_a_mapping_plugin_becomes_the_callout_only_if_it_was_for_everyone(tmp_path):
    text = f"[authgroup:g]\n{{}}\n[mapping]\nmap_with_plugin = g 30 /bin/map %D\n{BASE}"
    callout = Imported(tmp_path, text.format("all = yes")).gateway.identity.callout
    assert (callout.argv, callout.timeout) == (("/bin/map", "%D"), 30)
    assert Imported(tmp_path, text.format("voms = atlas * * *")).gateway.identity.callout is None


def test_arc_5s_authplugin_and_htcondors_requirements(tmp_path):
    text = """[common]\nlrms="condor"\n[grid-manager]\nauthplugin="ACCEPTED 60 /bin/check %I"
        [queue/grid]\ncondor_requirements="Memory > 100" """
    gateway = Imported(tmp_path, text).gateway
    assert (gateway.callouts[0].state, gateway.queues["grid"].kind) == ("ACCEPTED", "htcondor")
    assert gateway.routes["grid"].set == {"Requirements": {"expr": "Memory > 100"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[common]\nwhat is this\n", "arc.conf:2: expected"),
        (b"", "no arc.conf"),
        ("[a]".encode("utf-16"), "UTF-8"),
    ],
)
def test_unreadable_input(tmp_path, content, cause):
    (tmp_path / "arc.conf").write_bytes(content)
    with pytest.raises(BadInputError, match=cause):
        import_arc([tmp_path / "arc.conf"])
