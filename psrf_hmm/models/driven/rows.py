"""How a state function sees measurements: the lags are more inputs, and each row is a symbol."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.models.driven.terms import Terms, step_positions
from psrf_hmm.sequences.alphabet import GAP, OTHER, Alphabet, plain_label, sorted_labels
from psrf_hmm.sequences.attaching import read_inputs
from psrf_hmm.sequences.columns import Columns
from psrf_hmm.sequences.ragged import Sequences, places_in
from psrf_hmm.sequences.vectors import Labels, Rows, without_ids
from psrf_hmm.state import Constant, Inputs, Lags, LastSymbols, Position, StateFunction
from psrf_hmm.state.base import Product, Sum
from psrf_hmm.state.programs import check_size
from psrf_hmm.state.rows import UNLISTED, Row, column_names
from psrf_hmm.state.stock.base import Compiled

_ANY_ROW = Alphabet(["row"])


class Point(NamedTuple):
    """What the functions know after ``n`` rows: the latest rows (p, d), newest first, and their states."""

    n: int
    recent: Floats
    states: dict[str, Any]


def reads_symbols(f: StateFunction) -> bool:
    """Say whether f reads the measurements in another way than through ``Lags``."""
    return any(type(leaf) not in (Inputs, Lags, Position, Constant) for leaf in f._leaves())


def n_lags_of(functions: Iterable[StateFunction]) -> int:
    """Return how many rows of each sequence these functions take as given."""
    return max((leaf.p for f in functions for leaf in f._leaves() if isinstance(leaf, Lags)), default=0)


@dataclass(frozen=True)
class Drivers:
    """The ``terms`` of a model of these ``columns``, under the names "start_f", "transition_f" and so on."""

    terms: Mapping[str, Terms]
    n_lags: int
    columns: tuple[Any, ...]
    labels: Mapping[int, Labels]

    def bind(self, functions: Mapping[str, StateFunction], data: Rows, is_discrete: bool) -> "Drivers":
        """Add the terms of these functions on the training data. One that never varies there has none."""
        ages, is_seen, found = places_in(data.lengths), ~data._gaps, dict(self.terms)
        is_scored = is_seen & ~self.unscored(data, functions.get("emission_f"))
        if not is_scored.any():
            raise InputError(f"No row of X follows {self.n_lags} whole rows. Use fewer lags, or more data.")
        if 2 * is_scored.sum() < is_seen[ages >= self.n_lags].sum():
            warn("Most rows follow a missing value, so their lags are not known and they are not scored.")
        names = [name for name in column_names(data) if name not in map(str, self.columns)]
        for name in {*names} & {*self._lags}:
            raise InputError(f"The column {name!r} has the name of one of the lags. Rename it.")

        def settled(f: Any) -> StateFunction:
            if isinstance(f, Compiled) and reads_symbols(f) and not is_discrete:
                raise InputError(f"{f!r} reads symbols, and these rows hold real numbers. Use state.Lags.")
            if type(f) is Inputs and f.columns is None and not f._sources:
                if not names:
                    raise InputError("f holds Inputs(), and all the columns are modelled. Name some in it.")
                return Inputs(names)
            if type(f) is LastSymbols and f.alphabet is None:  # A count may exceed all those of training.
                return LastSymbols(f.n, alphabet=[*sequences.alphabet, OTHER])
            return Inputs(self._lags[: f.p * len(self.columns)]) if isinstance(f, Lags) else f

        driven = {"start_f": ages == self.n_lags, "transition_f": ages > self.n_lags, "emission_f": is_scored}
        sequences = self.sequences(data, any(map(reads_symbols, functions.values())))
        for name, f in functions.items():
            positions = step_positions(data)[driven[name]]
            terms = Terms.bind(f._mapped(settled), sequences, positions, name, as_cells=name != "emission_f")
            # A saved f is probed on its alphabet, which must not hold the training data.
            terms._set(text=repr(f), alphabet=terms.alphabet if is_discrete else self._made_up())
            found |= {name: terms} if len(terms) else {}
        return replace(self, terms=found)

    def _made_up(self) -> Alphabet:
        rows = np.arange(3.0)[:, None] + np.arange(len(self.columns)) / 4 + 0.5
        rows[:, list(self.labels)] = 0
        return Alphabet(dict.fromkeys(map(self._symbol, rows)))

    @cached_property
    def _lags(self) -> list[str]:
        """The names of the inputs that hold the last rows, newest first."""
        names = [name if isinstance(name, str) else f"column {name}" for name in self.columns]
        return [f"{name} lag {back}" for back in range(1, self.n_lags + 1) for name in names]

    @cached_property
    def is_linear(self) -> bool:
        """Whether the measurements act only on the terms of emissions, and linearly."""
        if self.reads_rows("transition_f") or self.reads_rows("start_f") or not self.lags_in("emission_f"):
            return False
        return self._degree(f := self.terms["emission_f"].f) == 1 and not reads_symbols(f)

    def _degree(self, f: Any) -> int:
        if type(f) in (Sum, Product):
            return (max if type(f) is Sum else sum)(map(self._degree, f.terms))  # type: ignore[operator]
        return int(self._lags[0] in f._input_names())

    def input_names(self) -> tuple[str, ...]:
        """Return the columns that the data must have beside the modelled ones."""
        names = (name for terms in self.terms.values() for name in terms.f._input_names())
        return tuple(name for name in dict.fromkeys(names) if name not in self._lags)

    def lags_in(self, name: str) -> int:
        """Return how many rows back one of the functions reads."""
        read = self.terms[name].f._input_names() if name in self.terms else ()
        return sum(lag in read for lag in self._lags) // len(self.columns)

    def reads_rows(self, name: str) -> bool:
        """Say whether one of the functions depends on the measurements."""
        return name in self.terms and (self.lags_in(name) > 0 or reads_symbols(self.terms[name].f))

    def unscored(self, data: Rows, emission_f: StateFunction | None = None) -> Flags:
        """Mark the rows that are given: the first ones, and those whose emission lacks one of its lags."""
        p = self.lags_in("emission_f") if emission_f is None else n_lags_of([emission_f])
        is_given, has_blank = places_in(data.lengths) < self.n_lags, np.asarray(data._missing.any(axis=1))
        for back in range(1, p + 1 if p < data.lengths.max(initial=0) else 0):
            is_given[back:] |= has_blank[:-back]
        return is_given

    def sequences(self, data: Rows, with_symbols: bool | None = None) -> Sequences:
        """Return the data as the functions read it."""
        check_size(4 * self.n_lags * len(self.columns) * data.n_positions, data.n_positions)
        codes, alphabet = np.zeros(len(data.rows), np.int64), _ANY_ROW
        if with_symbols is None:
            with_symbols = any(reads_symbols(terms.f) for terms in self.terms.values())
        if with_symbols and not data._gaps.all():
            keys = np.nan_to_num(data.rows, nan=np.inf)
            _, firsts, codes = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            symbols = list(map(self._symbol, data.rows[firsts]))
            alphabet = Alphabet(sorted_labels(set(symbols) - {None}))
            codes = np.array(list(map(alphabet.code, symbols)))[codes.ravel()]
        inputs, modelled = data._inputs or Columns.named({}), set(map(str, self.columns))
        columns = {name: inputs._column(name) for name in inputs.names if name not in modelled}
        ages = places_in(data.lengths + 1)
        rows, names = np.full((data.n_positions, len(self.columns)), np.nan), iter(self._lags)
        rows[step_positions(data)] = data.rows
        for back in range(1, self.n_lags + 1):
            for place, values in enumerate(np.where(ages < back, np.nan, np.roll(rows, back, axis=0).T)):
                labels = self.labels.get(place, ())
                columns[next(names)] = "category" if labels else "number", labels, values
        sequences = Sequences(np.where(data._gaps, GAP, codes), data.offsets, alphabet)
        return sequences._with(
            _inputs=Columns.named(columns) if columns else None, _attributes=data._attributes, ids=data.ids
        )

    def emitted(self, data: Rows, sequences: Sequences) -> Rows:
        """Return the rows as channels read them: blank if they are given, and followed by any terms."""
        rows, terms = np.where(self.unscored(data)[:, None], np.nan, data.rows), self.terms.get("emission_f")
        if terms is not None:
            rows = np.hstack([rows, terms.at(sequences)[step_positions(data)]])
        return data._with(rows=rows, n_terms=len(terms or ()))

    def _cells(self, row: Floats) -> list[Any]:
        """Return a row with each category's label, and None for what is missing."""
        cells: list[Any] = [None if value != value else value for value in row.tolist()]
        for place, labels in self.labels.items():
            cells[place] = cells[place] if cells[place] is None else labels[int(cells[place])]
        return cells

    def _symbol(self, row: Floats) -> Any:
        cells = tuple(self._cells(row))
        return None if cells.count(None) == len(cells) else plain_label(cells if len(cells) > 1 else cells[0])

    def point_after(self, history: Rows | None = None) -> Point:
        """Return the point at the end of one sequence, which is empty or has all its lags."""
        states = {name: terms.f.initial() for name, terms in self.terms.items()}
        if history is None or not len(history.rows):
            return Point(0, np.full((self.n_lags, len(self.columns)), np.nan), states)
        sequences = self.sequences(history)
        states = {name: self.terms[name].f._state_after(state, sequences) for name, state in states.items()}
        return Point(len(history.rows), history.rows[::-1][: self.n_lags].copy(), states)

    def shown(self, point: Point, inputs: Row) -> tuple[Point, dict[str, Any]]:
        """Return the point once it knows the next row's inputs, and the terms there."""
        cells = (cell for row in point.recent for cell in self._cells(row))
        inputs = type(inputs)(inputs | dict(zip(self._lags, cells, strict=True)), inputs.owner)
        names = [name for name in point.states if name != "start_f" or point.n <= self.n_lags]
        states = {name: self.terms[name].f.observe(point.states[name], inputs) for name in names}
        terms = {name: self.terms[name].of_state(state) for name, state in states.items()}
        return point._replace(states=states), terms

    def after(self, point: Point, row: Floats) -> Point:
        """Return the point after a row whose inputs it was shown."""
        states = point.states
        if (symbol := self._symbol(row)) is not None:
            states = {name: self.terms[name].f.update(state, symbol) for name, state in states.items()}
        return Point(point.n + 1, np.concatenate([row[None], point.recent])[: self.n_lags], states)


