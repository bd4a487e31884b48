"""Output for people. Users' text stays text: Rich's markup is off, and control characters are spelled out."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from multifr.audit import words

MISSING = "–"

# Control characters, line separators, the marks that reorder text, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPED_WIDTH = 160


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    return console


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(inert(text), style), soft_wrap=True)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def note(text: str) -> None:
    """On standard error, so that it never mixes with `--json`."""
    _console(stderr=True).print(Text(inert(text)), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], *, left: Sequence[int] = (0,)) -> None:
    """Columns whose positions are not in `left` hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for position, name in enumerate(columns):
        table.add_column(Text(inert(name)), justify="left" if position in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    _console().print(table)


def figure(value: float | None, form: str = ".3f") -> str:
    return MISSING if value is None else format(value, form)


def percent(value: float | None) -> str:
    return MISSING if value is None else words.percent(value)


@contextmanager
def working(what: str) -> Iterator[None]:
    with _console(stderr=True).status(Text(inert(what))):
        yield


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields a function of the fraction done and the stage. Without a terminal it prints each stage once."""
    console = _console(stderr=True)
    columns = SpinnerColumn(), TextColumn(title), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    stage_column = TextColumn("{task.description}", markup=False)
    stages_seen: set[str] = set()
    with Progress(*columns, stage_column, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def advance(fraction: float, stage: str) -> None:
            bar.update(task, completed=fraction, description=inert(stage))
            if bar.disable and stage not in stages_seen:
                stages_seen.add(stage)
                note(f"{title}: {stage}")

        yield advance
