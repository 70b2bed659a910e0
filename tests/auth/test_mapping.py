import json
import os
import pwd
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError
from support.credentials import DAY, chain_in, name, proxy_of
from support.needs import needs_root

from kuntur.auth.bans import Bans
from kuntur.auth.config import IdentityConfig
from kuntur.auth.identity import Identity, NotAllowedError, NoVerdictError
from kuntur.auth.leases import Leases
from kuntur.core.errors import BadInputError

PILOT = "/O=Example/CN=pilot"
LEASE = "%2fo%3dexample%2fcn%3dpilot"


def unmapped(site, credential):
    with pytest.raises(NotAllowedError, match="not mapped"):
        site.admit(credential)


def test_rules_come_first_then_names_then_groups_then_the_issuers_account(site, issuer):
    site.start(
        map=[{"issuer": "iam", "scope": "compute.c*", "vo": "cms", "account": "by-rule"}],
        grid_mapfile=site.write("grid", f'"{issuer.url},analyst" by-name\n"{PILOT}" by-dn'),
        voms_mapfile=site.write("voms", '"/atlas/Role=pilot" by-role\n"/atlas/*" by-vo\n"/cms/*" cms'),
        issuer={"account": "by-issuer"},
    )
    other = site.ca.issue("analyst")
    assert site.account(site.token("analyst", groups=["/cms"])) == "by-rule"
    assert site.account(site.token("analyst", groups=["/cms"], scopes=["compute.read"])) == "by-name"
    assert site.account(site.token(groups=["/atlas"])) == "by-vo"
    assert site.account(site.token("Analyst")) == "by-issuer"
    assert site.account(site.voms.proxy(site.pilot)) == "by-dn"
    assert site.account(site.voms.proxy(other, "/atlas/Role=pilot/Capability=NULL", "/atlas")) == "by-role"
    assert site.account(site.voms.proxy(other, "/atlas", "/atlas/Role=pilot")) == "by-vo"
    unmapped(site, other)


@pytest.mark.parametrize("pattern", [PILOT, "/O=Example/*", "*/CN=pilot"])
def test_a_token_cannot_pass_as_a_dn(site, issuer, pattern):
    site.start(
        map=[{"subject": pattern, "account": "by-rule"}], grid_mapfile=site.write("grid", f'"{pattern}" x')
    )
    assert site.account(site.pilot) == "by-rule"
    for subject in (PILOT, PILOT.lower()):
        unmapped(site, site.token(subject))


@pytest.mark.parametrize(
    ("parts", "written"),
    [
        (["CN=pilot", "emailAddress=pilot@example.org"], '"/O=Example/CN=pilot/Email=pilot@example.org"'),
        (["CN=pilot", "emailAddress=pilot@example.org"], '"/o=example/cn=Pilot/E=pilot@example.org"'),
        (["CN=Análisis"], r'"/O=Example/CN=An\xC3\xA1lisis"'),
        (["CN=Análisis"], '"/O=Example/CN=Ana\u0301lisis"'),
        (["CN=host/ce.example.org"], '"/O=Example/CN=host/ce.example.org"'),
        (["CN=host/ce.example.org"], r'"/O=Example/CN=host\/ce.example.org"'),
        (["OU=A/B, C", "CN=pilot [1]"], '"/O=Example/OU=A/B, C/CN=pilot [1]"'),
        (['CN=the "pilot"'], r'"/O=Example/CN=the \"pilot\""'),
        (["CN=Robot: pilot #2"], '"/O=Example/CN=Robot: pilot #?"'),
        (["CN=pilot factory"], "/O=Example/CN=pilot factory"),
    ],
)
def test_a_dn_as_people_write_it_maps_and_bans(site, parts, written):
    user = site.ca.issue(name("O=Example", *parts))
    grid = site.write("grid", f"\ufeff# accounts\r\n\r\n  {written}\tfirst,second  # why\r\n")
    site.start(map=[], grid_mapfile=grid, ban_files=site.write("banned", ""))
    assert site.account(user) == "first" and site.upkeep() == []
    site.write("banned", f"\ufeff{written}\r")
    with pytest.raises(NotAllowedError, match="is banned: listed in banned"):
        site.admit(user)


