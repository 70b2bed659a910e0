"""Schedules, probes' output, and configuration."""

import time
from datetime import datetime

import pytest

from kuntur.app.config import Config, load_config
from kuntur.app.preflight import preflight
from kuntur.app.probes_plan import probes_of
from kuntur.core.errors import BadInputError
from kuntur.tasks.probes.formats import result_of
from kuntur.tasks.probes.result import Measure
from kuntur.tasks.probes.schedule import five_fields, next_after, submit_commands


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("7, 27,47  * * * *", "2027-01-02 12:27"),
        ("@Hourly", "2027-01-02 13:00"),
        ("5-55/25 9-17 * * Mon-Friday", "2027-01-04 09:05"),
        ("0 0 * * sat-sun", "2027-01-03 00:00"),
        ("0 0 * * 7", "2027-01-03 00:00"),
        ("0 0 13 * 2", "2027-01-05 00:00"),  # either day
        ("0 0 */2 * 1", "2027-01-11 00:00"),  # both, after a star
        ("0 0 29 February *", "2028-02-29 00:00"),
    ],
)
def test_schedules_are_crons(schedule, expected):
    saturday = datetime(2027, 1, 2, 12, 7).timestamp()
    assert next_after(five_fields(schedule), saturday) == datetime.fromisoformat(expected).timestamp()


def test_htcondor_gets_plain_lists():
    assert submit_commands("5-55/25 */12 * */5 mon") == {
        "cron_minute": "5,30,55",
        "cron_hour": "0,12",
        "cron_month": "1,6,11",
    }


def test_the_next_run_is_ahead_while_the_clocks_change(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "GMT0BST,M3.5.0/1,M10.5.0")
        time.tzset()
        starts = [int(datetime(2027, *day).timestamp()) for day in ((3, 28), (10, 31))]
        waits = [
            next_after("*/5 * * * *", at) - at for start in starts for at in range(start, start + 14400, 100)
        ]
    time.tzset()
    assert min(waits) > 0 and max(waits) <= 3900


FULL = "metricName: {}\nmetricType: status\nmetricStatus: {}\nsummaryData: {}\ndetailsData: {}\nEOT\n"


@pytest.mark.parametrize(
    ("exit_status", "output", "status", "summary"),
    [
        (1, "LOAD WARNING | load=3\nmore", "WARNING", "LOAD WARNING"),
        (3, "", "UNKNOWN", "no output"),
        (127, "not found", "UNKNOWN", "exit status 127: not found"),
        (-11, "OK", "UNKNOWN", "it was ended by signal 11"),
        (2, "\x1b[31mred\x1b[0m\x07", "CRITICAL", "red\ufffd"),
        (0, "RSV BRIEF RESULTS:\nCRITICAL\nno route\nmore", "CRITICAL", "no route"),
        (0, "noise\nRSV BRIEF RESULTS:\n", "UNKNOWN", '"" is no RSV status:'),
        (1, "RSV BRIEF RESULTS:\nUNKNOWN\nno proxy", "UNKNOWN", "no proxy"),
        (0, FULL.format("ping", "WARNING", "WARNING", "slow\nmetricStatus: OK"), "WARNING", "ping: slow"),
        (
            0,
            FULL.format("a", "OK", "up", "x") + FULL.format("b", "CRITICAL", "down", "y"),
            "CRITICAL",
            "b: down",
        ),
    ],
)
def test_output(exit_status, output, status, summary):
    result = result_of(exit_status, output, "").tidied()
    assert (result.status, result.summary) == (status, summary)


def test_performance_data():
    result = result_of(0, "OK | 'it''s / free'=2,5MB;@1:2;~:3;0;9 a=U b=1e999\nlong\ntext | c=-1s\nd=5%", "")
    assert result.details.strip() == "long\ntext"
    assert result.performance == (
        Measure("it's / free", 2.5, "MB", "@1:2", "~:3", 0, 9),
        Measure("c", -1, "s"),
        Measure("d", 5, "%"),
    )


@pytest.mark.parametrize("piece", ["x", "'", " '", "a=1", "\n", "metricStatus: OK\nEOT\n"])
def test_any_output_is_read_quickly_and_kept_small(piece):
    started = time.process_time()
    result = result_of(0, "OK|\n" + piece * 1_000_000, "").tidied()
    assert time.process_time() - started < 2
    assert len(result.summary) + len(result.details) < 5000


def loaded(tmp_path, text):
    (tmp_path / "kuntur.toml").write_text(text)
    config = load_config(tmp_path / "kuntur.toml")
    assert Config.model_validate_json(config.model_dump_json()).model_dump() == config.model_dump()
    return config


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("[probes]", "disk"),
        ("[probes.a]\ncommand = 'true'", "a"),
        ("[pool]\n[probes.a]\ncommand = 'true'\n[probes.disk]\nenabled = false", "a collector schedd"),
        ("[gateway]\n[probes]", "gateway certificates disk schedd"),
        ("[gateway]\ndoors = ['arc']\nidentity.ca_dir = 'cas'\n[probes]", "certificates crls disk"),
    ],
)
def test_the_built_in_probes_fit_the_roles(tmp_path, text, names):
    assert [*probes_of(loaded(tmp_path, text))] == names.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[probes.disk]\nschedule = '61 * * * *'", "probes.disk.schedule: .*bad minute"),
        ("[probes.disk]\nschedule = '0 0 30 2 *'", "bad day-of-month"),
        ("[probes.disk]\nschedule = '* * * * * *'", "not five fields"),
        ("[probes.disk]\nschedule = '@hourley'", 'did you mean "@hourly"'),
        ("[probes.disk]\nwarning = 'lots'", 'probes.disk: cannot read "lots"'),
        ("[probes.disc]\nenabled = false", 'command is missing.*did you mean "disk"'),
        ("[probes.a]\ncommand = 'true'\nwarning = '1h'", "warning does not go with a command"),
        ("[probes.gateway]\nurl = 'https://127.0.0.1/arex'", "token_file or proxy_file is missing"),
        ("[probes.crls]", "paths is missing"),
        ("[probes.a]\ncommand = 'true'\naccount = 'root'", "probes.a.account: .*root"),
        ("[probes]\n[alerts]", "set webhook or command"),
        ("[daemons.a]\ncommand = 'no-such-daemon'", "cannot run no-such-daemon"),
        ("[daemons.a]\ncommand = 'true'\nreload = 'HUPP'", 'did you mean "HUP"'),
        ("[daemons.a]\ncommand = 'true'\nlisten = '1094'", "an address and a port"),
        ("[daemons.a-b]\ncommand = 'true'\n[daemons.A_b]\ncommand = 'true'", "cannot tell a-b from A_b"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(BadInputError, match=message):
        preflight(loaded(tmp_path, text), None)
