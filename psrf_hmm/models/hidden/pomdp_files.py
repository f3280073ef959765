"""Reading a POMDP from A. Cassandra's text format."""

import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from os import PathLike
from typing import Any, NamedTuple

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
_BYTES_A_NAME, _MOST_DIGITS = 200, 30


class _Word(NamedTuple):
    text: str
    line: int

    def error(self, fault: str) -> InputError:
        return InputError(f"Line {self.line}: {fault}")

    def whole(self) -> int | None:
        """The word as a count or an index, if it is one."""
        if not (self.text.isascii() and self.text.isdigit()):
            return None
        return int(self.text.lstrip("0")[:_MOST_DIGITS] or "0")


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
        for keyword, words in _statements(lines):
            pomdp.read(keyword, words)
        return pomdp.model()


def _statements(lines: Iterable[str]) -> Iterator[tuple[_Word, list[_Word]]]:
    """Yield each keyword with the words after its colon. Line breaks mean nothing in this format."""
    keyword, words = None, list[_Word]()
    for number, line in enumerate(lines, 1):
        for text in _WORD.findall(line.partition("#")[0]):
            # A word between two colons is a name, even if it is spelt like a keyword.
            begins = text == ":" and words and (words[-2].text != ":" if len(words) > 1 else keyword is None)
            if begins:
                following = words.pop()
                if following.text not in _KEYWORDS:
                    raise following.error(
                        f"{following.text!r} is not a keyword. Write one of {', '.join(sorted(_KEYWORDS))}."
                    )
                if keyword is not None:
                    yield keyword, words
                keyword, words = following, []
            elif keyword is None and words:
                raise _stray(words[0])
            else:
                words.append(_Word(" ".join(text.split()), number))
    if keyword is not None:
        yield keyword, words
    elif words:
        raise _stray(words[0])


def _stray(word: _Word) -> InputError:
    return word.error(f"{word.text[:40]!r} is no part of a POMDP. Begin with a line such as 'states: 2'.")


def _numbers(keyword: _Word, words: list[_Word], count: int, are_chances: bool = True) -> Floats:
    for word in words:
        if not _NUMBER.fullmatch(word.text) or not np.isfinite(float(word.text)):
            raise word.error(f"{word.text[:40]!r} stands where {keyword.text} needs a number. Correct it.")
        if are_chances and not 0 <= float(word.text) <= 1 + _ROUNDING:
            raise word.error(f"{word.text} is out of range for {keyword.text}. Give a number from 0 to 1.")
    if len(words) != count:
        raise keyword.error(f"{keyword.text} is followed by {len(words)} numbers. Give {count}.")
    return np.array([float(word.text) for word in words])


