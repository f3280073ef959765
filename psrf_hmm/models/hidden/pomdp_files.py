"""Reading a POMDP from A. Cassandra's text format."""

import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from os import PathLike
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.readers.files import naming, opened

_SIZES = ("actions", "states", "observations")
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_KEYWORDS = {*_SIZES, *_AXES, "discount", "values", "start", "start include", "start exclude"}
_WORD = re.compile(r"start\s+(?:in|ex)clude(?=\s*:)|[^\s:]+|:")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_ROUNDING = 1e-4  # Files give probabilities to a few decimals.
_BYTES_A_NAME = 300


class _Word(str):
    """A word that knows its line."""

    line: int

    def error(self, fault: str) -> InputError:
        return InputError(f"Line {self.line}: {fault}")

    def whole(self) -> int | None:
        """The word as a count or an index, if it is one."""
        return int(self) if re.fullmatch("[0-9]{1,30}", self) else None


def read_pomdp(path: str | PathLike[str]) -> ControlledHMM:
    """Read a file in A. Cassandra's POMDP format, which may be gzipped.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    ControlledHMM
        With the file's names, or numbers from 0. Costs become negative ``rewards``.

    Raises
    ------
    InputError
        It names the line. Its subclass ``TooLargeError`` means that the sizes would not fit in memory.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "coin.pomdp")
    ...     _ = path.write_text("states: 1 actions: toss observations: h t T: * identity O: * uniform")
    ...     read_pomdp(path).top_k(action="toss")
    [('h', 0.5), ('t', 0.5)]
    """
    if not isinstance(path, str | PathLike):
        raise InputTypeError(f"path is of type {type(path).__name__}. Give the path of a POMDP file.")
    with naming(path), opened(path) as stream, TextIOWrapper(stream, "utf-8-sig") as lines:
        pomdp = _Pomdp()
        for keyword, *words in _statements(lines):
            pomdp.read(keyword, words[1:])
        return pomdp.model()


def _statements(lines: Iterable[str]) -> Iterator[list[_Word]]:
    """Yield each keyword with its colon and the words after that. Line breaks mean nothing in this format."""
    words: list[_Word] = []
    for number, line in enumerate(lines, 1):
        for text in _WORD.findall(line.partition("#")[0]):
            # A word between two colons is a name, even if it is spelt like a keyword.
            if text == ":" and len(words) > 2 and words[-2] != ":":
                yield words[:-1]
                words = words[-1:]
            if len(words) == 1 and (words[0] not in _KEYWORDS or text != ":"):
                known = ", ".join(f"'{name}:'" for name in sorted(_KEYWORDS))
                raise words[0].error(f"{words[0][:40]!r} is not a keyword and a colon. Write one of {known}.")
            words.append(_Word(" ".join(text.split())))
            words[-1].line = number
    yield from filter(None, [words])


def _numbers(keyword: _Word, words: list[_Word], count: int) -> Floats:
    for word in words:
        if not _NUMBER.fullmatch(word) or not np.isfinite(float(word)):
            raise word.error(f"{word[:40]!r} stands where {keyword} needs a number. Correct it.")
        if keyword != "R" and not 0 <= float(word) <= 1 + _ROUNDING:
            raise word.error(f"{word} is out of range for {keyword}. Give a number from 0 to 1.")
    if len(words) != count:
        raise keyword.error(f"{keyword} is followed by {len(words)} numbers. Give {count}.")
    return np.array(list(map(float, words)))


