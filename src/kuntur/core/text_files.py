"""Reading a configuration file that a person wrote."""

from pathlib import Path

from kuntur.core.errors import BadInputError

LARGEST_FILE = 16 * 1024**2


def text_of(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise BadInputError(f"{file}: {error.strerror}") from None
    except ValueError:
        text = "\0"
    if "\0" in text:
        raise BadInputError(f"{file}: not UTF-8 text; save it as UTF-8")
    if len(text) > LARGEST_FILE:
        raise BadInputError(f"{file}: larger than the limit of 16 MB")
    return text
