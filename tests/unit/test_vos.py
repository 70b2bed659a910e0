"""What a factory and its VOs can and cannot do to each other. Only the collector and the batch system are stand-ins."""

import hashlib
import json
import os
import random
import time
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest
from joserfc.util import json_b64encode
from support.gateway import script
from support.grid import eventually

from kuntur.auth.idtokens import SigningKey
from kuntur.auth.sealing import SealKey, seal
from kuntur.condor import board
from kuntur.core.accounts import Account
from kuntur.core.errors import KunturError
from kuntur.core.messages import Health, Offer, Pilots, Request, Size
from kuntur.core.payload import Payload
from kuntur.core.service import Alarm
from kuntur.factory import service, site
from kuntur.factory.config import FactoryConfig
from kuntur.factory.fleet import Fleet
from kuntur.factory.premises import FactoryPremises
from kuntur.factory.records import Phase
from kuntur.factory.vault import Vault
from kuntur.factory.wanted import Wanted
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.generators import Generated
from kuntur.frontend.model import Shape, Snapshot
from kuntur.frontend.planner import plan
from kuntur.frontend.requests import request_for

JOB = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1, "Requirements": True}


class Line:
    def __init__(self, *_):
        self.requests, self.offers = {}, {}

    def read(self):
        return self.requests

    def post(self, offers, _):
        self.offers = dict(offers)


class Shop:
    """A factory whose pilots stay as the test leaves them."""

    def __init__(self, folder, entry, vos):
        entries = {name: {"kind": "local", "cpus": 1, **entry} for name in "abcde"}
        config = FactoryConfig.model_validate({"entries": entries, "frontends": vos})
        (folder / "bundle").touch()
        tools = SimpleNamespace(config_file=None)
        premises = FactoryPremises("f", folder, Account.current(), ("", 0), "http://f", tools, "", {})
        self.factory = service.Factory(config, premises, folder / "bundle", Alarm())
        self.ledger = self.factory._ledger
        self.factory.cycle()

    def offer(self, vo):
        return self.factory._desks[vo].link.offers["a"]

    def ask(self, vo, *requests):
        sealed = seal(json.dumps({"pool_token": "t"}), self.offer(vo).public_key)
        standing = [replace(each, sealed=sealed) for each in (Request(vo, "main", "", 0, 0), *requests)]
        self.factory._desks[vo].link.requests = dict(enumerate(standing))
        self.factory.cycle()

    def plan_for(self, vo, jobs):
        config = FrontendConfig(vo=vo)
        decided = plan(Snapshot(time.time(), [self.offer(vo)], [Shape(JOB, jobs)]), config)
        self.ask(vo, *(request_for(each, config) for each in decided.decisions))
        return decided.entries[0].reason

    def end_one(self):
        pilot = self.ledger.live()[0]
        self.ledger.change([(pilot, replace(pilot, phase=Phase.DONE, ended=time.time()))], time.time())
        self.factory.cycle()

    def holders(self):
        return sorted(pilot.vo for pilot in self.ledger.live())


@pytest.fixture
def shop(tmp_path, monkeypatch):
    for kind in "Far", "Near":
        monkeypatch.setattr(service, kind, Line)
    monkeypatch.setattr(Fleet, "listen", lambda _: None)
    monkeypatch.setattr(site.Site, "step", lambda *_: None)
    monkeypatch.setattr(site.Site, "submit", lambda self, _, pilots: self._ledger.add(pilots))
    return lambda entry, **vos: Shop(tmp_path, entry, vos)


@pytest.mark.parametrize(
    ("limit", "words"), [("max_pilots", "take the rest of a"), ("max_queued", "fill the queue")]
)
def test_at_a_full_entry_the_slower_vo_gets_its_turn_and_is_told_why_it_waits(shop, limit, words):
    shop = shop({"max_pilots": 100, limit: 2}, quick={}, slow={})
    shop.plan_for("quick", 50)
    assert f"other VOs' pilots {words}" in shop.plan_for("slow", 50)
    for _ in range(2):
        shop.end_one()
        shop.plan_for("quick", 50)
        shop.plan_for("slow", 50)
        assert shop.holders() == ["quick", "slow"]
    shop.plan_for("slow", 1)
    shop.end_one()
    shop.plan_for("quick", 50)
    assert len(shop.holders()) == 2, "no place is kept for a VO that has enough"


