"""The three forms in which ``sample`` writes sequences, each of which the other commands read back."""

import csv
import json
import re
import tempfile
import warnings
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
_JSON_START, _SEPARATOR = '{"terminates":', re.compile("[,;\t]")
_MEMORY_PER_SYMBOL, _MEMORY_PER_BYTE = 200, 24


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
    lists = {"sequences": sequences} | ({} if actions is None else {"actions": actions})
    fields = [f'"{name}": [\n' + ",\n".join(map(json_text, rows)) + "\n]" for name, rows in lists.items()]
    return f"{_JSON_START} {json_text(sequences.terminates)}, {', '.join(fields)}}}"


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
    is_json, header = "".join(start.split()).startswith(_JSON_START), start.partition("\n")[0]
    headings = tuple(re.findall(r"\w+", header.lower()))
    if not is_json and not (_SEPARATOR.search(header) and headings in (_HEADINGS, _WITH_ACTIONS)):
        return None
    check_memory(_MEMORY_PER_BYTE * file.stat().st_size, f"Reading {file}", "Split the file into parts.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        content = json.loads(text) if is_json else {}
        lists = [content["sequences"], content.get("actions")] if is_json else _from_csv(text, headings)
        rows, actions = _labels(lists)
        flat = [label for row in rows for label in row]
        sequences = ph.as_sequences(flat, list(map(len, rows)), alphabet=set(flat))
        sequences = sequences if is_json else relabelled(sequences, with_integers(sequences.alphabet))
        sequences = sequences.recode(set(sequences.alphabet)).with_terminates(content.get("terminates"))
        return ph.as_sequences(sequences, actions=actions and list(map(list, actions)))
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise InputError(f"{file} only begins as the output of sample ({error}). Write it again.") from None


def _labels(value: Any) -> Any:
    return tuple(map(_labels, value)) if isinstance(value, list) else value


def _from_csv(text: str, headings: tuple[str, ...]) -> list[Any]:
    """Return the symbols of each sequence, as text, and any actions."""
    header, *lines = text.split("\n")
    # If it is as it was written, with or without quotes, spaces around a label are part of it.
    is_edited = header.replace('"', "") != ",".join(headings)
    steps: dict[str, list[tuple[Any, ...]]] = {}
    for row in csv.reader(lines, delimiter=_SEPARATOR.findall(header)[0], skipinitialspace=is_edited):
        if len(row) > len(headings):
            raise ValueError(f"a row has {len(row)} cells")
        cells = [(cell.strip() if is_edited else cell).removeprefix("'") for cell in row]
        number, step, symbol, action, *_ = cells + [""] * len(_WITH_ACTIONS)
        if "".join(row).strip():
            steps.setdefault(number, []).extend([(int(step), symbol, action)] if step else [])
    if not steps:
        raise ValueError("it has no rows")
    symbols, actions = ([[step[at] for step in sorted(each)] for each in steps.values()] for at in (1, 2))
    names = list({action for row in actions for action in row} - {""})
    typed = dict(zip(names, with_integers(names), strict=True))
    return [symbols, [list(map(typed.get, row)) for row in actions] if names else None]
