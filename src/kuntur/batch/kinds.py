"""Tables of kuntur.toml whose `kind` names a back end, which adds keys of its own."""

import json
import re
from functools import cache, partial
from typing import Any

from pydantic import AfterValidator, PlainSerializer, PlainValidator, ValidationInfo, create_model

from kuntur.batch.backend import Backend, Options, Place, backend_class, backend_names
from kuntur.core.section import Section, plain_key
from kuntur.core.spelling import nearest


class OfKind(Section):
    kind: str

    @property
    def options(self) -> Options:
        model = backend_class(self.kind).options_model
        return model.model_construct(**{key: getattr(self, key) for key in model.model_fields})

    @property
    def site_key(self) -> str:
        """All that it takes to reach the batch system, even once the table has left the file."""
        return json.dumps([self.kind, self.options.model_dump(mode="json")], sort_keys=True)


@cache
def _site(key: str) -> tuple[type[Backend[Options]], Options]:
    kind, options = json.loads(key)
    return backend_class(kind), backend_class(kind).options_model.model_validate(options)


def same_site(one: str, other: str) -> bool:
    """A key from before a back end gained an option still names the same."""
    return one == other or _site(one) == _site(other)


def backend_at(site_key: str, place: Place) -> Backend[Options]:
    backend, options = _site(site_key)
    return backend(options, place)


@cache
def _model(base: type[OfKind], kind: str) -> type[OfKind]:
    model: type[OfKind] = create_model(kind, __base__=(base, backend_class(kind).options_model))  # type: ignore[arg-type]
    return model


def _validate(base: type[OfKind], example: str, table: Any, info: ValidationInfo) -> OfKind:
    if isinstance(table, base):
        return table
    if not isinstance(table, dict):
        raise ValueError(f"must be a table, such as {example}")
    key = next((key for key in table if plain_key(key) == "kind"), None)
    if key is None:
        guess = next((f' ("{key}" is not a key)' for key in table if nearest(key, ["kind"])), "")
        raise ValueError(f'"kind" is missing{guess}; choose from {", ".join(backend_names())}')
    kind = str(table[key]).strip().lower()
    return _model(base, kind).model_validate(table | {key: kind}, context=info.context)


def shaped(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text := " ".join(text.split()), re.ASCII):
            raise ValueError(f'"{text}" must look like {example}')
        return text

    return AfterValidator(check)


def by_kind(base: type[OfKind], example: str) -> PlainValidator:
    return PlainValidator(partial(_validate, base, example))


WITH_ALL_KEYS = PlainSerializer(lambda table: table.model_dump(mode="json"))