class _Pomdp:
    """What the statements so far have said."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.names: dict[str, dict[str, int]] = {}
        self.discount: float | None = None
        self.sign = 1.0
        self.start: Floats | None = None
        self.tables: dict[str, Floats] = {}
        self.lines: dict[str, Any] = {}  # The last line that wrote to each row of T and O.

    def read(self, keyword: _Word, words: list[_Word]) -> None:
        name = keyword.text
        if not words:
            raise keyword.error(f"nothing follows '{name}:'. Complete it.")
        if name in _AXES:
            self._require(_SIZES, keyword)
            self._entry(keyword, words)
        elif name in _SIZES:
            self._declare(keyword, words)
        elif name == "discount":
            self.discount = float(_numbers(keyword, words, 1)[0])
        elif name == "values":
            if [word.text for word in words] not in (["reward"], ["cost"]):
                raise keyword.error("write 'values: reward' or 'values: cost'.")
            self.sign = 1.0 if words[0].text == "reward" else -1.0
        else:
            self._require(("states",), keyword)
            self.start = self._start(keyword, words)

    def model(self) -> ControlledHMM:
        for name in _SIZES:
            if name not in self.sizes:
                raise InputError(f"The file has no line '{name}:'. Add their number or their names.")
        actions, states, symbols = (self._labels(name) for name in _SIZES)
        for name, lines in self.lines.items():
            sums = self.tables[name].sum(axis=2, keepdims=True)
            for action, state, _ in np.argwhere(np.abs(sums - 1) > _ROUNDING)[:1]:
                row, line = f"'{name}: {actions[action]} : {states[state]}'", lines[action, state]
                if not line:
                    raise InputError(f"No line gives the row {row}. Add it.")
                raise _Word(name, line).error(
                    f"the row {row}, last set here, sums to {sums[action, state, 0]:.6g}. Make it sum to 1."
                )
            self.tables[name] /= sums
        arrays = self._first_belief(), self.tables["T"], self.tables["O"]
        rewards = self.sign * self.tables["R"] + 0.0
        return ControlledHMM(*arrays, symbols, actions, states, rewards=rewards, discount=self.discount)

    def _labels(self, axis: str) -> list[Any]:
        return list(self.names[axis] or range(self.sizes[axis]))

    def _first_belief(self) -> Floats:
        return np.full(self.sizes["states"], 1 / self.sizes["states"]) if self.start is None else self.start

    def _require(self, names: Iterable[str], keyword: _Word) -> None:
        for name in names:
            if name not in self.sizes:
                raise keyword.error(
                    f"{keyword.text} needs '{name}:' before it. Add that line, or move it up."
                )

    def _declare(self, keyword: _Word, words: list[_Word]) -> None:
        axis, size, names = keyword.text, words[0].whole() if len(words) == 1 else None, {}
        if axis in self.sizes:
            raise keyword.error(f"{axis} are declared a second time. Remove one of the lines.")
        if size == 0:
            raise keyword.error(f"there are 0 {axis}. Give at least one.")
        for place, word in enumerate(words if size is None else ()):
            # Whole numbers may name only their own places, or a later one could mean either.
            is_number = _NUMBER.fullmatch(word.text) and word.whole() != place
            if word.text in names or word.text in ("*", ":") or is_number:
                raise word.error(
                    f"{word.text!r} cannot name one of the {axis}. Give distinct words, or a count."
                )
            names[word.text] = place
        self.sizes[axis], self.names[axis] = size or len(names), names
        n_actions, k, n_symbols = (self.sizes.get(name, 1) for name in _SIZES)
        check_memory(
            40 * n_actions * k * (k + n_symbols) + _BYTES_A_NAME * (n_actions + k + n_symbols),
            f"Line {keyword.line}: a model with so many {axis}",
            "Check the number.",
        )
        if len(self.sizes) == len(_SIZES):
            self.tables = {"T": np.zeros((n_actions, k, k)), "O": np.zeros((n_actions, k, n_symbols))}
            self.lines = {name: np.zeros((n_actions, k), np.int64) for name in self.tables}
            self.tables["R"] = np.zeros((1, 1, 1, 1))

    def _place(self, word: _Word, axis: str) -> int | slice:
        if word.text == "*":
            return slice(None)
        place = self.names[axis].get(word.text, word.whole())
        if place is None or place >= self.sizes[axis]:
            raise word.error(
                f"{word.text[:40]!r} is not one of the {axis}. Give a declared name, a number from 0 to "
                f"{self.sizes[axis] - 1}, or *."
            )
        return place

    def _start(self, keyword: _Word, words: list[_Word]) -> Floats:
        k, first = self.sizes["states"], words[0]
        if keyword.text == "start":
            if [word.text for word in words] == ["uniform"]:
                return np.full(k, 1 / k)
            is_index = len(words) == 1 and first.whole() is not None and (k > 1 or first.whole() == 0)
            if _NUMBER.fullmatch(first.text) and not is_index:
                start = _numbers(keyword, words, k)
                if abs(start.sum() - 1) > _ROUNDING:
                    raise keyword.error(f"start sums to {start.sum():.6g}. Make it sum to 1.")
                return start / start.sum()
        listed = np.zeros(k, bool)
        for word in words:
            listed[self._place(word, "states")] = True
        listed ^= keyword.text == "start exclude"
        if not listed.any():
            raise keyword.error("every state is excluded. Leave one to start in.")
        return listed / listed.sum()

    def _entry(self, keyword: _Word, words: list[_Word]) -> None:
        name, axes, n_given = keyword.text, _AXES[keyword.text], 1
        while 2 * n_given < len(words) and words[2 * n_given - 1].text == ":":
            n_given += 1
        if not len(axes) - 2 <= n_given <= len(axes):
            raise keyword.error(
                f"{name} has {n_given} fields between colons. Give {len(axes) - 2} to {len(axes)}."
            )
        index = tuple(self._place(words[2 * at], axes[at]) for at in range(n_given))
        shape, rest = tuple(self.sizes[axis] for axis in axes[n_given:]), words[2 * n_given - 1 :]
        mnemonic = rest[0].text if len(rest) == 1 and shape and name != "R" else None
        if mnemonic == "uniform":
            values: Floats = np.full(shape[-1], 1 / shape[-1])
        elif mnemonic == "identity" and len(shape) == 2 and shape[0] == shape[1]:
            values = np.eye(shape[0])
        elif mnemonic == "reset" and name == "T":
            values = self._first_belief()
        else:
            values = _numbers(keyword, rest, int(np.prod(shape)), name != "R").reshape(shape)
        if name == "R":
            self._widen_rewards(keyword, index)
        else:
            self.lines[name][index[:2]] = keyword.line
            if mnemonic is None and len(shape) == 2:
                self.lines[name][index] = [word.line for word in rest[:: shape[1]]]
        self.tables[name][index] = values

    def _widen_rewards(self, keyword: _Word, index: tuple[int | slice, ...]) -> None:
        """An axis of the rewards keeps size 1 until a line tells its entries apart."""
        rewards = self.tables["R"]
        shape = tuple(
            rewards.shape[at] if at < len(index) and isinstance(index[at], slice) else self.sizes[axis]
            for at, axis in enumerate(_AXES["R"])
        )
        if shape != rewards.shape:
            check_memory(
                32 * np.prod(shape, dtype=float), f"Line {keyword.line}: the rewards", "Use * in more fields."
            )
            self.tables["R"] = np.broadcast_to(rewards, shape).copy()