def test_a_vo_is_told_which_of_its_own_limits_holds(shop):
    shop = shop(
        {"max_pilots": 9}, each={"max_pilots_per_entry": 2}, all={"max_pilots": 1}, none={"max_pilots": 0}
    )
    assert "the factory allows this VO 2 pilots at a" in shop.plan_for("each", 5)
    assert "the factory allows this VO 1 pilot in all" in shop.plan_for("all", 5)
    assert not shop.offer("none").crowded, "waiting will not help"


def test_tests_do_not_get_a_vo_round_its_limits(shop, monkeypatch):
    shop, clock = shop({"max_pilots": 9}, few={"max_pilots": 1}, none={"max_pilots": 0}), time.time()
    for number, vo in enumerate(("few", "none")):
        tests = [Request(vo, "main", "aabcde"[n % 6], 1, 1, test=f"{number}{n:015x}") for n in range(60)]
        for second in range(10):
            monkeypatch.setattr(time, "time", lambda at=clock + 2 * second: at)
            shop.ask(vo, *tests)
    assert [(pilot.vo, pilot.entry) for pilot in shop.ledger.live()] == [("few", name) for name in "abc"]
    assert "allows this VO no pilots" in shop.offer("none").tests[0].steps[-1]


def test_a_flood_of_groups_holds_up_no_other_vo(shop, tmp_path):
    shop = shop({"max_pilots": 9}, loud={}, quiet={})
    shop.ask("loud", *(Request("loud", f"g{n}", name, 0, 0) for n in range(1000) for name in "abcde"))
    shop.plan_for("quiet", 1)
    assert shop.holders() == ["quiet"]
    assert len(list((tmp_path / "credentials/@loud").iterdir())) <= 1000


def test_the_credentials_of_a_vo_that_is_no_longer_served_go(shop, tmp_path):
    (tmp_path / "credentials/@gone/a@main").mkdir(parents=True)
    shop({}, kept={})
    assert sorted(folder.name for folder in (tmp_path / "credentials").iterdir()) == ["@", "@kept"]


def test_a_vo_cannot_fill_the_disk_with_uploads(tmp_path):
    wanted = Wanted(tmp_path, tmp_path / "marks")

    def takes(vo, number):
        digest = hashlib.sha256(f"{vo}{number}".encode()).hexdigest()
        wanted.lacking(vo, [Request(vo, "main", "a", 1, 1, payload=Payload((digest,)))])
        if is_wanted := (tmp_path / "marks" / digest).exists():
            (tmp_path / digest).touch()
            os.truncate(tmp_path / digest, 1024**3)
        return is_wanted

    assert (sum(takes("greedy", number) for number in range(12)), takes("other", 0)) == (10, True)


def test_the_vault_keeps_a_revocation_and_a_former_groups_identity(tmp_path):
    key = SealKey(tmp_path / "seal.key")
    vault, issuer = Vault(tmp_path / "vo", Account.current(), key), SigningKey(tmp_path / "seal.key", "pool")

    def is_taken(identity, **facts):
        sealed = seal(json.dumps({"pool_token": (token := issuer.token(identity))}), key.public)
        vault.take(Request("vo", "main", "a", 0, 0, sealed=sealed, **facts))
        return vault.pool_token("a", "main", 101) == token

    assert is_taken("guest", revoked=100) and is_taken("guest")
    assert not vault.pool_token("a", "main", 99), "a standby has no word of the revocation"
    assert (is_taken("guest", former=True), is_taken("trusted", former=True)) == (True, False)


@pytest.mark.parametrize("odd", [{"enc": {}}, {"crit": 5}, {"epk": {"kty": "OKP", "crv": "X", "x": "AA"}}])
def test_a_malformed_seal_is_refused(tmp_path, odd):
    header = json_b64encode({"alg": "ECDH-ES", "enc": "A256GCM"} | odd).decode()
    with pytest.raises(KunturError, match="not sealed"):
        SealKey(tmp_path / "key").open(f"{header}..{'A' * 16}.AAAA.{'A' * 22}")


