"""Text as words of a shell script."""

import re
import shlex
from importlib import resources

from kuntur.gateway.description import JobError

NEWLINE = "kuntur_newline='\n'\n"  # every script starts with this
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)


def quoted(*words: str) -> str:
    """On one line, so that no text can pass for a batch system's directive or end a here-document."""
    if any("\0" in word for word in words):
        raise JobError("an argument or a variable holds a null character")
    literal = ("'" + word.replace("'", "'\\''") + "'" for word in words)
    return " ".join(literal).replace("\n", "'\"$kuntur_newline\"'")


def expanding(text: str) -> str:
    """One word, in which $NAME and ${NAME} are expanded, and nothing else."""
    parts = _VARIABLE.split(text)
    names = [f'"${{{bare or braced}}}"' for bare, braced in zip(parts[1::3], parts[2::3], strict=True)]
    return "".join(quoted(literal) + name for literal, name in zip(parts[::3], [*names, ""], strict=True))


def is_one_command(text: str) -> bool:
    unquoted = re.sub(r"""'[^']*'|"(?>(?:[^"\\]|\\.)*)"|\\.""", "x", text, flags=re.DOTALL)
    return not re.search(r"[;&|<>\n]|^\s*\w+=", unquoted)


def verbatim(text: str) -> str:
    """One word of the site's own text, with its lines as they are."""
    return shlex.quote(text)


def template(name: str) -> str:
    """Without its comments."""
    text = resources.files(__package__).joinpath(name).read_text()
    return re.sub(r"(?m)^ *(#.*)?\n", "", text)
