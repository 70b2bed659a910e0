import time
from datetime import UTC, datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from kuntur.gateway.description import Description, Input, Output, RefusalError, Remote, Resources, Runtime
from kuntur.gateway.languages import parse_descriptions

TRUE = '&(executable="/bin/true")'


def result(text, **options):
    (parsed,) = parse_descriptions(text, **options)
    return parsed.result


def job(more, **options):
    found = result(TRUE + more, **options)
    assert isinstance(found, Description), found
    return found


def test_a_pilot_as_dirac_posts_it():
    found = result("""
&(executable="DIRAC_x_pilot.py")
(inputFiles=(DIRAC_x_pilot.py "/opt/dirac/data/DIRAC_x_pilot.py") (proxy "file:///etc/passwd") )
(stdout="ab.out")
(stderr="ab.err")
(environment=("DIRAC_PILOT_STAMP" "ab"))
(outputFiles=("ab.out" "") ("ab.err" ""))
(queue=grid)
(executables=DIRAC_x_pilot.py)
(count = 8)(countpernode = 8)(memory=2000)(delegationid=d1)
""")
    assert found == Description(
        "DIRAC_x_pilot.py",
        environment={"DIRAC_PILOT_STAMP": "ab"},
        stdout="ab.out",
        stderr="ab.err",
        resources=Resources("grid", cpus=8, memory=16000),
        inputs=(Input("DIRAC_x_pilot.py", executable=True), Input("proxy", (Remote("file:///etc/passwd"),))),
        outputs=(Output("ab.out"), Output("ab.err")),
        delegation="d1",
    )


def test_quotes_comments_variables_and_concatenation():
    found = job("""(* a (comment) *)(RSL_Substitution=(A "x")(B $(A)y))
        (Argu_ments = "a ""b"" " 'it''s' ^*q"**z* $(B) # "/" # c $(A)$(A) "(* no *)" "" $(UNSET)z)""")
    assert found.arguments == ('a "b" ', "it's", 'q"*z', "xy/c", "xx", "(* no *)", "", "z")


def test_a_file_saved_on_windows_is_the_same_job():
    text = '(* mine *)\n&(executable=run)\n(arguments="two\nlines")\n'
    assert result("\ufeff" + text.replace("\n", "\r\n")) == result(text)


@pytest.mark.parametrize(
    ("written", "posted", "typed"),
    [
        ("90", 90, 5400),
        ("2 hours", 7200, 7200),
        ("1 day, 2 Hours", 93600, 93600),
        ("1h30", 5400, 5400),
        ("PT1H30M", 5400, 5400),
        ("1 week", 604800, 604800),
    ],
)
def test_a_bare_time_is_seconds_when_posted_and_minutes_in_a_users_file(written, posted, typed):
    assert job(f'(walltime="{written}")').resources.walltime == posted
    assert job(f'(walltime="{written}")', user_side=True).resources.walltime == typed


@pytest.mark.parametrize(
    "written", ["20300525213000Z", "2030-05-25T21:30:00Z", "Sat, 25 May 2030 21:30:00 GMT"]
)
def test_start_times(written):
    assert (
        job(f'(starttime="{written}")').start_after == datetime(2030, 5, 25, 21, 30, tzinfo=UTC).timestamp()
    )


def test_only_a_users_file_implies_its_executable_and_stdin():
    text = "&(executable=./run.sh)(stdin=in)"
    assert result(text).inputs == ()
    assert result(text, user_side=True).inputs == (Input("run.sh", executable=True), Input("in"))


def test_inputs():
    found = job("""(delegationid=own)(inputfiles=("up" "12.255")
        ("a" "https://se.example.org;cache=no/a?b=1;c:checksumtype=adler32:checksumvalue=0A0B" "delegationid=other")
        ("b" "rucio://r.example.org/b" "delegationid=own" "location=root://se.example.org//b" "exec=yes"))""")
    assert found.inputs == (
        Input("up", size=12, checksum="cksum:000000ff"),
        Input(
            "a",
            (Remote("https://se.example.org/a?b=1;c", {"cache": "no", "checksum": "adler32:0A0B"}, "other"),),
            checksum="adler32:0a0b",
        ),
        Input("b", (Remote("rucio://r.example.org/b"), Remote("root://se.example.org//b")), executable=True),
    )


def test_outputs():
    found = job("""(stdout=out)(join=yes)(gmlog=log)(outputfiles=("/" "")("d//e/" "")("@list" "")
        ("kept" "/etc/passwd")("f" "https://se.example.org/f" "preserve=yes"))""")
    sent = Output("f", (Remote("https://se.example.org/f"),), on_failure=True, on_cancel=True)
    assert found.outputs == (
        *map(Output, ["/", "d/e/", "@list", "kept"]),
        sent,
        Output("out"),
        Output("log/"),
    )
    assert found.stderr == "out"


def test_resources_runtimes_and_alternatives():
    found = job("""(count=8)(countpernode=4)(exclusiveexecution=YES)(coprocessor=gpu:a100:2)(project=p)(priority=500)
        (|(queue=a)(queue=b))(queue!=c)(runtimeenvironment>=APPS/X-1.2 "o 1")(runtimeenvironment=ENV/PROXY)(new=1)""")
    assert found.resources == Resources("a", 8, 4, whole_node=True, gpus=2, priority=100, project="p")
    assert found.runtimes == (Runtime("APPS/X-1.2", ("o 1",), ">="), Runtime("ENV/PROXY"))


