"""Files of ads, as HTCondor prints them and as people save them."""

import pytest
from matching_kit import classad

from kuntur.condor.adfiles import parse_ads, read_ads
from kuntur.condor.ads import Expr
from kuntur.condor.expr import evaluate
from kuntur.core.errors import BadInputError

BANNER = "\n\n-- Schedd: submit.example.org : <192.0.2.1:9618?... @ 01/02/27 10:00:00\n"
LONG = 'Cpus = 1\nName = "a"\n\nCpus = 2\nName = "b"\n\n'
JSON = '[\n{\n  "Cpus": 1,\n  "Name": "a"\n}\n,\n{\n  "Cpus": 2,\n  "Name": "b"\n}\n]\n'
ADS = [{"Cpus": 1, "Name": "a"}, {"Cpus": 2, "Name": "b"}]


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "ads").write_bytes(text.encode())
        return list(read_ads(tmp_path / "ads"))

    return read_text


@pytest.mark.parametrize("printer", ["printOld", "printJson"])
def test_every_kind_of_value_as_htcondor_prints_it(printer):
    constants = {"i": -3, "f": 1.0, "e": 1e300, "t": True, "u": None, "s": 'C:\\x "y" é', "end": "a\\"}
    constants |= {"lines": "one\ntwo", "empty": ""}
    expressions = {
        'regexp("a\\\\.b", "a.b") && !regexp("a\\\\.b", "axb")': True,
        'strcat("\\"", "q")': '"q',
        'size({1, "a", {i}})': 3,
        '"a" + "b" =?= error': True,
    }
    ad = constants | {f"x{n}": Expr(text) for n, text in enumerate(expressions)}
    ad |= {"list": Expr('{1, "a", i}'), "nested": Expr("[k = 2]")}
    [back] = parse_ads(getattr(classad(ad), printer)())
    assert {name: (type(back[name]), back[name]) for name in constants} == {
        name: (type(value), value) for name, value in constants.items()
    }
    assert [evaluate(f"x{n}", back) for n in range(len(expressions))] == list(expressions.values())
    assert evaluate("list[2] + nested.k", back) == -1


@pytest.mark.parametrize("text", [LONG, JSON])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: BANNER + text,
        lambda text: "$ condor_q\n" + text,
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", " \t\n") + "\n\n",
    ],
)
def test_as_people_save_them(read, text, saved):
    assert read(saved(text)) == parse_ads(saved(text)) == ADS


@pytest.mark.parametrize("text", [LONG, JSON])
def test_many_schedds_in_a_file_of_many_blocks(read, text):
    assert read((BANNER + text) * 5000) == ADS * 5000


def test_json_on_one_line_and_a_history_file(read):
    assert read(JSON.replace("\n", "") * 2) == ADS * 2
    assert read(LONG.replace("\n\n", "\n*** Offset = 0 ClusterId = 1\n")) == ADS


@pytest.mark.parametrize("text", ["", "\n", "[]", "[\n]\n", BANNER])
def test_no_ads(text):
    assert parse_ads(text) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "OWNER BATCH_NAME SUBMITTED\nann ID: 1 1/2\n", 'ads, line 4: expected "Name = value"'),
        ("executable = a.sh\nqueue\n", "ads, line 2: .* with -long or -json"),
        (LONG.replace("\n\n", "\n"), "ads, line 3: Cpus is set twice"),
        (JSON * 9000 + JSON.replace('"b"', "b"), f"ads, line {11 * 9000 + 9}: not valid JSON"),
        (JSON[:-8], "ads, line 9: "),
        (JSON[:-2], "ads, line 10: the JSON ends too early"),
        ("[1, 2]", "ads, line 1: expected an ad"),
        ('{"a": ' + "[" * 100_000, "ads, line 1: .* too deeply nested"),
    ],
    ids=range(8),
)
def test_bad_input_names_the_file_and_line(read, text, message):
    with pytest.raises(BadInputError, match=message):
        read(text)


def test_a_missing_file(tmp_path):
    with pytest.raises(BadInputError, match=r"cannot read .*absent: No such file"):
        list(read_ads(tmp_path / "absent"))


def test_one_bad_record_is_skipped_with_a_warning(read, caplog):
    assert read(LONG + "Cpus = 3\nnonsense\n\n" + LONG) == ADS * 2
    assert 'ads, line 8: expected "Name = value"' in caplog.text


def test_a_bad_expression_is_left_for_matching_to_report(read):
    assert read('A = "open\nB = (1\n') == [{"A": Expr('"open'), "B": Expr("(1")}]
