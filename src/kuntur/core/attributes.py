"""Attributes that a configuration gives to a pilot's slot."""

import re
from typing import Annotated

from pydantic import AfterValidator, PlainValidator

from kuntur.pilot.reserved import SET_BY_THE_PILOT

Scalar = bool | int | float | str


def _attribute_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f'"{name}" is not a ClassAd attribute name: use letters, digits and "_"')
    if SET_BY_THE_PILOT.fullmatch(name):
        raise ValueError(
            f'"{name}" is reserved: the pilot sets it, from the entry\'s own keys where it has them'
        )
    return name


def _scalar(value: object) -> Scalar:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ",".join(value)
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("must be one line, without control characters")
    if isinstance(value, int | float) and not abs(value) < 2**63:
        raise ValueError("is not a number that HTCondor can hold")
    if not isinstance(value, Scalar):
        raise ValueError("must be text, a number, true, false or a list of texts")
    return value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f'"{name}" is not the name of a variable: use letters, digits and "_"')
    return name


AttributeName = Annotated[str, AfterValidator(_attribute_name)]
_Value = Annotated[Scalar, PlainValidator(_scalar)]
Attributes = dict[AttributeName, _Value]
Variables = dict[Annotated[str, AfterValidator(_variable_name)], _Value]
