import re

from support.grid import CHECKOUT


def test_no_group_has_a_possessive_quantifier():
    """Debian 12's Python 3.11.2 matches (...)*+ wrongly. (?>(...)*) means the same, and works."""
    files = list((CHECKOUT / "src").rglob("*.py"))
    assert files
    assert [
        file.name for file in files if re.search(r"(?<!\\)\)([*+?]|\{[\d,]+\})\+", file.read_text())
    ] == []