def test_a_slash_in_a_value_does_not_make_another_dn(site):
    site.start(map=[], grid_mapfile=site.write("grid", '"/O=Example/CN=robot/CN=pilot" production'))
    assert site.account(site.ca.issue(name("O=Example", "CN=robot", "CN=pilot"))) == "production"
    unmapped(site, site.ca.issue("robot/CN=pilot"))


def test_a_changed_map_file_acts_at_once_and_its_bad_lines_are_reported(site):
    site.start(map=[], grid_mapfile=site.write("grid", f'"{PILOT}" one'))
    assert site.account(site.pilot) == "one"
    stamp = site.authority.stamp()
    site.write("grid", f'"{PILOT} one\n“{PILOT}” one\n"{PILOT}"\n"{PILOT}" ../x\n"{PILOT}" two')
    assert site.account(site.pilot) == "two" and site.authority.stamp() != stamp
    assert [re.search(r"line (\d)", problem)[1] for problem in site.upkeep()] == ["1", "2", "3", "4"]
    (site.folder / "grid").unlink()
    with pytest.raises(NoVerdictError, match="cannot read its map file grid"):
        site.admit(site.pilot)


@pytest.mark.parametrize("pattern", [PILOT, "*PILOT", "/atlas/Role=pilot", "/atlas/role=pilot/*", "/atlas/*"])
def test_a_ban_wins_at_once_until_it_is_lifted(site, pattern):
    proxy = site.voms.proxy(site.pilot, "/atlas", "/atlas/Role=pilot/Capability=NULL")
    identity, stamp, bans = site.admit(proxy).identity, site.authority.stamp(), Bans(site.state / "bans")
    bans.add(pattern, "mining")
    assert site.authority.ban_on(identity) == "mining" and site.authority.stamp() != stamp
    for asking in (site.admitting(proxy), site.authority.client_for(identity)):
        with pytest.raises(NotAllowedError, match="is banned: mining"):
            site.run(asking)
    assert site.account(site.ca.issue("analyst")) == "anyone"
    assert bans.remove(pattern) and not bans.remove(pattern)
    assert site.account(proxy) == "anyone"


def test_tokens_are_banned_by_name_issuer_or_group(site, issuer):
    site.start(ban_files=[site.write("banned", "")])
    site.admit(token := site.token(groups=["/cms/ops"]))
    for pattern in (f"{issuer.url},pilot", f"{issuer.url},*", "/cms/*"):
        site.write("banned", f'"{pattern}"')
        with pytest.raises(NotAllowedError, match="banned"):
            site.admit(token)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ('"/O=X/CN=y"'.encode("utf-16"), "not UTF-8"),
        ("CN=y,O=X", "line 1: .* fits no client"),
    ],
)
def test_a_ban_file_that_cannot_be_read_refuses_everyone_but_ends_no_jobs(site, content, cause):
    site.start(ban_files=[site.write("banned", "")])
    identity = site.admit(site.pilot).identity
    site.write("banned", content) if content else (site.folder / "banned").unlink()
    with pytest.raises(NoVerdictError, match="ban file banned, so it admits nobody"):
        site.admit(site.pilot)
    assert re.search(cause, site.upkeep()[0]) and site.authority.ban_on(identity) is None


def test_a_passing_failure_to_read_a_ban_file_heals(site, monkeypatch):
    def too_many_open_files(*_, **__):
        raise OSError(24, "Too many open files")

    site.start(ban_files=[site.write("banned", "")])
    identity = site.authority.verify_chain(site.pilot.der)
    with monkeypatch.context() as patch, pytest.raises(NoVerdictError):
        patch.setattr("pathlib.Path.read_text", too_many_open_files)
        site.run(site.authority.client_for(identity))
    assert site.upkeep() == [] and site.account(site.pilot) == "anyone"


