"""Both stores, each shared by two hosts."""

import contextlib
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from kazoo.exceptions import NoAuthError
from support.grid import eventually
from support.zookeeper import ZooKeeper

from kuntur.core.errors import BadInputError, KunturError
from kuntur.policy.schedds.config import ZooKeeperConfig
from kuntur.policy.schedds.desk import Desk
from kuntur.policy.schedds.known import Known
from kuntur.policy.schedds.store import FileStore
from kuntur.policy.schedds.survey import Survey
from kuntur.policy.schedds.zookeeper import ZooKeeperStore

IDLE = Survey({"a@x": 0, "b@x": 0, "c@x": 0})


class Host:
    """Its survey is given; the system tests take real ones."""

    def __init__(self, folder, make_store, survey):
        folder.mkdir(exist_ok=True)
        self.folder, self.known = folder, Known(folder)
        self.store = make_store(self.known)
        self.surveyor = SimpleNamespace(survey=lambda: survey, trouble="")
        self.desk = Desk(self.known, self.store, self.surveyor, 30)

    def follow(self):
        with contextlib.suppress(KunturError):
            while self.desk.follow():
                pass
        return self

    def line(self, user):
        file = self.follow().folder / "users" / user
        return file.read_text().strip() if file.exists() else None


@pytest.fixture(scope="module")
def zookeeper(module_folder):
    with ZooKeeper(module_folder / "zookeeper") as server:
        yield server


@pytest.fixture
def hosts(request, tmp_path):
    root, stores = f"/{tmp_path.name}/htcondor", []

    def in_zookeeper(name, survey=IDLE, timeout=20, **options):
        address = request.getfixturevalue("zookeeper").address
        config = ZooKeeperConfig(servers=address, root=root, **options)
        host = Host(
            tmp_path / name, lambda known: ZooKeeperStore(config, known, timeout, lambda: None), survey
        )
        stores.append(host.store)
        return host.follow()

    def in_file(name, survey=IDLE):
        return Host(tmp_path / name, lambda known: FileStore(tmp_path / "store", known, 20), survey).follow()

    yield SimpleNamespace(zookeeper=in_zookeeper, file=in_file, root=root, path=tmp_path / "store")
    for store in stores:
        store.disconnect()


@pytest.fixture(params=["file", "zookeeper"])
def host(request, hosts):
    return getattr(hosts, request.param)


def test_hosts_that_race_for_a_new_user_give_the_same_answer(host):
    rivals = [host("one", Survey({"a@x": 0})), host("two", Survey({"b@x": 0}))]
    with ThreadPoolExecutor(2) as threads:
        for user in (f"user{n}" for n in range(30)):
            answers = threads.map(lambda each, user=user: each.desk.assign(user).current, rivals)
            assert len(set(answers)) == 1


def test_a_hundred_new_users_are_spread_and_the_busy_schedd_gets_fewest(hosts):
    desk = hosts.file("one", Survey({"a@x": 30_000, "b@x": 2_000, "c@x": 0}, submitters=20)).desk
    first = {user: desk.assign(user).current for user in (f"user{n}" for n in range(100))}
    counts = Counter(first.values())
    assert 15 < counts["a@x"] < counts["b@x"] <= counts["c@x"] < 45
    later = hosts.file("two", Survey({"a@x": 0, "b@x": 10**6, "c@x": 10**6})).desk
    assert {user: later.assign(user).current for user in first} == first


def test_a_user_who_has_jobs_already_stays_with_most_of_them(hosts):
    one = hosts.file("one", Survey({"a@x": 0, "b@x": 90, "c@x": 9}, {"analyst": {"b@x": 90, "c@x": 9}}, 2))
    assert one.desk.assign("analyst").line == "b@x c@x"


@pytest.mark.parametrize(
    "user", ["analyst", "AD\\first last", "a$(b)%2F;'\"", "józef@example.org", "x" * 200]
)
def test_moves_reach_the_other_host(host, user):
    one, two = host("one"), host("two")
    one.desk.assign(user)
    for mover, target, line in (
        (two, "b", "b@x a@x"),
        (one, "c", "c@x b@x a@x"),
        (two, "A@X", "a@x c@x b@x"),
    ):
        mover.desk.move(user, target, may_be_closed=False)
        eventually(lambda line=line: one.line(user) == two.line(user) == line)


def test_closing_and_emptying(host):
    one, two = host("one"), host("two")
    for n in range(30):
        one.desk.assign(f"user{n}")
    assert one.desk.empty("a") == {"schedd": "a@x", "moved": 10}
    eventually(
        lambda: Counter(each.current for each in two.follow().known.users.values()) == {"b@x": 15, "c@x": 15}
    )
    assert two.desk.assign("newcomer").current != "a@x"
    with pytest.raises(KunturError, match="closed to new users"):
        two.desk.move("user1", "a", may_be_closed=False)
    two.desk.set_closed("b", True)
    with pytest.raises(KunturError, match="no other schedd"):
        two.desk.empty("c")
    assert two.known.closed == {"a@x", "b@x"}
    with pytest.raises(BadInputError, match='unknown schedd "z"'):
        two.desk.set_closed("z", True)


