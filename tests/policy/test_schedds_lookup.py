"""The include, as HTCondor reads it; the section; and what the service allows whom."""

import os
import socket
import subprocess
import threading
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from kuntur.condor.config import CondorConfig
from kuntur.condor.runtime import find_runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError, KunturError
from kuntur.policy.host import Host
from kuntur.policy.schedds.ask import address_in, ask
from kuntur.policy.schedds.client import Client
from kuntur.policy.schedds.config import ScheddsConfig
from kuntur.policy.schedds.desk import Desk
from kuntur.policy.schedds.fragment import check, fragment
from kuntur.policy.schedds.known import Known
from kuntur.policy.schedds.reception import Question, Reception
from kuntur.policy.schedds.store import FileStore
from kuntur.policy.schedds.survey import Survey

NOBODY = 65534


@pytest.fixture
def host(tmp_path):
    """A personal pool's, with no daemon running."""
    folder = tmp_path / 'it\'s a "folder" $HOME'
    folder.mkdir()
    tools = Tools(find_runtime(CondorConfig(), lambda *_: None), tmp_path / "config")
    host = Host(folder, tools, folder, folder, frozenset(), Account.current(), has_root=False)
    made = fragment(ScheddsConfig(), host)
    made.write_files()
    tools.config_file.write_text(
        "NETWORK_HOSTNAME = here\nNETWORK_INTERFACE = 127.0.0.1\nOTHER = fine\n" + made.knobs
    )
    for name in ("users", "credds"):
        (folder / "schedds" / name).mkdir()
    return host


def look_up(host, cached, **environment):
    if cached is not None:
        (host.folder / "schedds/users" / host.account.name).write_bytes(cached)
    argv = [host.tools.runtime.program("condor_config_val"), "SCHEDD_HOST", "CREDD_HOST", "OTHER"]
    environment["CONDOR_CONFIG"] = host.tools.config_file
    result = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=30)
    *values, other = result.stdout.split()
    assert other == "fine"
    return values, result.stderr


def test_the_usual_path_needs_no_environment_no_service_and_no_python(host):
    (host.folder / "schedds-ask.py").unlink()
    assert look_up(host, b"a@x.org b@y.org\n") == (["a@x.org", "x.org"], "")
    (host.folder / "schedds/credds/a@x.org").write_text("z.org\n")
    assert look_up(host, None) == (["a@x.org", "z.org"], "")


@pytest.mark.parametrize("cached", [None, b"", b"\0\0\0", b"a\\\n", b"$(X)\n", b"../x\n", b"\xff" * 100_000])
def test_without_an_answer_the_user_is_told_and_the_rest_is_read(host, cached):
    values, errors = look_up(host, cached)
    assert values == ["not-assigned-yet@"]
    assert "You have no schedd yet: the service that assigns schedds on this host is not running" in errors


def test_without_the_script_nothing_changes(host):
    (host.folder / "schedds-lookup").unlink()
    assert look_up(host, b"a@x.org\n")[0] == []


def test_a_schedd_chosen_by_hand_brings_its_own_credd(host):
    assert look_up(host, b"a@x.org\n", _CONDOR_SCHEDD_HOST="b@y.org")[0] == ["b@y.org", "y.org"]


def test_a_host_name_without_a_dot_is_not_looked_up_if_it_is_this_one(host):
    assert look_up(host, b"here\n")[0] == []
    assert look_up(host, b"there\n")[0] == ["there", "there"]


def test_an_execute_node_gets_nothing(host):
    worker = Host(**vars(host) | {"daemons": frozenset({"STARTD"})})
    assert fragment(ScheddsConfig(), worker).knobs == ""


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"exempt": ["a) b"]}, "may hold only"),
        ({"zookeeper": {"servers": "zk:99999"}}, "write it like"),
        ({"zookeeper": {"servers": "zk", "root": "htcondor"}}, "write it like"),
        ({"zookeeper": {"servers": "zk"}, "file": "x"}, "not both"),
    ],
)
def test_bad_sections(table, message):
    with pytest.raises(ValidationError, match=message):
        ScheddsConfig.model_validate(table)


def test_zookeepers_settings(tmp_path):
    config = ScheddsConfig(zookeeper={"servers": "zk1:2182, zk2"})
    assert config.zookeeper.servers == ("zk1:2182", "zk2:2181")
    assert ScheddsConfig.model_validate_json(config.model_dump_json()) == config
    assert "can move any user" in check(config)[0]
    (tmp_path / "password").write_text("a test's own\n")
    with pytest.raises(BadInputError, match="chmod 600"):
        check(ScheddsConfig(zookeeper={"servers": "zk", "password_file": tmp_path / "password"}))


def reception(host, **options):
    settings = Client(host.folder).settings.model_copy(update={"config": ScheddsConfig(**options)})
    known, survey = Known(settings.state), Survey({"a@x": 0, "b@x": 0})
    surveyor = SimpleNamespace(survey=lambda: survey, trouble="")
    return Reception(settings, Desk(known, FileStore(settings.state / "store", known, 5), surveyor, 5), known)


def test_what_a_user_may_do(host):
    answer = reception(host).answer
    for verb in ("close", "open", "empty"):
        with pytest.raises(KunturError, match="only root"):
            answer(NOBODY, Question(verb=verb, schedd="a"))
    for verb in ("assign", "move"):
        with pytest.raises(KunturError, match="only root"):
            answer(NOBODY, Question(verb=verb, user="daemon"))
    assert answer(NOBODY, Question(verb="show", user="daemon"))["current"] is None
    assert [answer(NOBODY, Question(verb="move"))["current"] for _ in range(3)] == ["a@x", "b@x", "a@x"]
    with pytest.raises(KunturError, match="10 times a minute"):
        for _ in range(25):
            answer(NOBODY, Question(verb="move"))
    with pytest.raises(KunturError, match="only an admin"):
        reception(host, users_may_move=False).answer(NOBODY, Question(verb="move"))
    for user, message in (("no-such-user", "there is no user"), ("../x", "cannot be")):
        with pytest.raises(BadInputError, match=message):
            answer(os.getuid(), Question(verb="move", user=user))


def test_a_silent_caller_and_a_long_question_hold_up_nobody(host):
    service, state = reception(host), str(host.folder / "schedds")
    threading.Thread(target=lambda: [service.take_call() for _ in range(3)], daemon=True).start()
    with socket.socket(socket.AF_UNIX) as silent, address_in(state) as address:
        silent.connect(address)
        assert "longer than 4096" in ask(state, 5, {"verb": "show", "user": "x" * 5000})["error"]
        assert look_up(host, None) == (["a@x", "x"], "")