def test_one_bad_job_does_not_stop_the_others():
    parsed = parse_descriptions(
        "+(&(rsl_substitution=(A b))(executable=$(A)))(&(count=x))(&(executable=c$(A)))"
    )
    assert [getattr(each.result, "executable", None) for each in parsed] == ["b", None, "c"]
    assert [result(each.source) for each in parsed[::2]] == [each.result for each in parsed[::2]]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("(stdout=../x)", "leads out"),
        ('(inputfiles=("a/../../x" ""))', "leads out"),
        ('(outputfiles=("@../x" ""))', "leads out"),
        ("(gmlog=..)", "leads out"),
        ('(stdout="a\nb")', "printable"),
        ('(queue="a\n#SBATCH")', "printable"),
        ('(environment=("A;B" c))', "environment variable"),
        ("(runtimeenvironment=../../x)", "runtime environment"),
        ("(executable=other)", "twice"),
        ("(jobname=two words)", "quote"),
        ("(count=0)", "count must be"),
        ("(memory=2GB)", "memory must be"),
        ("(count=1000)(memory=2000000000)", "too much"),
        ('(walltime="1.5 h")', "walltime must be"),
        ('(walltime="2 months")', "walltime must be"),
        ("(countpernode=2)", "needs count"),
        ("(executables=x)", "not in inputfiles"),
        ("(inputfiles=a)", "pairs"),
        ('(inputfiles=(a "")(a "https://se.example.org/a"))', "both"),
        ("(coprocessor=FPGA)", "coprocessor"),
        ("(arguments=" + "a " * 10_001 + ")", "limit is 10,000"),
        ("(rsl_substitution=(A xx)" + "(A $(A)$(A))" * 60 + ")", "substitutions make more"),
    ],
    ids=lambda text: text[:30],
)
def test_a_job_is_refused_with_the_cause(more, cause):
    found = result(TRUE + more)
    assert isinstance(found, RefusalError) and cause in str(found)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: expected a job"),
        ('&(a=b)\n(c="d)', "line 2: this quoted text is never closed"),
        ("&(a=b)\n\n(* c", "line 3: this comment"),
        ("&(a=b)\n(c=d", 'line 2: expected "\\)"'),
        ("&(a=http://h/?x=1)", "quote a value"),
        ("&(a=\u201cb\u201d)", "LEFT DOUBLE QUOTATION MARK"),
        ('&(a=b)\n(c="\0")', "line 2: .*NUL"),
        ("&(a=" + "(" * 10_000, "nested more than 32"),
        ("+" + f"({TRUE})" * 1001, "up to 1,000 jobs"),
    ],
    ids=lambda text: text[:30],
)
def test_unreadable_text_names_the_line_and_the_cause(text, cause):
    with pytest.raises(RefusalError, match=cause):
        parse_descriptions(text)


@pytest.mark.parametrize(
    ("head", "unit", "tail"),
    [
        ("(jobname=", '"a"#', "a)"),
        ("", "(*)", ""),
        ("(arguments=", "^a", ")"),
        ("(rsl_substitution=", "(a b)", ")"),
        ("", "(&(a=b))", ""),
        ('(inputfiles=(a "https://h/', ":guid", '"))'),
        ("(inputfiles=", "(a https://h/a)", ")"),
    ],
)
def test_time_is_linear(head, unit, tail):
    def seconds(count):
        start = time.process_time()
        try:
            parse_descriptions(TRUE + head + unit * count + tail)
        except RefusalError:
            return time.process_time() - start
        return time.process_time() - start

    assert seconds(9000) < 30 * seconds(900) + 0.05


NAMES = """executable arguments stdin stdout stderr join gmlog inputfiles outputfiles executables environment count
    countpernode memory walltime lifetime starttime runtimeenvironment rsl_substitution queue cache coprocessor"""
WORDS = st.sampled_from(
    [*["", "/", "a", "../a", "@", "d/", "yes", "8", "-1", "1.5", "9" * 30, "PT1H", "1 h", "0001-01-01", "cache=no"],
     *["https://h;a=b/c", "://", "https://", "location=x://y", "exec=maybe", "Mon, 1 Jan 99999 1:1 +9999"]]
) | st.text(max_size=6)  # fmt: skip
VALUES = st.recursive(
    WORDS.map(lambda word: '"' + word.replace('"', '""') + '"') | st.sampled_from(["$(a)", "a#b"]),
    lambda inner: st.lists(inner, max_size=3).map(lambda items: f"({' '.join(items)})"),
    max_leaves=5,
)
RELATIONS = st.builds(
    "({}{}{})".format,
    st.sampled_from(NAMES.split()),
    st.sampled_from(["=", "=", ">=", "!="]),
    st.lists(VALUES, max_size=2).map(" ".join),
)
NOISE = st.text(alphabet="()&+|=$#^*\"' a\n", max_size=8)
TEXTS = st.builds(
    lambda start, parts: start + "".join(parts),
    st.sampled_from([TRUE, TRUE, "&", "+(&", ""]),
    st.lists(RELATIONS, max_size=3) | st.lists(RELATIONS | NOISE, max_size=4),
)


@seed(4)
@settings(max_examples=400, deadline=None, database=None)
@given(TEXTS, st.booleans())
def test_any_text_gives_a_safe_job_or_a_refusal(text, user_side):
    try:
        parsed = parse_descriptions(text, user_side=user_side)
    except RefusalError as refusal:
        assert str(refusal).isprintable()
        return
    for source, found in parsed:
        if not isinstance(found, RefusalError):
            assert result(source, user_side=user_side) == found
            for name in (each.name for each in (*found.inputs, *found.outputs)):
                assert name == "/" or (not name.startswith("/") and ".." not in name.split("/"))