def test_the_admins_bans_are_kept_whole(tmp_path):
    bans = Bans(tmp_path / "bans")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: bans.add(f"/vo{number % 16}", "a\nreason"), range(32)))
    assert sorted(ban[:2] for ban in bans.listing()) == sorted((f"/vo{n}", "a reason") for n in range(16))
    for pattern in ("pilot", "", "https://iam.example.org/"):
        with pytest.raises(BadInputError, match="fits no client"):
            bans.add(pattern, "")


def test_roots_ban_file_belongs_to_the_service(tmp_path):
    needs_root("to write for another account")
    os.chown(tmp_path, 12345, -1)
    Bans(tmp_path / "bans").add("/vo", "")
    assert [file.stat().st_uid for file in tmp_path.iterdir()] == [12345]


@pytest.fixture
def gridmapdir(site):
    folder = site.folder / "gridmapdir"
    folder.mkdir()
    for account in ("atlas001", "atlas002", "atlas003", "atlasprd001", "cms001"):
        (folder / account).touch()
    site.keys = {"gridmapdir": folder, "map": [{"account": ".atlas"}]}
    site.start(**site.keys)
    return folder


@pytest.mark.parametrize("suffix", ["", ":atlas:atlasusers"])
def test_a_lease_that_lcmaps_made_carries_on(site, gridmapdir, suffix):
    os.link(gridmapdir / "atlasprd001", gridmapdir / f"{LEASE}:atlasprd")
    os.link(gridmapdir / "atlas003", gridmapdir / f"{LEASE}{suffix}")
    assert site.account(site.pilot) == "atlas003"


def test_leases_are_one_each_and_survive_a_restart(site, issuer, gridmapdir):
    users = [site.pilot, site.token("analyst"), site.token("Analyst")]
    accounts = [client.account for client in site.at_once(users * 5)]
    assert accounts == accounts[:3] * 5 and sorted(accounts[:3]) == ["atlas001", "atlas002", "atlas003"]
    assert (gridmapdir / LEASE).samefile(gridmapdir / accounts[0])
    site.start(**site.keys)
    assert [site.account(user) for user in reversed(users)] == accounts[2::-1]
    with pytest.raises(NoVerdictError, match=r"all 3 accounts of the pool \.atlas are leased"):
        site.admit(site.token("s" * 1000))
    assert "pool .atlas" in site.upkeep()[0]


def test_gateways_that_share_a_gridmapdir_never_share_an_account(gridmapdir):
    for number in range(4, 200):
        (gridmapdir / f"atlas{number:03}").touch()

    def lease(number):
        return Leases(gridmapdir, DAY, own=False)._lease(Identity("x509", f"/CN=user{number}", ""), ".atlas")

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lease, range(80)))) == 80


def test_an_idle_lease_ends_unless_it_has_jobs_or_is_anothers_pool(site, gridmapdir, later):
    os.link(gridmapdir / "cms001", gridmapdir / "%2fcn%3dcms")
    busy, idle = site.account(site.pilot), site.account(site.ca.issue("analyst"))
    later(11 * DAY)
    site.upkeep(in_use=[busy])
    assert [(gridmapdir / name).stat().st_nlink for name in (busy, idle, "cms001")] == [2, 1, 2]


def test_a_lease_removed_by_hand_is_noticed_and_a_busy_account_is_not_given_away(site, gridmapdir):
    first = site.account(site.pilot)
    site.upkeep(in_use=[first])
    stamp = site.authority.stamp()
    (gridmapdir / LEASE).unlink()
    assert site.authority.stamp() != stamp
    assert first not in {site.account(site.ca.issue("analyst")), site.account(site.pilot)}


def test_without_a_gridmapdir_pools_come_from_the_systems_accounts(site, monkeypatch):
    entries = [pwd.struct_passwd((name, "x", 5000, 5000, "", "/", "")) for name in ("atlas07", "atlasprd")]
    monkeypatch.setattr(pwd, "getpwall", lambda: entries)
    site.start(map=[{"subject": PILOT, "account": ".atlas"}, {"account": ".cms"}])
    assert site.account(site.pilot) == "atlas07"
    with pytest.raises(NotAllowedError, match=r"pool \.cms has no accounts"):
        site.admit(site.ca.issue("analyst"))


