"""What `kuntur vo add` plans, and how it edits the file."""

import asyncio
import codecs
import os
import tomllib

import pytest
from support.needs import needs_root

from kuntur.app.config import load_config
from kuntur.auth.authority import Authority
from kuntur.auth.identity import Identity, NotAllowedError
from kuntur.cli.vo_edit import edited
from kuntur.core.errors import BadInputError
from kuntur.gateway.description import Description, Resources
from kuntur.gateway.routes.router import Load, Router
from kuntur.ops.vo.plan import Wish
from kuntur.ops.vo.planning import planned

URL, OTHER = "https://iam.astro.invalid/", "https://iam.bio.invalid/"
QUEUES = '[gateway.queues.main]\nkind = "local"\n[gateway.queues.pool]\nkind = "htcondor"\n'
ROUTES = """
[gateway.routes.cloud] # first
requirements = 'remote_queue =?= "cloud"'
queue = "pool"
[gateway.routes.site]
set.Requirements = { expr = "TARGET.XBatch =!= True" }
"""
ACCOUNTING = """[accounting]
site = "TEST"
benchmark = { type = "hepscore23", per_core = 10 }
outgoing = "out"
publish_from = 2027-01-01
"""
LAYOUTS = {
    "bare": "[gateway]",
    "tables": f"# ours\n{QUEUES}{ROUTES}",
    "dotted": '[gateway]\nidentity.crls = "if-present" # ours\nroutes.all.max_idle = 5\n',
    "inline": "gateway = { identity = { issuers = {} }, routes = { all = {} } }\n",
    "capitals": '[Gateway]\n[Gateway.Identity]\nCRLs = "if-present"\n',
    "rules inline": '[gateway.identity]\nmap = [\n  { account = "anyone" }, # ours\n]\n',
    "rules as tables": '[[gateway.identity.map]]\naccount = "anyone" # ours\n[network]\nhost = "localhost"\n',
    "scattered": '[gateway.routes.a]\n[probes]\n[gateway.identity]\nlease_idle = "1d"\n[gateway.routes.b]\n',
}


@pytest.fixture
def add(tmp_path):
    """The configuration afterwards. Adding the VO again must change nothing."""
    file = tmp_path / "kuntur.toml"

    def run(text, name="astro", **options):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        texts = []
        for _ in range(2):
            plan = planned(Wish(name, **options), load_config(file), file)
            texts.append(edited(file.read_bytes(), plan.edits))
            file.write_bytes(texts[-1])
        assert texts[0] == texts[1]
        run.text, run.plan = texts[0], plan
        return load_config(file)

    return run


