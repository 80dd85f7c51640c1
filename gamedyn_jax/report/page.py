"""The parts of a report, and how they become one HTML file that needs no other."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import gamedyn_jax
from gamedyn_jax.core.display import printable
from gamedyn_jax.core.output import inert
from gamedyn_jax.core.storage import atomic_path

# Browsers draw the text, so any alphabet shows. The salt makes the same report the same bytes.
_LOOK: Any = {"svg.fonttype": "none", "svg.hashsalt": "gamedyn", "font.size": 9.5}
_METADATA = ("Creator", "Date", "Format", "Type")


class Download(NamedTuple):
    """A link to a CSV file that the page itself holds."""

    table: pd.DataFrame
    file: str
    text: str

    def address(self) -> str:
        """The file as a data URL."""
        data = inert(self.table).to_csv(index=False, lineterminator="\n").encode()
        return f"data:text/csv;charset=utf-8;base64,{base64.b64encode(data).decode()}"


class Picture(NamedTuple):
    """A plot, drawn when the page is written."""

    draw: Callable[[Axes], Any]
    caption: str
    wide: bool = False

    def address(self) -> str:
        """The plot as a data URL."""
        image = io.BytesIO()
        with matplotlib.rc_context(_LOOK), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure = Figure((9.6, 3.0) if self.wide else (4.7, 2.9), layout="tight")
            self.draw(figure.subplots())
            figure.savefig(image, format="svg", metadata=dict.fromkeys(_METADATA))
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


class Card(NamedTuple):
    """A few labelled sentences about one thing, which a phone shows better than a table's row."""

    heading: str
    facts: dict[str, str]


class Section(NamedTuple):
    """A heading over paragraphs, cards, tables and rows of pictures."""

    title: str
    parts: Sequence[str | Card | pd.DataFrame | Download | list[Picture]]


def number(value: Any) -> str:
    """Three significant digits, or the whole number if it has more; a dash if it is missing."""
    if not np.isfinite(value):
        return "\N{EN DASH}"
    if abs(value) >= 100 or isinstance(value, int | np.integer):
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def rough(value: float) -> str:
    """An estimate, to three significant digits."""
    return number(float(f"{value:.3g}"))


def heads(value: float) -> str:
    """`rough` for a number of people, which is whole unless it is small."""
    return rough(round(value, None if value >= 10 else 1))


def capital(text: str) -> str:
    """`text` with a capital first letter, and the rest as it is."""
    return text[:1].upper() + text[1:]


def share(value: float, signed: bool = False) -> str:
    """A percentage, with a decimal where it is small or nearly all."""
    if not np.isfinite(value):
        return number(value)
    fine = 0 < abs(value) < 0.0995 or 0.99 < value < 1
    return f"{value:{'+' if signed else ''}.{int(fine)}%}"


def listed(items: Sequence[Any]) -> str:
    """Such as "4, 7 and 9"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def sample(sizes: np.ndarray, players: int, rows: int) -> np.ndarray:
    """The positions of random players, at most so many and with about so many rows in all."""
    count = np.clip(rows * len(sizes) // max(sizes.sum(), 1), min(players, 100), players)
    return np.sort(np.random.default_rng(0).permutation(len(sizes))[:count])


def reading(summary: pd.Series, introduction: str) -> Section:
    """What a log's or a panel's summary counts."""
    found = summary[summary > 0]
    table = pd.DataFrame({"What": found.index, "Count": found.to_numpy()})
    return Section("What was read and cleaned", [introduction, table])


def write(
    path: str | os.PathLike[str],
    title: str,
    headline: str,
    cautions: Sequence[str],
    sections: Sequence[Section],
) -> None:
    """Write the page whole or not at all. All text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value if isinstance(value, str) else number(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("page.html").render(
        title=title,
        headline=headline,
        cautions=cautions,
        sections=sections,
        version=gamedyn_jax.__version__,
    )
    with atomic_path(path) as scratch:
        scratch.write_text(html, encoding="utf-8")