def test_a_request_with_a_number_that_no_sum_can_hold_is_not_sound():
    assert not Request("vo", "main", "a", 1, 1, payload=Payload(seconds=10**400)).is_sound


def test_whatever_offer_is_sound_can_be_planned_on():
    dice, planned = random.Random(1), 0
    odd = [0, 0, 1, 2**40 - 1, 2**40 - 1, -1, 10**400]

    def bent(message):
        numbers = [each.name for each in fields(message) if type(getattr(message, each.name)) in (int, float)]
        return replace(message, **{name: dice.choice(odd) for name in numbers if dice.random() < 0.2})

    for _ in range(400):
        health, pilots = bent(Health(5, startup=5, timed_at=5)), bent(Pilots("main", 2, 2, oldest_queued=5))
        attrs = dice.choice([{}] * 5 + [{"a b": 1}, {"A": "\0"}, {"A": 10**30}, {"Cpus": "x"}, {"GPUs_": ""}])
        offer = bent(Offer("a", bent(Size(4, 9, 9)), 60, 90, 9, 9, 0, attrs, "", health, (pilots,)))
        if offer.is_sound:
            planned += len(plan(Snapshot(100, [offer], [Shape(JOB, 50)]), FrontendConfig()).entries)
    assert 50 < planned < 350


def test_offers_outlast_a_restart_of_the_collector_until_they_lapse(monkeypatch):
    ads, clock = [], time.monotonic()
    collector = SimpleNamespace(query=lambda *_: ads, advertise=lambda new, _: ads.extend(new))
    monkeypatch.setattr(board.htcondor2, "Collector", lambda _: collector)
    offers, sound = board.Board(Offer), Offer("a", Size(1, 1, 1), 1, 1, 1, 1)
    offers.post({"a": sound, "odd": replace(sound, size=Size(0, 1, 1))}, 60)
    for ad in ads:
        ad["LastHeardFrom"] = int(time.time())
    for seconds, standing in (0, {"a": sound}), (30, {"a": sound}), (70, {}):
        monkeypatch.setattr(time, "monotonic", lambda at=clock + seconds: at)
        assert offers.read() == standing
        ads.clear()


def test_a_queued_pilot_of_a_group_that_is_gone_is_cancelled():
    offer, config = Offer("a", Size(1, 1, 1), 1, 1, 9, 9, pilots=(Pilots("gone", 1),)), FrontendConfig()
    (decision,) = plan(Snapshot(0, [offer], []), config).decisions
    assert request_for(decision, config).keep_queued == 0


def test_groups_that_fail_at_one_moment_are_one_failure(shop):
    shop = shop({"max_pilots": 99}, vo={})
    shop.ask("vo", *(Request("vo", f"g{n}", "a", 1, 1, problem="its token expired") for n in range(13)))
    assert shop.offer("vo").health.failures == 1


def test_a_failing_entry_is_probed_by_each_group_in_turn():
    config = FrontendConfig.model_validate({"groups": {"bad": {"query": "Bad =?= true"}, "good": {}}})
    shapes, probers = [Shape(JOB | {"Bad": True}, 5), Shape(JOB, 50)], []
    for failures in 3, 4:
        offer = Offer("a", Size(1, 9, 9), 60, 90, 9, 9, health=Health(failures=failures))
        probers += [each.group for each in plan(Snapshot(0, [offer], shapes), config).decisions]
    assert sorted(probers) == ["bad", "good"]


def test_a_generated_credential_that_lapsed_unused_is_made_anew_and_is_no_failure(tmp_path, monkeypatch):
    (tmp_path / "key").write_text("any")
    key, later = SigningKey(tmp_path / "key", "issuer"), time.time() + 100
    (tmp_path / "token").write_text(first := key.token("pilot", lifetime=50))
    generated = Generated([script(tmp_path / "make", f"cat {tmp_path}/token")], {}, lambda: None)
    assert eventually(generated.current) == first
    monkeypatch.setattr(time, "time", lambda: later)
    (tmp_path / "token").write_text(second := key.token("pilot", lifetime=50))
    assert eventually(generated.current) == second