class _Pomdp:
    """What the statements so far have said."""

    def __init__(self) -> None:
        self.places: dict[str, dict[Any, int]] = {}  # The place of each action, state and observation.
        self.discount: float | None = None
        self.sign = 1.0
        self.tables: dict[str, Floats] = {}  # T, O, R and start.
        self.lines: dict[str, Any] = {}  # The last line that wrote to each row of T and O.

    def read(self, keyword: _Word, words: list[_Word]) -> None:
        if not words:
            raise keyword.error(f"nothing follows '{keyword[:40]}:'. Complete it.")
        for axis in _SIZES if keyword in _AXES else ["states"] * keyword.startswith("start"):
            if axis not in self.places:
                raise keyword.error(f"{keyword} needs '{axis}:' before it. Add that line, or move it up.")
        if keyword in _AXES:
            self._entry(keyword, words)
        elif keyword in _SIZES:
            self._declare(keyword, words)
        elif keyword == "discount":
            self.discount = float(_numbers(keyword, words, 1)[0])
        elif keyword != "values":
            self.tables["start"] = self._start(keyword, words)
        elif words in (["reward"], ["cost"]):
            self.sign = 1.0 if words == ["reward"] else -1.0
        else:
            raise keyword.error("write 'values: reward' or 'values: cost'.")

    def model(self) -> ControlledHMM:
        for axis in (axis for axis in _SIZES if axis not in self.places):
            raise InputError(f"The file has no line '{axis}:'. Add their number or their names.")
        actions, states, symbols = (list(self.places[axis]) for axis in _SIZES)
        for name, lines in self.lines.items():
            sums = self.tables[name].sum(axis=2)
            for action, state in np.argwhere(np.abs(sums - 1) > _ROUNDING)[:1]:
                row, line = f"the row '{name}: {actions[action]} : {states[state]}'", lines[action, state]
                fault = f"Line {line}: {row}, last set here, sums to {sums[action, state]:.6g}"
                raise InputError(fault if line else f"No line gives {row}", ". Make it sum to 1.")
            self.tables[name] /= sums[..., None]
        arrays = self.tables["start"], self.tables["T"], self.tables["O"]
        rewards = self.sign * self.tables["R"] + 0.0
        return ControlledHMM(*arrays, symbols, actions, states, rewards=rewards, discount=self.discount)

    def _declare(self, axis: _Word, words: list[_Word]) -> None:
        size = words[0].whole() if len(words) == 1 else None
        if axis in self.places:
            raise axis.error(f"{axis} are declared a second time. Remove one of the lines.")
        if size == 0:
            raise axis.error(f"there are 0 {axis}. Give at least one.")
        sizes = {name: len(places) for name, places in self.places.items()} | {axis: size or len(words)}
        n_actions, k, n_symbols = (sizes.get(name, 1) for name in _SIZES)
        needed = 40 * n_actions * k * (k + n_symbols) + _BYTES_A_NAME * sum(sizes.values())
        check_memory(needed, f"Line {axis.line}: a model with so many {axis}", "Check the number.")
        labels = range(size) if size else map(str, words)
        places = self.places[axis] = {label: at for at, label in enumerate(labels)}
        for at, word in enumerate(() if size else words):
            # Whole numbers may name only their own places, or a later one could mean either.
            if places[word] != at or word in ("*", ":") or (_NUMBER.fullmatch(word) and word.whole() != at):
                raise word.error(f"{word!r} cannot name one of the {axis}. Give distinct words, or a count.")
        if axis == "states":
            self.tables["start"] = np.full(k, 1 / k)
        if len(sizes) == len(_SIZES):
            self.lines = {name: np.zeros((n_actions, k), np.int64) for name in "TO"}
            self.tables |= {"T": np.zeros((n_actions, k, k)), "O": np.zeros((n_actions, k, n_symbols))}
            self.tables["R"] = np.zeros((1, 1, 1, 1))

    def _place(self, word: _Word, axis: str) -> int | slice:
        place = self.places[axis].get(word, word.whole())
        if word != "*" and (place is None or place >= len(self.places[axis])):
            raise word.error(f"{word[:40]!r} is not one of the {axis}. Give a name, its number from 0, or *.")
        return slice(None) if place is None else place

    def _start(self, keyword: _Word, words: list[_Word]) -> Floats:
        start, first = np.zeros(k := len(self.places["states"])), words[0]
        is_index = len(words) == 1 and first.whole() is not None and (k > 1 or first.whole() == 0)
        if keyword == "start" and words == ["uniform"]:
            start += 1
        elif keyword == "start" and _NUMBER.fullmatch(first) and not is_index:
            if abs((start := _numbers(keyword, words, k)).sum() - 1) > _ROUNDING:
                raise keyword.error(f"start sums to {start.sum():.6g}. Make it sum to 1.")
        else:
            for word in words:
                start[self._place(word, "states")] = 1
            if not (start := 1 - start if keyword == "start exclude" else start).any():
                raise keyword.error("every state is excluded. Leave one to start in.")
        return start / start.sum()

    def _entry(self, name: _Word, words: list[_Word]) -> None:
        axes, n_given = _AXES[name], 1
        while 2 * n_given < len(words) and words[2 * n_given - 1] == ":":
            n_given += 1
        if not len(axes) - 2 <= n_given <= len(axes):
            raise name.error(f"{name} has {n_given} fields. Give {len(axes) - 2} to {len(axes)}.")
        index = tuple(self._place(words[2 * at], axes[at]) for at in range(n_given))
        sizes = [len(self.places[axis]) for axis in axes]
        shape, rest = sizes[n_given:], words[2 * n_given - 1 :]
        if rest == ["uniform"] and shape and name != "R":
            values: Floats = np.full(shape[-1], 1 / shape[-1])
        elif rest == ["identity"] and shape == [sizes[1]] * 2 and name != "R":
            values = np.eye(shape[0])
        elif rest == ["reset"] and shape and name == "T":
            values = self.tables["start"]
        else:
            values = _numbers(name, rest, int(np.prod(shape))).reshape(shape)
        if name != "R":
            self.lines[name][index[:2]] = np.squeeze([word.line for word in rest[:: sizes[2]]])
        else:  # An axis of the rewards keeps size 1 until a line tells its entries apart.
            for at in (at for at, place in enumerate(index) if isinstance(place, slice)):
                sizes[at] = self.tables["R"].shape[at]
            if tuple(sizes) != self.tables["R"].shape:
                check_memory(32 * np.prod(sizes, dtype=float), f"Line {name.line}: R", "Use more * fields.")
                self.tables["R"] = np.broadcast_to(self.tables["R"], sizes).copy()
        self.tables[name][index] = values