def callout(site, script, *arguments, **keys):
    site.start(callout={"argv": ["/bin/sh", "-c", f"cd '{site.folder}'; {script}", "sh", *arguments], **keys})


@pytest.mark.parametrize(("script", "account"), [("echo argus:group", "argus"), ("true", "anyone")])
def test_the_callout_gives_an_account_or_has_no_opinion(site, script, account):
    callout(site, script)
    assert site.account(site.pilot) == account


@pytest.mark.parametrize(
    ("script", "error", "cause"),
    [
        ("echo suspended; exit 1", NotAllowedError, "denies /O=Example/CN=pilot: suspended"),
        ("exit 1", NotAllowedError, "no reason given"),
        (f"{sys.executable} -c 1/0", NoVerdictError, "failed with status 1"),
        ("echo argus; exit 2", NoVerdictError, "failed with status 2"),
        ("echo argus; sleep 60", NoVerdictError, "did not answer within 1 s"),
        ("echo two words", NoVerdictError, "not an account"),
    ],
)
def test_a_callout_that_denies_or_fails_lets_nobody_in(site, script, error, cause):
    callout(site, script, timeout=1)
    with pytest.raises(error, match=cause):
        site.admit(site.pilot)
    assert bool(site.upkeep()) == (error is NoVerdictError)


def test_clients_do_not_queue_up_behind_a_hung_callout(site):
    callout(site, "echo >>asked; sleep 60", timeout=1)
    refusals = site.at_once([site.ca.issue(f"pilot{number}") for number in range(30)])
    assert {type(refusal) for refusal in refusals} == {NoVerdictError}
    assert len((site.folder / "asked").read_text()) < 30


def test_the_callout_is_asked_once_for_a_while_and_bans_still_win(site, later):
    callout(site, 'cat >>asked; printf %s "$1" >dn; cp "$2" chain', "%D", "%P", keep="1m")
    user = site.ca.issue("$(touch hacked) %P")
    proxy = site.voms.proxy(user)
    site.at_once([proxy, proxy_of(proxy)] * 10)
    site.admit(proxy)
    question = json.loads((site.folder / "asked").read_text())
    assert (question["name"], question["vo"], question["groups"]) == (user.dn, "atlas", ["/atlas"])
    assert (site.folder / "dn").read_text() == user.dn
    assert chain_in((site.folder / "chain").read_text())[-2:] == proxy.der
    later(61)
    site.admit(proxy)
    assert len((site.folder / "asked").read_text().splitlines()) == 2
    Bans(site.state / "bans").add("/atlas", "")
    with pytest.raises(NotAllowedError, match="banned"):
        site.admit(proxy)


def test_the_configuration_survives_a_round_trip_and_names_its_files(tmp_path):
    issuers = {"iam": {"url": "https://iam.example.org/", "audience": "ce", "jwks_file": "keys"}}
    table = {"issuers": issuers, "ban_files": "bans", "callout": {"argv": ["x"], "keep": "1h"}}
    config = IdentityConfig.model_validate(table, context={"folder": tmp_path})
    assert IdentityConfig.model_validate_json(config.model_dump_json()) == config
    assert config.paths() == {"ban_files[0]": tmp_path / "bans", "issuers.iam.jwks_file": tmp_path / "keys"}
    assert IdentityConfig().is_trial and not config.is_trial


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"issuers": {"a": {"url": "http://iam.example.org"}}}, "is not an issuer"),
        ({"issuers": {name: {"url": "https://iam.example.org"} for name in "ab"}}, "two issuers"),
        ({"map": [{"issuer": "iam", "account": "x"}]}, 'no issuer is named "iam"'),
        ({"map": [{"account": "two words"}]}, "neither an account"),
        ({"map": [{"subject": "", "account": "x"}]}, "at least 1"),
        ({"voms_dir": "vomsdir"}, "needs ca_dir"),
    ],
)
def test_a_wrong_configuration_is_refused(table, cause):
    with pytest.raises(ValidationError, match=cause):
        IdentityConfig.model_validate(table)
