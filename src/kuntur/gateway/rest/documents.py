"""Replies as JSON, XML or HTML, from one tree. As in ARC, every value is text."""

import json
import re
from collections.abc import Mapping
from html import escape
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

# What XML cannot hold even when escaped.
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

Tree = Mapping[str, Any]  # a value is text, a tree or a list of either; None is left out


class Items(list[Any]):
    """A list that version 1.1 keeps a list in JSON, however short. Any other list of one is its item."""


def reply(request: Request, root: str, tree: Tree, status: int = 200) -> Response:
    wanted = re.search(
        r"application/json|(text|application)/xml|text/html", request.headers.get("accept", "")
    )
    if wanted and wanted[0].endswith("json"):
        plain = _plain(tree, request.path_params.get("version") != "1.0")
        return Response(json.dumps(plain) if plain else "", status, media_type="application/json")
    if wanted and wanted[1]:
        return Response(xml(root, tree), status, media_type=wanted[0])
    page = (
        f"<!DOCTYPE html><title>{root}</title><pre>{escape(json.dumps(_plain(tree, True), indent=2))}</pre>"
    )
    return Response(page, status, media_type="text/html")


def _plain(value: Any, arrays: bool) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        items = [_plain(item, arrays) for item in value]
        return (
            items if len(items) > 1 or (arrays and isinstance(value, Items)) else items[0] if items else None
        )
    if isinstance(value, Mapping):
        pairs = ((key, _plain(item, arrays)) for key, item in value.items() if item is not None)
        return {key: item for key, item in pairs if item is not None}
    return str(value)


def xml(root: str, tree: Tree, attributes: str = "") -> str:
    return _NOT_XML.sub("\ufffd", f'<?xml version="1.0"?>\n<{root}{attributes}>{_inside(tree)}</{root}>\n')


def _inside(value: Any) -> str:
    if not isinstance(value, Mapping):
        return escape(str(value), quote=False)
    return "".join(
        f"<{name}>{_inside(item)}</{name}>"
        for name, items in value.items()
        for item in (items if isinstance(items, list) else [items])
        if item is not None
    )
