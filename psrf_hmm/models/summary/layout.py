"""A summary as a list of tables, and its two forms: text and HTML."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

_WIDTH = 100
_INDENT = _GAP = "  "
_NARROWEST = 36  # A last column of words wraps if it has so much room, and otherwise moves to a block below.


class Section(NamedTuple):
    """A table under a title, with notes under it. No text in it is read as markup.

    Each row begins with its name. A list of facts has no ``headings``. ``align`` has "<" for a column of
    words, which is the default, and ">" for one of figures.
    """

    title: str
    rows: Sequence[Sequence[str]] = ()
    headings: Sequence[str] = ()
    align: str = ""
    notes: Sequence[str] = ()


class Summary:
    """What ``summary()`` returns. It prints as text, and shows as tables in a notebook."""

    def __init__(self, title: str, sections: Iterable[Section]) -> None:
        self.title = title
        self.sections = tuple(section for section in sections if section.rows or section.notes)

    def __repr__(self) -> str:
        title = _wrapped(self.title, _WIDTH)
        lines = [*title, "=" * max(map(cell_len, title))]
        for section in self.sections:
            notes = (line for note in section.notes for line in _wrapped(note, _WIDTH - len(_INDENT)))
            body = (_INDENT + line for line in (*_table_lines(section), *notes))
            lines += ["", *_wrapped(section.title, _WIDTH), *body]
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> str:
        # The classes stop a notebook from typesetting a label that holds dollar signs.
        title, body = escape(_printable(self.title)), "".join(map(_html, self.sections))
        return f'<div class="tex2jax_ignore mathjax_ignore"><h3>{title}</h3>{body}</div>'


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _wrapped(text: str, width: int) -> list[str]:
    """Return lines that take at most ``width`` cells of a terminal, where a Chinese character takes two."""
    text = _printable(text)
    for most in range(width, 0, -1):
        lines = textwrap.wrap(text, most, break_on_hyphens=False)
        if all(cell_len(line) <= width for line in lines):
            break
    return lines or [""]


def _table_lines(section: Section) -> Iterator[str]:
    """Yield the table. One that is too wide goes on in blocks below, each beginning with the names."""
    rows = [list(map(_printable, row)) for row in (section.headings, *section.rows) if row]
    if not section.rows:
        return
    align = section.align.ljust(len(rows[0]), "<")
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    widths[0] = min(widths[0], _WIDTH - _NARROWEST - 2 * len(_GAP))
    blocks, room = [[0]], (whole := _WIDTH - len(_INDENT) - widths[0] - len(_GAP))
    for column in range(1, len(widths)):
        if min(widths[column], _NARROWEST if align[column] == "<" else whole) > room:
            blocks.append([0])
            room = whole
        blocks[-1].append(column)
        widths[column] = min(widths[column], room)
        room -= widths[column] + len(_GAP)
    for number, block in enumerate(blocks):
        yield from [""] * (number > 0)
        for place, row in enumerate(rows):
            cells = [_wrapped(row[column], max(widths[column], 1)) for column in block]
            for line in range(max(map(len, cells))):
                texts = ("".join(cell[line : line + 1]) for cell in cells)
                yield _GAP.join(_padded(t, widths[c], align[c]) for t, c in zip(texts, block, strict=True))
            if place == 0 and section.headings:
                yield _GAP.join("-" * widths[column] for column in block)


def _padded(text: str, width: int, align: str) -> str:
    return set_cell_size(text, width) if align == "<" else " " * (width - cell_len(text)) + text


def _html(section: Section) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("right" if side == ">" else "left" for side in section.align.ljust(len(cells)))
        tags = ["th", *[tag] * (len(cells) - 1)]
        parts = zip(tags, sides, map(escape, map(_printable, cells)), strict=True)
        return "<tr>" + "".join(f'<{t} style="text-align: {s}">{x}</{t}>' for t, s, x in parts) + "</tr>"

    head = f"<thead>{row(section.headings, 'th')}</thead>" if section.headings else ""
    body = "".join(row(cells, "td") for cells in section.rows)
    table = f"<table>{head}<tbody>{body}</tbody></table>" if body else ""
    notes = "".join(f"<p>{escape(_printable(note))}</p>" for note in section.notes)
    return f"<h4>{escape(_printable(section.title))}</h4>{table}{notes}"
