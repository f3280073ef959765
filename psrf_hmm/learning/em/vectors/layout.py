"""Between a user's table or ``VectorHMM``, and the channels, codes and parameters that EM works on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.learning.em.family import Parameters
from psrf_hmm.learning.em.vectors.discrete import BernoulliFamily, CategoricalFamily, PoissonFamily
from psrf_hmm.learning.em.vectors.emissions import VectorEmissions
from psrf_hmm.learning.em.vectors.gaussian import COVARIANCE_TYPES, GaussianFamily
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.channels import Bernoulli, Categorical, Gaussian, Poisson
from psrf_hmm.sequences.vectors import Rows, read_rows, without_ids

KINDS = ("gaussian", "poisson", "bernoulli", "categorical")
_FEW_LABELS = 50


def read_columns(X: Any, lengths: Any, emissions: Any) -> tuple[Rows, list[str]]:
    """Return the data that ``emissions`` asks for, and the kind of each of its columns."""
    for kind in emissions.values() if isinstance(emissions, Mapping) and emissions else [emissions]:
        if not isinstance(kind, str) or kind not in KINDS:
            raise InputError(
                Argument("emissions"),
                f" holds {kind!r}. Give one of {list(KINDS)}, or a dict from columns to those.",
            )
    if isinstance(emissions, str):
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
        kinds = [emissions[key] for key in keys]
    _check_text(data, kinds, is_asked=emissions == "categorical" or not isinstance(emissions, str))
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


def new_parts(data: Rows, kinds: list[str], covariance_type: str, is_smoothed: bool) -> list[Any]:
    """Return a family for each channel, once the columns are known to suit them."""
    if not isinstance(covariance_type, str) or covariance_type not in COVARIANCE_TYPES:
        raise InputError(
            Argument("covariance_type"), f" is {covariance_type!r}. Give one of {list(COVARIANCE_TYPES)}."
        )
    for place in np.flatnonzero(np.isnan(data.rows).all(axis=0))[:1].tolist():
        raise InputError(f"Column {_name(data, place)!r} of X holds no value. Leave it out.")
    places = {kind: [place for place, own in enumerate(kinds) if own == kind] for kind in KINDS}
    parts: list[Any] = [CategoricalFamily(place, data.labels[place]) for place in places["categorical"]]
    parts += map(BernoulliFamily, places["bernoulli"])
    if places["poisson"]:
        parts.append(PoissonFamily(places["poisson"]))
    for part in parts:
        part.channel(part.neutral(1) / part.width).check(data.rows, data.names)
    if places["gaussian"]:
        parts.append(GaussianFamily(places["gaussian"], covariance_type, data.rows, is_smoothed))
    return sorted(parts, key=lambda part: part.columns[0])


def parts_of(hmm: VectorHMM, rows: Floats, is_smoothed: bool) -> tuple[list[Any], Parameters]:
    """Return the families of a model's channels, and its parameters in them."""
    parts: list[Any] = []
    tables = []
    for channel in hmm.channels:
        columns = list(channel.columns)
        if isinstance(channel, Gaussian):
            own: list[Any] = [GaussianFamily(columns, channel.covariance_type, rows, is_smoothed)]
        elif isinstance(channel, Poisson):
            own = [PoissonFamily(columns)]
        elif isinstance(channel, Bernoulli):
            own = list(map(BernoulliFamily, columns))
        elif isinstance(channel, Categorical):
            own = [CategoricalFamily(channel.column, channel.labels)]
        else:
            raise InputError(
                f"init has a {channel.kind} channel, which EM cannot fit here. Give a model whose channels "
                f"are among {list(KINDS)}."
            )
        parts += own
        tables += [part.parameters_of(channel) for part in own]
    chain = np.pad(np.vstack([hmm.transitions, hmm.start]), ((0, 0), (0, 1)))
    return parts, Parameters(chain, np.hstack(tables))


def vector_hmm_of(parameters: Parameters, emissions: VectorEmissions, **names: Any) -> VectorHMM:
    """Return the model that has these parameters. Its Bernoulli columns make one channel."""
    channels = emissions.each("channel", [parameters.emissions])
    if marks := [channel for channel in channels if isinstance(channel, Bernoulli)]:
        joined = Bernoulli([mark.columns[0] for mark in marks], np.hstack([mark.means for mark in marks]))
        channels = [joined if old is marks[0] else old for old in channels if old not in marks[1:]]
    chain = parameters.transitions
    return VectorHMM(chain[-1, :-1], chain[:-1, :-1], channels, **names)


def tabulate(rows: Floats, parts: list[Any]) -> tuple[Floats, Indices]:
    """Return a table of rows, and each step's place in it. Without Gaussian columns, equal rows share one."""
    if any(isinstance(part, GaussianFamily) for part in parts):
        return rows, np.arange(len(rows))
    from pandas import factorize

    codes = np.zeros(len(rows), np.int64)
    for column in rows.T:
        own, values = factorize(column, use_na_sentinel=False)
        codes = factorize(codes * len(values) + own)[0]
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    return rows[examples], codes
