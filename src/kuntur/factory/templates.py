"""Saying once what many entries share."""

from typing import Any

from kuntur.core.section import plain_key
from kuntur.core.spelling import unknown


def with_templates(factory: Any) -> Any:
    """[factory], with each entry's defaults and templates written into it. What is malformed is left to the model."""
    if not isinstance(factory, dict):
        return factory
    spelled = {plain_key(key): key for key in factory}
    entries, defaults, templates = (
        factory.get(spelled.get(key), {}) for key in ("entries", "defaults", "templates")
    )
    if not all(isinstance(table, dict) for table in (entries, defaults, templates)) or not entries:
        return factory
    return factory | {
        spelled["entries"]: {
            name: _entry(name, entry, defaults, templates) for name, entry in entries.items()
        }
    }


def _entry(name: str, entry: Any, defaults: dict[str, Any], templates: dict[str, Any]) -> Any:
    if not isinstance(entry, dict):
        return entry
    use: Any = next((value for key, value in entry.items() if plain_key(key) == "use"), [])
    merged = defaults
    for each in use if isinstance(use, list) else [use]:
        if not isinstance(each, str) or not isinstance(templates.get(each), dict):
            raise ValueError(f"entries.{name}.use: {unknown('template', str(each), templates)}")
        merged = _over(merged, templates[each])
    return _over(merged, {key: value for key, value in entry.items() if plain_key(key) != "use"})


def _over(below: dict[str, Any], above: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    under = {plain_key(key): value for key, value in below.items()}
    replaced = set(map(plain_key, above))
    result = {key: value for key, value in below.items() if plain_key(key) not in replaced}
    for key, value in above.items():
        merges = not depth and isinstance(value, dict) and isinstance(under.get(plain_key(key)), dict)
        result[key] = _over(under[plain_key(key)], value, 1) if merges else value
    return result
