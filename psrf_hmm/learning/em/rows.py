"""Emissions of rows: which columns go to which channel, and the channels side by side."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, frozen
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


def _forwarded(name: str, *parts: str, join: Callable[[list[Any]], Any] = np.hstack) -> Any:
    """Return a method that calls that of every channel, and joins the results.

    ``parts`` says which of "table" and "counts" each leading argument is. A channel gets its own columns.
    """

    def method(self: "RowEmissions", *arguments: Any) -> Any:
        if len(self.channels) == 1:
            return getattr(self.channels[0], name)(*arguments)
        found = []
        for channel, spans in zip(self.channels, self._spans, strict=True):
            own = [whole[..., spans[part]] for whole, part in zip(arguments, parts, strict=False)]
            found.append(getattr(channel, name)(*own, *arguments[len(parts) :]))
        return join(found)

    return method


class RowEmissions:
    """The emissions of independent channels. Tables and counts hold those of each channel in turn."""

    table, neutral, jitter = _forwarded("table"), _forwarded("neutral"), _forwarded("jitter", "table")
    maximise = _forwarded("maximise", "counts", "counts", "table")
    pooled_prior, flat_prior = _forwarded("pooled_prior", "counts"), _forwarded("flat_prior", "counts")
    learned_prior = _forwarded("learned_prior", "counts")
    optimism = _forwarded("optimism", "counts", join=sum)
    rounding_gain = _forwarded("rounding_gain", "table", "counts", join=sum)
    split, merge = _forwarded("split", "counts"), _forwarded("merge", "counts", "counts")
    merge_losses = _forwarded("merge_losses", "counts", join=sum)

    def __init__(self, channels: Iterable[Channel], rows: Floats, is_smoothed: bool) -> None:
        self.channels = [channel.prepared(channel.own_columns(rows), is_smoothed) for channel in channels]
        self._spans: list[dict[str, slice]] = []
        self.width = first = 0
        for channel, values in zip(self.channels, self.values_of(rows[:1]), strict=True):
            table = channel.neutral(1)
            counts = slice(self.width, self.width + channel.statistics(table, values, np.ones((1, 1))).size)
            self._spans.append({"table": slice(first, first + table.size), "counts": counts})
            first, self.width = first + table.size, counts.stop

    def _each(self, table: Floats) -> list[tuple[Channel, Floats]]:
        return [(own, table[:, at["table"]]) for own, at in zip(self.channels, self._spans, strict=True)]

    def with_table(self, table: Floats) -> list[Channel]:
        return [channel.with_table(own) for channel, own in self._each(table)]

    def values_of(self, rows: Floats) -> list[Any]:
        return [channel.encode(channel.own_columns(rows)) for channel in self.channels]

    def encode(self, sequences: Rows) -> Encoded:
        rows, codes = sequences.rows, None
        if len(rows) >= _FEW_ROWS and all(channel.is_discrete for channel in self.channels):
            rows, codes = _distinct(rows)
        log_base = np.zeros(len(rows))
        for channel in self.channels:
            log_base += channel.log_base(channel.own_columns(rows))
        return Encoded(codes, self.values_of(rows), log_base if codes is None else log_base[codes])

    def tabulate(self, table: Floats, values: list[Any]) -> Table:
        return Table(self.log_densities(table, values).T, are_logs=True)

    def log_densities(self, table: Floats, values: list[Any]) -> Floats:
        logs = self.channels[0].log_densities(table[:, self._spans[0]["table"]], values[0])
        for at in range(1, len(values)):
            logs += self.channels[at].log_densities(table[:, self._spans[at]["table"]], values[at])
        return logs

    def statistics(self, table: Floats, values: list[Any], posteriors: Floats) -> Floats:
        if len(values) == 1:
            return self.channels[0].statistics(table, values[0], posteriors)
        parts = zip(self._each(table), values, strict=True)
        return np.hstack([channel.statistics(own, seen, posteriors) for (channel, own), seen in parts])

    def allowed(self, table: Floats) -> Flags:
        marks = np.empty((len(table), self.width), bool)
        for (channel, own), spans in zip(self._each(table), self._spans, strict=True):
            marks[:, spans["counts"]] = channel.allowed(own)
        return marks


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
        remedy = f"Give one of {list(COVARIANCE_TYPES)}."
        raise InputError(Argument("covariance_type"), f" is {covariance_type!r}. {remedy}")
    for place in np.flatnonzero(np.isnan(data.rows).all(axis=0))[:1].tolist():
        raise InputError(f"Column {_name(data, place)!r} of X holds no value. Leave it out.")
    channels: list[Channel] = []
    for name in dict.fromkeys(kinds):
        columns = [place for place, kind in enumerate(kinds) if kind == name]
        channels += kind_of(name).blanks(columns, data.labels, settings)
    return sorted(channels, key=lambda channel: channel.columns[0])
