"""Emissions of rows: which columns go to which channel, and the channels side by side."""

from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate, pairwise, repeat
from operator import attrgetter, call
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, frozen
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.learning.em.family import Encoded
from psrf_hmm.models.emissions import Channel
from psrf_hmm.models.emissions.assembly import is_learnable, kind_of, learnable_kinds
from psrf_hmm.models.emissions.gaussian import COVARIANCE_TYPES
from psrf_hmm.sequences.vectors import Rows, read_rows, without_ids
from psrf_hmm.trellis.tables import Table

_FEW_LABELS = 50
_FEW_ROWS = 2000  # On fewer, a table of the distinct rows costs more than it saves.
_MOST_DISTINCT = 0.25  # With more distinct rows for each step, a table of them saves nothing.


class RowEmissions:
    """The ``Emissions`` of independent channels. Tables and counts hold those of each channel in turn."""

    def __init__(self, channels: Iterable[Channel], rows: Floats, is_smoothed: bool) -> None:
        self.channels = [channel.prepared(channel.own_columns(rows), is_smoothed) for channel in channels]
        tables = [channel.neutral(1) for channel in self.channels]
        counts = self._each("statistics", tables, self.values_of(rows[:1]), rest=(np.ones((1, 1)),))
        self._table_spans, self._count_spans = _spans(tables), _spans(counts)
        self.width: int = self._count_spans[-1].stop

    def _tables(self, table: Floats) -> list[Floats]:
        return [table] if len(self.channels) == 1 else [table[..., span] for span in self._table_spans]

    def _counts(self, counts: Floats) -> list[Floats]:
        return [counts] if len(self.channels) == 1 else [counts[..., span] for span in self._count_spans]

    def _each(self, method: str, *parts: Iterable[Any], rest: tuple[Any, ...] = ()) -> list[Any]:
        """Call a method of every channel, on its own ``parts`` and then on the ``rest``."""
        return list(map(call, map(attrgetter(method), self.channels), *parts, *map(repeat, rest)))

    def _joined(self, method: str, *parts: Iterable[Any], rest: tuple[Any, ...] = ()) -> Floats:
        found = self._each(method, *parts, rest=rest)
        return found[0] if len(found) == 1 else np.hstack(found)

    def table(self) -> Floats:
        return self._joined("table")

    def with_table(self, table: Floats) -> list[Channel]:
        return self._each("with_table", self._tables(table))

    def neutral(self, k: int) -> Floats:
        return self._joined("neutral", rest=(k,))

    def values_of(self, rows: Floats) -> list[Any]:
        return [channel.encode(channel.own_columns(rows)) for channel in self.channels]

    def encode(self, sequences: Rows) -> Encoded:
        rows, codes = sequences.rows, None
        if len(rows) >= _FEW_ROWS and all(channel.is_discrete for channel in self.channels):
            rows, codes = _distinct(rows)
        log_base: Any = sum(
            (own.log_base(own.own_columns(rows)) for own in self.channels), np.zeros(len(rows))
        )
        return Encoded(codes, self.values_of(rows), log_base if codes is None else log_base[codes])

    def tabulate(self, table: Floats, values: list[Any]) -> Table:
        return Table(self.log_densities(table, values).T, are_logs=True)

    def log_densities(self, table: Floats, values: list[Any]) -> Floats:
        logs, *others = self._each("log_densities", self._tables(table), values)
        for other in others:
            logs += other
        return logs

    def statistics(self, table: Floats, values: list[Any], posteriors: Floats) -> Floats:
        return self._joined("statistics", self._tables(table), values, rest=(posteriors,))

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self._joined("maximise", self._counts(counts), self._counts(prior))

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]) -> Floats:
        parts = self._counts(counts), self._counts(prior), self._tables(kept)
        return self._joined("maximise", *parts, rest=(names,))

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        return self._joined("pooled_prior", self._counts(counts), rest=(strength,))

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        return self._joined("flat_prior", self._counts(counts), rest=(pseudocount,))

    def learned_prior(self, counts: Floats) -> Floats:
        return self._joined("learned_prior", self._counts(counts))

    def allowed(self, table: Floats) -> Flags:
        marks = np.empty((len(table), self.width), bool)
        for span, own in zip(self._count_spans, self._each("allowed", self._tables(table)), strict=True):
            marks[:, span] = own
        return marks

    def optimism(self, counts: Floats) -> float:
        return float(sum(self._each("optimism", self._counts(counts))))

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        return float(sum(self._each("rounding_gain", self._tables(table), self._counts(counts))))

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        return self._joined("jitter", self._tables(table), rest=(rng,))

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        return self._joined("split", self._counts(counts), rest=(origins, is_twin, rng))

    def merge(self, first: Floats, second: Floats) -> Floats:
        return self._joined("merge", self._counts(first), self._counts(second))

    def merge_losses(self, counts: Floats) -> Floats:
        return np.sum(self._each("merge_losses", self._counts(counts)), axis=0)


