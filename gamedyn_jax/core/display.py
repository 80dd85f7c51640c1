"""What terminals and notebooks show: a title with a few facts, and progress bars."""

import sys
from collections.abc import Mapping
from html import escape

from tqdm.auto import tqdm


def as_text(title: str, facts: Mapping[str, object]) -> str:
    """Aligned lines for a terminal. Control characters in users' text are spelt out."""
    width = max(map(len, facts), default=0)
    lines = [title, *(f"  {name:<{width}}  {_cell(value)}" for name, value in facts.items())]
    return "\n".join(map(printable, lines))


def as_html(title: str, facts: Mapping[str, object]) -> str:
    """A table for a notebook, with every piece of text escaped."""
    rows = "".join(
        f"<tr><th>{escape(name)}</th><td>{escape(_cell(value))}</td></tr>"
        for name, value in facts.items()
    )
    return f"<table><caption>{escape(title)}</caption>{rows}</table>"


def printable(text: str) -> str:
    """`text` with the characters that a terminal would act on written as escapes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def progress_bar(total: int | None, description: str, enabled: bool = True) -> tqdm:
    """A bar that shows in terminals and notebooks, and stays quiet when output is piped."""
    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(total=total, desc=description, disable=not (enabled and watched), leave=False)
