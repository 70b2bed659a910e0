"""ClassAd source put together with no more brackets than it needs."""

from collections.abc import Iterable

from kuntur.condor.expr_syntax import outline, scan


def tight(text: str) -> str:
    """Fit to be the operand of any operator."""
    outer = [token for token in scan(text).tokens if not token.depth]
    if outer[0].function:
        del outer[0]
    return text if len(outer) == 1 or [token.text for token in outer] == ["(", ")"] else f"({text})"


def all_of(parts: Iterable[str]) -> str:
    return _joined(parts, "&&", "true", "false")


def any_of(parts: Iterable[str]) -> str:
    return _joined(parts, "||", "false", "true")


def _joined(parts: Iterable[str], operator: str, neutral: str, decisive: str) -> str:
    kept = [part for part in dict.fromkeys(parts) if part.lower() != neutral]
    if decisive in kept:  # what comes before it stays, since that may be an error
        kept = kept[: kept.index(decisive) + 1]
    if len(kept) < 2:
        return kept[0] if kept else neutral
    return f" {operator} ".join(clause(part, operator) for part in kept)


def clause(text: str, operator: str = "&&") -> str:
    """Fit to stand beside others under && or ||."""
    outer = {token.text for token in scan(text).tokens if not token.depth}
    return f"({text})" if outer & {"?", "?:", "&&", "||"} - {operator} else text


def negated(text: str) -> str:
    operator, operands = outline(text)
    if opposite := {"=?=": "=!=", "=!=": "=?="}.get(operator):
        return f" {opposite} ".join(map(tight, operands))
    if operator == "!" and outline(operands[0]).operator:
        return operands[0]
    return {"true": "false", "false": "true"}.get(text) or f"!{tight(text)}"


def choice(condition: str, then: str, otherwise: str) -> str:
    return {"true": then, "false": otherwise}.get(
        condition
    ) or f"ifThenElse({condition}, {then}, {otherwise})"
