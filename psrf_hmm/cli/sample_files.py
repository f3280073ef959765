"""The three forms in which ``sample`` writes sequences, each of which the other commands read back."""

import csv
import json
import re
import tempfile
import warnings
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psrf_hmm as ph
from psrf_hmm.cli.labels import matched, relabelled, with_integers
from psrf_hmm.cli.output import Style, complain, csv_text, json_text
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory

if TYPE_CHECKING:
    from psrf_hmm.sequences.ragged import Sequences

_HEADINGS = ("sample", "step", "symbol")
_WITH_ACTIONS = (*_HEADINGS, "action")
_JSON_START = '{"terminates":'
_MEMORY_PER_SYMBOL = 200
_MEMORY_PER_BYTE = 24


def sample_text(sequences: "Sequences", style: Style) -> str:
    """Return the sequences as CSV, as JSON, or as lines of words where those would read back the same."""
    check_memory(_MEMORY_PER_SYMBOL * sequences.n_positions, "Writing the sample", "Lower -n or --length.")
    actions = sequences.actions
    if style.as_csv or (style.as_table and actions is not None):
        columns = [sequences] if actions is None else [sequences, actions]
        rows = [
            (number, *step)
            for number, parts in enumerate(zip(*columns, strict=True), start=1)
            for step in (zip(count(1), *parts) if parts[0] else [(None,) * (1 + len(parts))])
        ]
        return csv_text([_HEADINGS if actions is None else _WITH_ACTIONS, *rows])
    if style.as_table:
        text = "\n".join(" ".join(map(str, sequence)) for sequence in sequences)
        if _reads_back(text, sequences):
            return text
        complain("warning", "Lines of words would not read back as these sequences, so they are in JSON.")
    text = f'{_JSON_START} {json_text(sequences.terminates)}, "sequences": {_json_lines(sequences)}'
    return text + ("}" if actions is None else f', "actions": {_json_lines(actions)}}}')


def _json_lines(rows: Iterable[list[Any]]) -> str:
    return "[\n" + ",\n".join(map(json_text, rows)) + "\n]"


def _reads_back(text: str, sequences: "Sequences") -> bool:
    if not all(str(label).isprintable() for label in sequences.alphabet):
        return False
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error"):
        path = Path(folder, "sample.txt")
        path.write_text(text, encoding="utf-8")
        try:
            read = matched(ph.read_sequences(path), sequences.alphabet).recode(sequences.alphabet)
        except (InputError, Warning):
            return False
    return read.with_terminates(sequences.terminates) == sequences


def read_sample(file: Path) -> "Sequences | None":
    """Return the sequences in JSON or CSV that ``sample`` wrote, or None if this is another kind of file."""
    if not file.is_file():
        return None
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        start = stream.read(100)
    is_json = "".join(start.split()).startswith(_JSON_START)
    headings = tuple(re.findall(r"\w+", start.partition("\n")[0].lower()))
    is_csv = headings in (_HEADINGS, _WITH_ACTIONS) and set(start.partition("\n")[0]) & set(",;\t")
    if not (is_json or is_csv):  # Without separators, the headings would be a sequence.
        return None
    check_memory(_MEMORY_PER_BYTE * file.stat().st_size, f"Reading {file}", "Split the file into parts.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        return _from_json(text) if is_json else _from_csv(text, headings)
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise InputError(
            f"{file} begins as the output of sample, but does not go on so ({error}). Write it again."
        ) from None


def _from_json(text: str) -> "Sequences":
    content = json.loads(text)
    sequences = _joined([list(map(_label, row)) for row in content["sequences"]])
    actions = [list(map(_label, row)) for row in content["actions"]] if "actions" in content else None
    return ph.as_sequences(sequences, actions=actions).with_terminates(content["terminates"])


def _label(value: Any) -> Any:
    return tuple(map(_label, value)) if isinstance(value, list) else value


def _from_csv(text: str, headings: tuple[str, ...]) -> "Sequences":
    from psrf_hmm.readers.tables import grid

    header, *lines = text.split("\n")
    # If it is as it was written, with or without quotes, spaces around a label are part of it.
    if header in (csv_text([headings]), ",".join(headings)):
        rows = [row for row in csv.reader(lines) if "".join(row).strip()]
    else:
        rows = list(grid.read_rows(text, grid.separator_of(header)).values())[1:]
    if not rows:
        raise ValueError("it has no rows")
    steps: dict[str, list[tuple[int, list[str]]]] = {}
    for row in rows:
        if len(row) > len(headings):
            raise ValueError(f"a row has {len(row)} cells")
        number, step, *labels = row + [""] * (len(headings) - len(row))
        steps.setdefault(number, []).extend([(int(step), labels)] if step else [])

    def column(place: int) -> "Sequences":
        cells = [[labels[place].removeprefix("'") for _, labels in sorted(each)] for each in steps.values()]
        sequences = _joined(cells)
        return relabelled(sequences, with_integers(sequences.alphabet))

    if headings == _HEADINGS:
        return column(0)
    actions = [[None if action == "" else action for action in row] for row in column(1)]
    return ph.as_sequences(column(0), actions=actions)


def _joined(rows: list[list[Any]]) -> "Sequences":
    from psrf_hmm.sequences.ragged import offsets_of

    codes: dict[Any, int] = {}
    flat = [codes.setdefault(label, len(codes)) for row in rows for label in row]
    sequences = ph.Sequences(flat, offsets_of(list(map(len, rows))), list(codes))
    return sequences.recode(set(codes))  # An alphabet sorts a set.