def test_users_follow_when_an_instances_schedds_are_renamed_or_dropped(hosts):
    one = hosts.file("one", Survey({f"schedd{n}@x": 0 for n in (1, 2, 3)}))
    for user in ("first", "second", "third"):
        one.desk.assign(user)
    one.desk.move("second", "schedd1", may_be_closed=False)
    one.desk.set_closed("schedd1", True)
    for schedds, lines in (
        (["schedd1@y", "schedd2@y"], ["schedd1@y", "schedd1@y schedd2@y", "schedd2@y"]),
        (["y"], ["y"] * 3),
        (["schedd1@y", "schedd2@y"], ["schedd1@y"] * 3),
    ):
        restarted = hosts.file("one")
        restarted.desk.carry_over(schedds)
        assert [restarted.line(user) for user in ("first", "second", "third")] == lines
        assert restarted.known.closed == {schedds[0]}


def test_an_old_schedd_is_forgotten_only_on_its_own_word_and_not_just_after_a_move(host):
    one, two = host("one"), host("two")
    for target in "abc":
        one.desk.move("analyst", target, may_be_closed=False)

    def without_jobs(schedd, users):
        if schedd == "a@x":
            raise KunturError("it is down")
        return set(users)

    one.surveyor.without_jobs = without_jobs
    one.desk.forget(grace=60)
    eventually(lambda: two.line("analyst") == "c@x b@x a@x")
    one.desk.forget(grace=-1)
    eventually(lambda: two.line("analyst") == "c@x a@x")

    with pytest.raises(KunturError, match="still runs"):
        one.desk.retire("a")
    one.surveyor.survey = lambda: Survey({"c@x": 0})
    one.desk.retire("a")
    eventually(lambda: two.line("analyst") == "c@x")


def test_an_empty_store_is_filled_from_the_last_answers(hosts, host):
    earlier = hosts.file("one")
    lines = {f"user{n}": earlier.desk.assign(f"user{n}").line for n in range(20)}
    hosts.path.unlink()
    host("one")
    assert {user: each.line for user, each in host("two").known.users.items()} == lines


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "newer Kuntur"), ('{"format": 1, "clo', "damaged"), ("[]", "damaged")],
)
def test_a_file_that_cannot_be_read_is_left_as_it_is(hosts, text, message):
    one = hosts.file("one")
    one.desk.assign("analyst")
    hosts.path.write_text(text)
    assert one.line("analyst") == "a@x"
    with pytest.raises(KunturError, match=message):
        one.desk.assign("student")
    assert hosts.path.read_text() == text


def test_format_1(hosts):
    users = {"analyst": {"current": "b@x", "old": ["a@x"], "since": 5}, "../x": {}}
    hosts.path.write_text(json.dumps({"format": 1, "closed": ["a@x"], "users": users}))
    known = hosts.file("one").known
    assert (known.users, known.closed) == ({"analyst": ("b@x", ("a@x",), 5)}, {"a@x"})


def test_nodes_that_another_tool_writes(hosts, zookeeper):
    one, node = hosts.zookeeper("one"), f"{hosts.root}/users/analyst"
    with zookeeper.client() as client:
        client.create(node)
        eventually(lambda: one.follow().store._listed)
        client.create(f"{node}/current", b"b@x\r\n")
        eventually(lambda: one.line("analyst") == "b@x")
        client.set(f"{node}/current", b"$(oops)\xff")
        eventually(lambda: one.line("analyst") is None)
        assert one.desk.assign("analyst").current.encode() == client.get(f"{node}/current")[0]
        client.delete(node, recursive=True)
        eventually(lambda: one.line("analyst") is None)


def test_a_password_also_seals_earlier_nodes(hosts, zookeeper, tmp_path):
    before = hosts.zookeeper("one")
    before.desk.assign("analyst")
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfa test's own\r\n\r\n")
    after = hosts.zookeeper("two", password_file=tmp_path / "password")
    after.desk.assign("student")
    after.desk.set_closed("c", True)
    with zookeeper.client() as client:
        for node in ("users/analyst/current", "users/student/old", "users/student", "users", "closed/c@x"):
            with pytest.raises(NoAuthError):
                client.set(f"{hosts.root}/{node}", b"c@x")
    for act in (
        lambda: before.desk.assign("visitor"),
        lambda: before.desk.move("analyst", "b", may_be_closed=True),
    ):
        with pytest.raises(KunturError, match="check its password_file"):
            act()
    eventually(lambda: before.line("student"))


def test_while_zookeeper_hangs(hosts, zookeeper):
    patient, one = hosts.zookeeper("two"), hosts.zookeeper("one", timeout=1)
    patient.desk.assign("analyst")
    eventually(lambda: one.line("analyst"))
    with zookeeper.hung():
        started = time.monotonic()
        with pytest.raises(KunturError, match="does not answer"):
            one.desk.assign("student")
        assert one.desk.assign("analyst").current == "a@x"
        assert time.monotonic() - started < 10
    patient.desk.move("analyst", "c", may_be_closed=False)
    eventually(lambda: one.line("analyst") == "c@x a@x")
    assert one.desk.assign("student")
