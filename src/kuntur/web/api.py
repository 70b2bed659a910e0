"""The API's routes. Each is a function whose signature gives its parameters, its checks and its description."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import JsonSchemaMode

from kuntur.core.errors import BadInputError, KunturError
from kuntur.web.sources import Sources

Row = TypeVar("Row")
Function = TypeVar("Function", bound=Callable[..., Any])
Word = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=10**7)]

JSON = "application/json"


class NotFoundError(KunturError):
    """There is no such thing here."""


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: list[Row]
    more: bool

    @classmethod
    def of(cls, rows: list[Row], limit: int) -> "Page[Row]":
        """From up to one row more than the limit."""
        return cls(rows[:limit], len(rows) > limit)


@dataclass(frozen=True)
class Step:
    time: float
    text: str


@dataclass(frozen=True)
class Route:
    path: str
    function: Callable[..., Any]
    media_type: str

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", self.path))

    @cached_property
    def parameters(self) -> type[BaseModel]:
        _, *given = inspect.signature(self.function).parameters.values()
        known: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in given
        }
        return create_model("Parameters", __config__=ConfigDict(extra="forbid"), **known)

    @cached_property
    def result(self) -> TypeAdapter[Any]:
        return TypeAdapter(inspect.signature(self.function).return_annotation)


ROUTES: list[Route] = []


def route(path: str, media_type: str = JSON) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        ROUTES.append(Route(path, function, media_type))
        return function

    return register


def answer(sources: Sources, path: str, query: Mapping[str, str]) -> tuple[str, str]:
    """Its media type and text."""
    for each in ROUTES:
        if found := each.pattern.fullmatch(path):
            try:
                given = each.parameters.model_validate({**query, **found.groupdict()})
            except ValidationError as error:
                problem = error.errors()[0]
                raise BadInputError(f"{problem['loc'][0]}: {problem['msg']}") from None
            result = each.function(sources, **dict(given))
            return each.media_type, each.result.dump_json(
                result
            ).decode() if each.media_type == JSON else result
    raise NotFoundError("there is no such route; see /api/openapi.json")


@route("/api/openapi.json")
def description(_: Sources) -> dict[str, Any]:
    """This description."""
    mode: JsonSchemaMode = "serialization"
    results, shared = TypeAdapter.json_schemas(
        [(each.path, mode, each.result) for each in ROUTES], ref_template="#/components/schemas/{model}"
    )
    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Kuntur", "version": version("kuntur")},
        "security": [{"token": []}],
        "paths": {each.path: {"get": _operation(each, results[each.path, mode])} for each in ROUTES},
        "components": {
            "schemas": shared["$defs"] | {"Error": error},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(each: Route, result: dict[str, Any]) -> dict[str, Any]:
    in_path = each.pattern.groupindex
    error = {JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}
    return {
        "operationId": each.function.__name__,
        "summary": inspect.getdoc(each.function),
        "parameters": [
            {
                "name": name,
                "in": "path" if name in in_path else "query",
                "required": name in in_path,
                "schema": schema,
            }
            for name, schema in each.parameters.model_json_schema()["properties"].items()
        ],
        "responses": {
            "200": {"description": "The answer.", "content": {each.media_type: {"schema": result}}},
            "default": {
                "description": "400: bad input. 401: no token. 404: no such thing. 503: a source failed.",
                "content": error,
            },
        },
    }
