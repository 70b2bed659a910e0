"""Random expressions and ads, built to meet every fast path and its edges.

They come from a seeded Random that Hypothesis provides, which is many times quicker than nested strategies.
"""

from hypothesis import settings
from hypothesis import strategies as st

from kuntur.condor.ads import Expr

randoms = st.randoms(use_true_random=True)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


NUMBERS = [0, 1, 1.0, True, False, 0.0, 2, 2.5, -3, 2**53, 2**53 + 1, float("inf"), float("nan")]
WORDS = ["a", "A", "b", "", " a", "a b", "é", "1", 'q"\\']
LISTS = ["a,b", "A, c", "b a", ",a,", "a;b", " a ,b", "a b,c", "a\tb", "é,a", "", "1,2"]
ODD = [None, Expr("error"), Expr('{1, "a"}')]
ADS = [Expr("{[x = 0], [x = 2]}"), Expr("{[x = 1; N = 0]}")]
KINDS = {"N": NUMBERS, "M": NUMBERS, "Word": WORDS, "List": LISTS, "Ads": ADS}
# An attribute's own expression refers only to those before it, on either side, so that there is no cycle.
NAMES = ["N", "M", "Word", "List"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!=", "=?=", "=!=", "is", "isnt"]


def any_case(rng, name):
    return rng.choice([name, name, name.lower(), name.upper()])


def _reference(rng, names, scopes=("MY.", "TARGET.", "")):
    return any_case(rng, rng.choice(scopes) + rng.choice(names))


def _value(rng, names, scopes):
    name = _reference(rng, names, scopes)
    return rng.choice(
        [name] * 6
        + [f"({name})", f"{name} + 1", f"{name} / 2", f"({name} ?: 1)", f"toUpper({name})", f"size({name})"]
        + [f"-{name}", f"string({name})", "1", '"a"', "undefined", "(time() > 1000)", "(CurrentTime < 1000)"]
    )


def _term(rng, names):
    scopes = [("MY.",), ("TARGET.",), ("MY.", "TARGET.", "")]
    left, right = rng.sample(scopes, 2) if rng.random() < 0.5 else rng.sample(scopes[:2], 2)
    numbers, words, lists = (
        [n for n in names if n in some] or names for some in (("N", "M"), ("Word",), ("List",))
    )
    a, b = _value(rng, names, left), _value(rng, names, right)
    member = rng.choice(["stringListMember", "stringListIMember", "STRINGLISTMEMBER"])
    separators = rng.choice(["", ', ","', ',", "', ', ";"', ', "b"'])
    return rng.choice(
        [f"{_value(rng, numbers, left)} {rng.choice(_COMPARISONS)} {_value(rng, numbers, right)}"] * 3
        + [f"{_value(rng, words, left)} {rng.choice(_COMPARISONS)} {_value(rng, words, right)}"] * 2
        + [f"{member}({_value(rng, words, left)}, {_value(rng, lists, right)}{separators})"] * 3
        + [f"{a} {rng.choice(_COMPARISONS)} {b}", f"{a} * {b} > 1", f"{a} < {b} == true", f"{a} ?: ({b})", a]
        + [f"isUndefined({a})", f"isInteger({a})", f"regexp({a}, {b})", f"member({a}, {b})", f"{a} & {b} > 0"]
        + [f"countMatches(x > {a}, {_reference(rng, ['Ads'])}) > 0"] * 2
    )


def expression(rng, names=NAMES, depth=2):
    if not depth or rng.random() < 0.3:
        return _term(rng, names)
    a, b, c = (expression(rng, names, depth - 1) for _ in range(3))
    return rng.choice(
        [f"{a} && {b}", f"({a}) && ({b}) && {c}", f"{a} || {b}", f"({a} || {b})", f"!({a})", f"!{a}"] * 2
        + [f"{a} ? {b} : {c}", f"ifThenElse({a}, {b}, {c})", f"({a}) =?= ({b})"]
    )


def ads(rng, count, expressions=0.1):
    made = []
    for _ in range(count):
        ad = {}
        for index, (name, values) in enumerate(KINDS.items()):
            if rng.random() < 0.15:
                continue
            if index and rng.random() < expressions:
                value = Expr(_value(rng, NAMES[:index], ("MY.", "TARGET.", "")))
            else:
                value = rng.choice(values if rng.random() < 0.8 else NUMBERS + WORDS + ODD)
            ad[any_case(rng, name)] = value
        made.append(ad)
    return made


def _query(rng):
    """Inside countMatches, START cannot keep a query from seeing the slot."""
    return _query(rng) if "countMatches" in (text := expression(rng, depth=1)) else text


def frontend(rng):
    groups = {name: {"query": _query(rng), "match": expression(rng, depth=0)} for name in "xy"}
    return {
        "match": rng.choice(["true", expression(rng)]),
        "groups": rng.choice([{}, groups | {"rest": {}}, groups]),
    }
