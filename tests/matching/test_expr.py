"""Checking, quoting and evaluating expressions."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matching_strategies import examples

from kuntur.condor.ads import Expr
from kuntur.condor.expr import ERROR, checked, evaluate, literal, references


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1; x = 2", "not a valid"),
        ("1] [b = 2", "closes nothing"),
        ("1) || (2", "closes nothing"),
        ("a b", "not a valid"),
        ('Site = "x"', 'compare with "=="'),
        ("  // nothing", "is empty"),
        ('"open', "not a valid"),
        ("a /* open", "not a valid"),
        ("(a", 'lacks a closing "\\)"'),
        ('"a\0"', "not a valid"),
        ("(" * 65 + "1" + ")" * 65, "nested more than 64"),
    ],
)
def test_anything_but_one_expression_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        checked(text)


def test_the_checked_form_is_one_line_with_the_same_meaning():
    assert checked('\n MY . a  /* ; */ ==\n"x//\ny" // why\n') == 'MY.a == "x//\\ny"'


@examples(300)
@given(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats()
    | st.text().filter(lambda s: "\0" not in s)
)
def test_a_literal_evaluates_to_its_value(value):
    source = literal(value)
    back = evaluate(source, {})
    assert "\n" not in source
    assert type(back) is type(value)
    assert back == value or math.isnan(value)


def test_evaluate():
    my, target = {"a": 1, "list": "x,y", "r": Expr("TARGET.b + A")}, {"a": 5, "b": 2}
    texts = ["a", "TARGET.a", "b", "r", "MY.b", 'stringListMember("y", list)', '1 + "x"', "{1, 2}"]
    assert [evaluate(text, my, target) for text in texts] == [1, 5, 2, 3, None, True, ERROR, Expr("{ 1,2 }")]


def test_references():
    assert references("my.a + TARGET.B + c + size(\"d\") + c + e.f + 'g h' is undefined") == (
        ("my", "a"),
        ("target", "B"),
        ("bare", "c"),
        ("bare", "e"),
        ("selected", "f"),
        ("bare", "g h"),
    )