def first_table(X: Any) -> Any:
    """Return the first sequence of measurements in ``X``, as it was given."""
    tables = without_ids(X, "X")[0]
    return tables[0] if isinstance(tables, list | tuple) and tables else tables


def columns_but(X: Any, names: Iterable[str]) -> list[Any] | None:
    """Return the columns of ``X`` without these inputs, or None if it has none of them."""
    columns, names = list(getattr(first_table(X), "columns", ())), set(names)
    kept = [column for column in columns if str(column) not in names]
    return kept if len(kept) < len(columns) else None


def with_inputs(data: Rows, X: Any, names: Iterable[str], name: str = "X") -> Rows:
    """Return the rows that were read from ``X``, with these columns of it as their inputs.

    ``UNLISTED`` stands for all those that are not modelled.
    """
    if not (names := list(names)) or not len(data.rows):
        return data
    held, given = column_names(data), {str(each): each for each in getattr(first_table(X), "columns", ())}
    names += [text for text, column in given.items() if UNLISTED in names and column not in data.columns]
    if not (wanted := [each for each in dict.fromkeys(names) if each not in (UNLISTED, *held)]):
        return data
    tables = X.table() if isinstance(X, Rows) else without_ids(X, name)[0]
    tables = tables if isinstance(tables, list | tuple) else [tables]
    for table, column in product(tables, wanted):
        if column not in given or given[column] not in getattr(table, "columns", ()):
            present = [*getattr(table, "columns", ()), *held]
            raise InputError(
                f"f reads the column {column!r}, and ",
                Argument(name),
                f" has {f'only {present}' if present else 'no named columns'}. Give a DataFrame that has it "
                "beside the modelled columns, with blanks where it is not known.",
            )
    tables = [table[[given[column] for column in wanted]] for table in tables]
    found = read_inputs(tables if len(tables) > 1 else tables[0], data)
    columns = {each: part._column(each) for part in (data._inputs, found) if part for each in part.names}
    return data._with(_inputs=Columns.named(columns))