def account_of(config, client, tmp_path):
    authority = Authority(config.gateway.identity, tmp_path, audiences=[], trial=None, guest=None)
    return asyncio.run(authority.client_for(client)).account


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_as_people_write_them(add, tmp_path, layout, windows):
    text = LAYOUTS[layout].encode()
    config = add(codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n") if windows else text, issuer=URL, max_jobs=7)
    assert config.gateway.routes["astro"].max_jobs == 7 and config.gateway.identity.is_trial
    assert account_of(config, add.plan.clients[0], tmp_path) == add.plan.accounts[0]
    assert add.text.count(b"#") == text.count(b"#") and add.text.startswith(codecs.BOM_UTF8) == windows
    assert add.text.count(b"\r\n") == (add.text.count(b"\n") if windows and b"\n" in text else 0)


def test_its_route_keeps_the_sites_edits_and_no_other_takes_its_overflow(add):
    gateway = add(QUEUES + ROUTES, issuer=URL, queue="pool", max_jobs=2).gateway

    def placed(vo, load=0, queue=None):
        job = Description("/bin/true", resources=Resources(queue=queue))
        router = Router(gateway.routes, list(gateway.queues))
        return router.place(job, Identity("token", "pilot", URL, vo), "grid", {}, {"astro": Load(load)})

    ours = placed("astro").placement
    assert (ours.route, ours.queue) == ("astro", "pool") and "XBatch" in str(ours.attributes["Requirements"])
    assert placed("astro", load=2).full
    assert placed("bio").placement.route == placed("").placement.route == "site"
    assert placed("astro", queue="cloud").placement.route == "cloud"


def test_its_special_jobs_are_charged_to_it_too(add):
    gateway = add(QUEUES + ROUTES, issuer=URL, queue="pool", project="stars").gateway
    router, job = (
        Router(gateway.routes, list(gateway.queues)),
        Description("/bin/true", resources=Resources("cloud")),
    )
    placed = (
        router.place(job, Identity("token", "pilot", URL, vo), "grid", {}, {}).placement
        for vo in ("astro", "bio")
    )
    assert [(each.route, each.resources.project) for each in placed] == [("cloud", "stars"), ("cloud", None)]


def test_a_second_vo_leaves_the_first_as_it_was(add):
    first = add("[gateway]", issuer=URL, max_jobs=2).gateway
    second = add(add.text, "vo.bio.org", issuer=OTHER, max_jobs=3).gateway
    assert second.routes["astro"] == first.routes["astro"] and second.routes["vo.bio.org"].max_jobs == 3
    assert second.identity.issuers["astro"] == first.identity.issuers["astro"]


def test_no_issuer_gets_the_account_by_claiming_the_vo(add, tmp_path):
    (lsc := tmp_path / "voms.lsc").write_bytes(
        codecs.BOM_UTF8 + b"/O=Example/CN=voms \r\n\r\n/O=Example/CN=CA\r\n"
    )
    config = add(f'[gateway.identity.issuers.any]\nurl = "{OTHER}"', voms=(lsc,), ca_dir=tmp_path)
    assert list(add.plan.files.values()) == ["/O=Example/CN=voms\n/O=Example/CN=CA\n"]
    assert not config.gateway.identity.is_trial
    assert account_of(config, Identity("x509", "/O=Example/CN=pilot", "/O=Example/CN=CA", "astro"), tmp_path)
    with pytest.raises(NotAllowedError):
        account_of(config, Identity("token", "stranger", OTHER, "astro", ("/astro",)), tmp_path)


def test_the_first_accounting_group_locks_nobody_out(add):
    config = add(f"[pool]\n[policy]\n{QUEUES}", issuer=URL, queue="pool", share=0.25)
    groups = config.policy.groups
    assert (groups["astro"].share, groups["others"].members) == (0.25, ("*",))
    assert [*groups["astro"].members] == add.plan.accounts
    assert config.gateway.routes["astro"].set == {"BatchProject": "astro"}


@pytest.mark.parametrize(
    ("before", "after"), [('["bio"]', ("bio", "astro")), ("[]", ()), ('"ASTRO"', ("ASTRO",))]
)
def test_the_catalogs_list(add, before, after):
    assert add(f"[gateway.describe]\nvos = {before}", issuer=URL).gateway.describe.vos == after


def test_accounts_are_the_vos_own(add):
    needs_root("to plan accounts")
    add(f"[gateway]\n{ACCOUNTING}", issuer=URL, pool=2)
    assert add.plan.new_accounts == ["astro001", "astro002"]
    assert tomllib.loads(add.text.decode())["accounting"]["vos"] == {"astro[0-9]*": "astro"}
    with pytest.raises(BadInputError, match="there is an account nobody already"):
        add("[gateway]", "nobody", issuer=URL)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("[gateway]", {}, "--issuer URL, or --voms"),
        ("[gateway]", {"issuer": URL, "name": "../x"}, "not a valid name"),
        ("[gateway]", {"issuer": URL, "queue": "locl"}, "local"),
        ("[gateway]", {"issuer": URL, "account": "-r"}, "cannot name" if os.getuid() == 0 else "only root"),
        ("[gateway.routes.astro]", {"issuer": URL}, "not a route for that VO"),
        (f'[gateway.identity.issuers.x]\nurl = "{URL}"', {"issuer": URL}, "trusted already"),
        (f'[gateway.identity.issuers.x]\nurl = "{URL}"\nvo = "Astro"', {}, 'spelled "Astro"'),
        ("[frontend]", {"issuer": URL}, "no .gateway"),
        ("[frontend]", {}, "no .factory"),
        ('[factory.entries.a]\nkind = "local"', {"entries": ("b",)}, "--entry"),
    ],
)
def test_refusals(add, text, options, words):
    with pytest.raises(BadInputError, match=words):
        add(text, **options)
