import random

import pytest

from kuntur.condor.expr import checked, evaluate
from kuntur.condor.expr_syntax import outline
from kuntur.condor.old_syntax import from_old, to_old
from kuntur.frontend.matching.shortcuts import shortcut_for
from kuntur.importers.glideinwms.python_match import Translator

JOB_TYPES = {"Sites": "string", "Os": "string", "Memory": "int", "Hours": "real", "Odd": "Expr"}
ENTRY_TYPES = {"Os": "string", "Spread": "int"}
ATTR_DICT = {"OWNERS": "a,B, c", "LIMIT": 8}
TEXTS = [
    "",
    "a",
    "A",
    "B",
    " c",
    "a,B",
    "a, B",
    ",a,,b,",
    "a;B",
    "a b",
    "8",
    " 08 ",
    "-3",
    "2.5",
    "a.",
    r"\E.*",
    '"',
]
NUMBERS = [0, 1, 2, 8, -3, 60, 2.5, 8.0]


class Writer:
    """Random Python of the kinds that match expressions use."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, depth, leaves, forms):
        form = self.random.choice(forms if depth and self.random.random() < 0.7 else leaves)
        parts = {
            "T": lambda: self.text(depth - 1),
            "N": lambda: self.number(depth - 1),
            "C": lambda: self.condition(depth - 1),
            "V": lambda: self.value(depth - 1),
            "t": lambda: repr(self.random.choice(TEXTS)),
            "n": lambda: repr(self.random.choice(NUMBERS)),
            "o": lambda: self.random.choice(["<", "<=", ">", ">=", "==", "!="]),
            "i": lambda: self.random.choice(["in", "not in"]),
        }
        head, *rest = form.replace("E[", 'glidein["attrs"][').replace("E.", 'glidein["attrs"].').split("$")
        return "(" + head + "".join(parts[piece[0]]() + piece[1:] for piece in rest) + ")"

    def text(self, depth):
        leaves = ["$t", 'job["Sites"]', 'job.get("Sites", $t)', 'job.get("Os")', 'E["GLIDEIN_Site"]']
        leaves += ['E.get("Os", $t)', 'E["GLIDEIN_CPUS"]', 'attr_dict["OWNERS"]', 'job.get("Unfetched", $t)']
        forms = [
            "$T[:2]",
            "$T[1:]",
            "$T[-2:]",
            "$T[1:-1]",
            "$T.lower()",
            "$T.upper()",
            "$T.strip()",
            "$T + $T",
        ]
        forms += ['$T.replace(" ", "")', "$T or $T", "$T if $C else $T", "str($T)", "str(int($V))"]
        return self.pick(max(depth, 0), leaves, forms)

    def number(self, depth):
        leaves = [
            "$n",
            'job["Memory"]',
            'job.get("Hours", $n)',
            'E["GLIDEIN_MaxMemMBs"]',
            'E.get("Spread", $n)',
        ]
        leaves += ['attr_dict["LIMIT"]', 'attr_dict["NONE"]', "getGlideinCpusNum(glidein)"]
        forms = [
            "$N + $N",
            "$N - $N",
            "len($T) * $n",
            "$N / $N",
            "$N // $N",
            "int($N) % $n",
            "-$N",
            "int($V)",
        ]
        forms += ["int($V or 0)", "float($V)", "$N or 0", "min($N, $N)", "max($N, $N)"]
        return self.pick(max(depth, 0), leaves, forms)

    def value(self, depth):
        leaves = ["$T", "$N", 'job["Odd"]', 'job.get("Odd")', 'E.get("Odd", $t)', 'E.get("Odd", $n)', "None"]
        return self.pick(max(depth, 0), leaves, ["$T", "$N", "$C", "$V or $V", "$V and $V"])

    def condition(self, depth):
        leaves = [
            "$T $o $T",
            "$N $o $N",
            "$N $o $N $o $N",
            "$V == $V",
            "$V != $V",
            "$V",
            "$T $i $T",
            "$V is None",
        ]
        leaves += ['$V $i $T.split(",")', '$T $i $T.split(";")', '$T $i $T.split(".")', "$T $i $T.split()"]
        leaves += ["$V $i ($t, $n, $T)", '"Sites" $i job', '"Odd" $i glidein["attrs"]', "$T.startswith($T)"]
        leaves += [
            "$T.endswith($t)",
            'job["Odd"] $o E["Odd"]',
            'job["Odd"] $o $V',
            'job["Odd"] + E["Odd"] == $V',
        ]
        forms = ["$C and $C", "$C or $C", "not $C", "$C or $C and $C", *self.random.sample(leaves, 4)]
        return self.pick(max(depth, 0), leaves, forms)

    def ad(self, choices):
        return {
            name: self.random.choice(values) for name, values in choices.items() if self.random.random() < 0.8
        }

    def pair(self, as_declared):
        anything = [*TEXTS, *NUMBERS, True, False]
        texts, numbers = (TEXTS, NUMBERS) if as_declared else (anything, anything)
        job = self.ad({"Sites": texts, "Os": texts, "Memory": numbers, "Hours": numbers, "Odd": anything})
        entry = self.ad({"Os": texts, "Spread": numbers, "Odd": anything})
        supplied = {"GLIDEIN_Site": TEXTS, "GLIDEIN_CPUS": [1, 8], "GLIDEIN_MaxMemMBs": [2, 60]}
        return job, entry | {name: self.random.choice(values) for name, values in supplied.items()}


def in_python(python, job, entry):
    names = {
        "job": job,
        "glidein": {"attrs": entry | {"GLIDEIN_CPUS": str(entry["GLIDEIN_CPUS"])}},
        "attr_dict": ATTR_DICT,
        "getGlideinCpusNum": lambda glidein: int(glidein["attrs"]["GLIDEIN_CPUS"]),
    }
    try:
        return bool(eval(python, names))  # noqa: S307
    except Exception:
        return False


def translated(python):
    translator = Translator(JOB_TYPES, ENTRY_TYPES, ATTR_DICT)
    return checked(from_old(to_old(translator.translate(python)))), translator


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_mean_the_same(seed):
    writer, outcomes = Writer(seed), []
    for _ in range(150):
        python = writer.condition(writer.random.randint(1, 3))
        classad, translator = translated(python)
        assert not translator.untranslated
        code = compile(python, "match_expr", "eval")
        for as_declared in [True] * 8 + [False] * 4:
            job, entry = writer.pair(as_declared)
            expected, got = (
                in_python(code, job, entry),
                evaluate(classad, job | {"Unfetched": "a"}, entry) is True,
            )
            # An attribute that is not of its declared type may cost a match, and never gains one.
            assert got == expected or (expected and not as_declared), (python, classad, job, entry)
            outcomes.append(got)
    assert 0.2 < sum(outcomes) / len(outcomes) < 0.8


@pytest.mark.parametrize(
    "python",
    [
        '__import__("pathlib").Path("ran").touch() is None',
        'not any(site == "a" for site in job["Sites"].split(","))',
        'not job["Sites"].split(",")[0]',
        'not "%s" % job["Os"]',
        "job[",
        "not " * 3000 + "job",
        " or ".join(['(job.get("Odd")'] * 60) + ")" * 60 + " == unknown",
        "max(" * 40 + 'job["Odd"]' + ', job["Odd"])' * 40,
    ],
    ids=lambda python: python[:30],
)
def test_what_cannot_be_translated_is_named_and_matches_nothing(python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classad, translator = translated(python)
    assert translator.untranslated
    assert evaluate(classad, {"Sites": "b", "Os": ""}, {}) is not True
    assert not list(tmp_path.iterdir())


def test_the_part_before_an_untranslatable_one_still_matches():
    classad, translator = translated('job["Os"] == "a" or lookup(job)')
    assert translator.untranslated == ["lookup(job)"]
    assert [evaluate(classad, {"Os": os}) is True for os in "aA"] == [True, False]


@pytest.mark.parametrize(
    "python",
    [
        'glidein["attrs"]["GLIDEIN_Site"] in job.get("Sites", "none").split(",")',
        'job.get("Memory", 1024) <= int(glidein["attrs"]["GLIDEIN_MaxMemMBs"] or 0)',
        'job.get("Os", "any") == glidein["attrs"].get("Os", "any")',
        'job["Hours"] + 10 < (glidein["attrs"]["GLIDEIN_Max_Walltime"] - glidein["attrs"]["Spread"]) / 60',
    ],
)
def test_usual_rules_take_a_form_that_the_matcher_indexes(python):
    *guards, test = outline(translated(python)[0]).operands
    assert shortcut_for(outline(test))
    assert not any("MY." in guard and "TARGET." in guard for guard in guards)
