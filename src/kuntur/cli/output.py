"""Showing results: tables or JSON on standard output, everything else on standard error."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def printable(text: object) -> str:
    """Text from jobs and nodes must not steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in str(text))


def say(text: str) -> None:
    _write(printable(text) + "\n")


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # that nobody reads the progress is no reason to stop the work
        click.echo(text, nl=False, err=True)


def show(text: str) -> None:
    click.echo(printable(text))


def agreed(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        return False


def local_time(moment: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)) if moment else ""


def show_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2, default=str))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The last column is not padded, so a long one wraps as the terminal likes."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Appears with the first report. Without a terminal each stage is a line."""
    with contextlib.ExitStack() as stack:
        bar, stage = None, ""

        def report(doing: str, share: float) -> None:
            nonlocal bar, stage
            if not os.isatty(2):
                if doing != stage:
                    say(f"{doing}...")
            else:
                if bar is None:
                    from rich.console import Console
                    from rich.progress import Progress

                    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                    bar.add_task(doing, total=1)
                bar.update(bar.task_ids[0], description=doing, completed=share)
            stage = doing

        yield report


class StatusLine:
    """One line that is redrawn on a terminal. In a file it is written again when it changes, at most every second."""

    def __init__(self) -> None:
        self._live = os.isatty(2)
        self._text = ""
        self._quiet_until = 0.0

    def update(self, text: str) -> None:
        if text != self._text and (self._live or time.monotonic() > self._quiet_until):
            self._text, self._quiet_until = text, time.monotonic() + 1
            self._draw()

    def interject(self, text: str) -> None:
        self._erase()
        say(text)
        if self._live:
            self._draw()

    def finish(self, text: str = "") -> None:
        self._erase()
        if text and (self._live or text != self._text):
            say(text)
        self._text = ""

    def _draw(self) -> None:
        self._erase()
        _write(self._text[: shutil.get_terminal_size().columns - 1] if self._live else self._text + "\n")

    def _erase(self) -> None:
        if self._live:
            _write("\r\x1b[K")
