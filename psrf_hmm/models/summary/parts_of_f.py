"""Which parts of f a model uses, and how much each matters."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.models.summary.layout import Section
from psrf_hmm.models.summary.wording import largest, listed, percent, shortened
from psrf_hmm.state.base import Combination, StateFunction
from psrf_hmm.state.rows import UNLISTED
from psrf_hmm.state.stock.inputs import Inputs

_MOST_PARTS = 10
_NAME_LENGTH = 56
_BY_WEIGHTS = (
    "Importance is the share of the squared weights, since the model holds no measure from data. It depends "
    "on the scale of each entry, and overrates rare ones."
)


def closed_form_with_f(model: Any) -> Any:
    """Return the model, or its component, that has f in its state. Without one, return None."""
    model = _of_pairs(model)
    closed_form = kind_of(model) and getattr(model, "components", {}).get("spectral", model)
    return closed_form if getattr(closed_form, "n_relevant_", 0) > 0 else None


def read_out(model: Any) -> Any:
    """Return the projection by which f corrects a mixture, or None."""
    return _of_pairs(model).projection if kind_of(_of_pairs(model)) in ("tilted", "boosted") else None


def kind_of(model: Any) -> str:
    """Return the kind of the model that is described, which is empty for a user's own."""
    return getattr(informed(model), "_record_kind", "").replace("driven_vector", "vector")


def _of_pairs(model: Any) -> Any:
    return informed(model.joint if kind_of(model) == "conditioned" else model)


def informed(model: Any) -> Any:
    """Return the model that predicts where the inputs are known, which is the one that is described."""
    is_pair = getattr(model, "_record_kind", "") in ("outlook", "blind_ends")
    return informed(model.informed) if is_pair else model


def importances(model: Any) -> Iterator[Section]:
    """Yield a section for each place at which f enters the model, in the order in which they were fitted."""
    if closed_form := closed_form_with_f(model):
        projection = closed_form.projection
        on_events = closed_form._filter.readout[-projection.weights.shape[1] :]
        meaning = "Importance is the rough share of the change in predictions when a part is shuffled."
        yield _weighed("Parts of f in the state", projection, on_events @ on_events.T, meaning)
    if (projection := read_out(model)) and len(projection.columns):
        meaning = "Importance is the share of what these factors add to the held-out log-likelihood."
        yield _weighed("Parts of f in the read-out's factors", projection, None, meaning)
    if projection and (gains := getattr(_of_pairs(model), "importances", None)):
        meaning = "Importance is the share of the trees' gain on training data, beyond the rest of the model."
        behind = {field.name: field.whole for field in projection.f._table_fields()}
        parts = [behind.get(name, name) for name in gains]
        yield _ranked("Parts of f in the read-out's trees", parts, gains.values(), meaning)


def _weighed(title: str, projection: Any, metric: Floats | None, meaning: str) -> Section:
    amounts, weights = projection.importances, projection.weights
    if amounts is None:
        amounts, meaning = (weights * (weights if metric is None else weights @ metric)).sum(1), _BY_WEIGHTS
    return _ranked(title, projection.f._names(projection.columns, as_parts=True), amounts.tolist(), meaning)


def _ranked(title: str, parts: Iterable[str], amounts: Iterable[float], meaning: str) -> Section:
    """Return the table of the parts that have the most. The amounts of one part are added up."""
    totals: dict[str, float] = {}
    for name, amount in zip(parts, amounts, strict=True):
        totals[name] = totals.get(name, 0.0) + amount
    names, shares = list(totals), np.maximum(list(totals.values()), 0.0)
    shares = shares / (shares.sum() or 1.0)
    shown, left_out = largest(shares, "part", _MOST_PARTS)
    rows = [[shortened(names[i], _NAME_LENGTH), percent(shares[i])] for i in shown]
    return Section(title, rows, ["part", "importance"], "<>", [*left_out, meaning])


def unused_columns(model: Any, given: Iterable[str]) -> list[str]:
    """Return those of the given inputs and attributes on which no prediction depends."""
    used = set(model._input_names())
    if UNLISTED in used:  # A user's own f does not say what it reads.
        return []
    model = getattr(model, "model_", model)
    closed_form, correction = closed_form_with_f(model), read_out(model)
    if projections := [each for each in (closed_form and closed_form.projection, correction) if each]:
        used = {name for each in projections for name in _columns_read(each.f, each.columns)}
    if correction:
        used.update(_columns_split(correction.f, getattr(_of_pairs(model), "importances", {})))
    return [name for name in given if name not in used]


def _columns_read(f: StateFunction, columns: Indices) -> Iterator[str]:
    """Yield the inputs that some entries of f read."""
    if isinstance(f, Combination):
        for term, own in f._by_term(columns):
            yield from _columns_read(term, own)
    elif len(columns):
        yield from _columns_split(f, set(f._names(columns, as_parts=True)) if isinstance(f, Inputs) else ())


def _columns_split(f: StateFunction, parts: Any) -> Iterator[str]:
    """Yield the inputs behind the named parts of f."""
    if isinstance(f, Combination):
        for term in f.terms:
            yield from _columns_split(term, parts)
    elif isinstance(f, Inputs):
        yield from (each.name for each in f._sources if any(field.name in parts for field in each.fields()))
    else:
        yield from f._input_names()


def use_of_columns(model: Any, given: Iterable[str]) -> Iterator[list[str]]:
    """Yield rows that name the inputs and attributes that are used, and those that are not."""
    given = [name for name in dict.fromkeys(given) if name != UNLISTED]
    unused = unused_columns(model, given)
    if UNLISTED in model._input_names():
        yield ["inputs used", "whichever f reads"]
    elif used := [name for name in given if name not in unused]:
        yield ["inputs used", listed(used, 12)]
    if unused:
        yield ["inputs unused", listed(unused, 30)]