def _spans(tables: list[Floats]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate((table.shape[1] for table in tables), initial=0))]


def _distinct(rows: Floats) -> tuple[Floats, Codes | None]:
    """Return the distinct rows and each step's place among them or, if they are many, all the rows."""
    from pandas import factorize

    codes, n_codes = np.zeros(len(rows), np.int64), 1
    for column in rows.T:
        own, values = factorize(column, use_na_sentinel=False)
        codes, kept = factorize(codes * len(values) + own)
        if (n_codes := len(kept)) >= _MOST_DISTINCT * len(rows):
            return rows, None
    examples = np.empty(n_codes, np.int64)
    examples[codes] = np.arange(len(codes))
    return rows[examples], frozen(codes, np.int32)


def read_columns(X: Any, lengths: Any, emissions: Any) -> tuple[Rows, list[str]]:
    """Return the data that ``emissions`` asks for, and the kind of each of its columns."""
    for kind in emissions.values() if isinstance(emissions, Mapping) and emissions else [emissions]:
        if not is_learnable(kind_of(kind)):
            raise InputError(
                Argument("emissions"),
                f" holds {kind!r}. Give one of {learnable_kinds()}, a distribution of scipy.stats without "
                "its arguments, or a dict from columns to those.",
            )
    if not isinstance(emissions, Mapping):
        emissions = kind_of(emissions).kind
        data = read_rows(X, lengths)
        kinds = ["categorical" if place in data.labels else emissions for place in range(data.rows.shape[1])]
    else:
        tables = without_ids(X, "X")[0]
        names = list(getattr(tables[0] if isinstance(tables, list | tuple) and tables else X, "columns", ()))
        is_by_name = names != list(range(len(names))) and any(key in names for key in emissions)
        data = read_rows(X, lengths, list(emissions) if is_by_name else None)
        keys = list(emissions if is_by_name else range(data.rows.shape[1]))
        if set(keys) != set(emissions):
            raise InputError(
                Argument("emissions"),
                f" lists the columns {list(emissions)}, but X has {list(data.names or keys)}. Give a kind "
                "for each column of an array, by its place, or for some of a DataFrame, by name.",
            )
        kinds = [kind_of(emissions[key]).kind for key in keys]
    _check_text(data, kinds, is_asked=emissions == "categorical" or not isinstance(emissions, str))
    for name in {*kinds} - {"categorical"}:
        columns = [place for place, kind in enumerate(kinds) if kind == name]
        for channel in kind_of(name).blanks(columns, {}, {"covariance_type": "diag"}):
            channel.check(data.rows, data.names)
    return data.with_categories(place for place, kind in enumerate(kinds) if kind == "categorical"), kinds


def _check_text(data: Rows, kinds: list[str], is_asked: bool) -> None:
    for place, labels in data.labels.items():
        is_identifier = len(labels) > max(_FEW_LABELS, len(data.rows) / 2) and not is_asked
        if is_identifier or kinds[place] != "categorical":
            raise InputError(
                f"Column {_name(data, place)!r} holds {len(labels):,} different texts, like {labels[0]!r}. "
                "Leave it out, convert it to numbers, or call it 'categorical' in ",
                Argument("emissions"),
                ".",
            )


def _name(data: Rows, place: int) -> Any:
    return data.names[place] if data.names else place


def blank_channels(data: Rows, kinds: list[str], settings: Mapping[str, Any]) -> list[Channel]:
    """Return channels of these kinds, which hold each column once, unless the data does not suit them."""
    covariance_type = settings["covariance_type"]
    if not isinstance(covariance_type, str) or covariance_type not in COVARIANCE_TYPES:
        raise InputError(
            Argument("covariance_type"), f" is {covariance_type!r}. Give one of {list(COVARIANCE_TYPES)}."
        )
    for place in np.flatnonzero(np.isnan(data.rows).all(axis=0))[:1].tolist():
        raise InputError(f"Column {_name(data, place)!r} of X holds no value. Leave it out.")
    channels: list[Channel] = []
    for name in dict.fromkeys(kinds):
        columns = [place for place, kind in enumerate(kinds) if kind == name]
        channels += kind_of(name).blanks(columns, data.labels, settings)
    return sorted(channels, key=lambda channel: channel.columns[0])
