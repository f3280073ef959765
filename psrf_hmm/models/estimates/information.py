"""Standard errors from the observed information.

By Fisher's identity, the gradient of the log-likelihood is that of ``counts @ logs``, where the logs are all
the entries of the trellis, and the E-step's expected counts of them are held still. So the Hessian is the
change in the counts times the change in the logs, plus the curvature of the logs (Oakes, 1999). The first
takes one E-step for each parameter. For the second, parameters that move different rows are moved at once.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, normalised_rows, sum_by
from psrf_hmm.errors import InputError, TooLargeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, REAL, SHARES, Range
from psrf_hmm.models.estimates.parts import MATRIX, Arrays, moved, parts_of, rebuilt
from psrf_hmm.sequences.ragged import checked_weights, offsets_of
from psrf_hmm.sequences.repeats import tallied
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Trellis, log

_MOST_PARAMETERS, _MOST_FOR_EACH_STATE = 1000, 300
_CHANGE = 2.0**-15  # A step changes the log-likelihood of a typical event by about this.
_FEW_EVENTS = 0.4
_FLAT = 0.01  # The events' squared scores come to less than this share of the curvature in a flat direction.


def estimates(hmm: Any, X: Any, lengths: ArrayLike | None = None, *, sample_weight: Any = None) -> Any:
    """Return every parameter with its standard error and a 95% interval; see docs/estimates.md.

    Parameters
    ----------
    X, lengths, sample_weight
        The training data, as ``fit`` was given it.

    Returns
    -------
    DataFrame with a row for each parameter
        The columns are ``estimate``, ``std_error``, ``lower``, ``upper`` and ``status``. That is "estimated",
        or else "fixed", "boundary" or "not identified", and then the error and the interval are NaN.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> table = ph.HMM([1], [[1]], [[0.8, 0.2]], "ab").estimates(["aaaab" * 20])
    >>> table.round(3).to_dict("index")["emissions[0, b]"]
    {'estimate': 0.2, 'std_error': 0.04, 'lower': 0.133, 'upper': 0.29, 'status': 'estimated'}
    """
    import pandas as pd

    found, rows = Information(hmm, hmm._read(X, lengths), sample_weight), []
    errors = found.errors(lambda arrays: np.array([arrays[key][index] for key, index in found.entries]))
    for ((key, index), (name, limits, status)), error in zip(found.entries.items(), errors, strict=True):
        status = "estimated" if error > 0 else "not identified" if np.isnan(error) else status
        status = found.marks.get((key, index), status)
        value, error = found.parts[key].values[index], error if status == "estimated" else np.nan
        rows.append((name, value, error, *interval(value, error, limits), status))
    columns = ["parameter", "estimate", "std_error", "lower", "upper", "status"]
    return pd.DataFrame(rows, columns=columns).set_index("parameter")


@np.errstate(all="ignore")
def interval(values: Any, errors: Any, limits: Range) -> tuple[Any, Any]:
    """Return the ends of 95% intervals that are symmetric on the scale of the link."""
    slopes = 1 if limits.low == -np.inf else 1 / (values - limits.low) + 1 / (limits.high - values)
    linked, reach = limits.link(values), 1.959964 * errors * slopes
    return limits.inverse(linked - reach), limits.inverse(linked + reach)


class Information:
    """What some data says of an HMM's parameters, each of which is known by its part's key and its index.

    ``entries`` has the name and range of each, and its status if it turns out to have no error. A free one
    has a small step in ``steps``, or else in ``marks`` the reason why it cannot move.
    """

    @np.errstate(all="ignore")
    def __init__(self, hmm: Any, data: Any, sample_weight: Any = None) -> None:
        self.hmm, self.parts, size = hmm, parts_of(hmm), hmm.n_parameters_
        if size > (most := min(_MOST_PARAMETERS, _MOST_FOR_EACH_STATE * hmm.n_states)):
            remedy = "Fit fewer states, symbols or terms."
            raise TooLargeError(f"estimates takes at most {most:,} parameters, and not {size:,}. {remedy}")
        data, weights = data._without_weights()
        if sample_weight is not None:
            weights = weights * checked_weights(sample_weight, len(data), "sample_weight")
        if (data := data[weights > 0])._gaps.all():
            raise InputError("X holds no observed step. Give the data that the model was fitted to.")
        self._data, self._weights = tallied(data, weights[weights > 0])
        self._with_ends = hmm._scores_ends(data)
        own_starts = hmm._trellis(self._data, self._with_ends).layout.own_starts
        self._layout = Layout(self._data.offsets, self._weights, own_starts)
        roots = np.sqrt(np.append(self._weights.repeat(self._data.lengths), self._weights))
        self._signs = roots * np.random.default_rng(0).choice([-1, 1], len(roots))
        self._bins = np.arange(len(roots)) % (200 + 10 * size)
        self.entries, self.steps, self.marks = dict[Any, Any](), dict[Any, float](), dict[Any, str]()
        self._factor(*self._differences(list(self._free())))

    def _free(self) -> Iterator[Any]:
        """List the ``entries``, and yield those that no others determine."""
        for key, (values, limits, axes, holders, listed, *_) in self.parts.items():
            is_derived = key[0] == "start" and self.hmm.stationary_start
            is_held = self.hmm._fixed & {*holders, *["transitions"] * is_derived}
            for index in map(tuple, np.argwhere(np.full(values.shape, limits != GIVEN) & listed)):
                if None in (labels := [axis[at] for axis, at in zip(axes, index, strict=True)]):
                    continue
                own = limits if limits != MATRIX else POSITIVE if index[-1] == index[-2] else REAL
                value, row = values[index], values[index[:-1]]
                is_open = value > 0 and (row > 0).sum() > 1 if own == SHARES else np.isfinite(own.link(value))
                name = f"{key[0]}[{', '.join(map(str, labels))}]".removesuffix("[]")
                self.entries[key, index] = name, own, "boundary" if is_open and not is_held else "fixed"
                if is_open and not (is_held or is_derived or (own == SHARES and index[-1] == row.argmax())):
                    yield key, index

    def after(self, *steps: tuple[Any, float]) -> Arrays:
        """Return the values of the parts after these steps."""
        shifts: dict[Any, Floats] = {}
        for (key, index), step in steps:
            shifts.setdefault(key, np.zeros(self.parts[key].values.shape))[index] += step
        arrays = moved(self.parts, shifts)
        if self.hmm.stationary_start:
            start = arrays["start", None]
            arrays["start", None] = start.sum() * settled(arrays["transitions", None], start) * (start > 0)
        return arrays

    def _trellis(self, *steps: tuple[Any, float]) -> tuple[Trellis, list[Floats]]:
        """Return the trellis after some steps, and its logs. Most of those have a row for each state."""
        channels, layout = {None, *(key[1] for (key, _), _ in steps)}, self._layout
        model = rebuilt(self.hmm, {key: own for key, own in self.after(*steps).items() if key[1] in channels})
        trellis = model._trellis(self._data, self._with_ends)._replace(layout=layout)
        table, moves, every = trellis.likelihoods, trellis.transitions, slice(0, layout.n_steps)
        logs = table(every) if callable(table) else log(table.values.T)
        trellis = trellis._replace(likelihoods=lambda at: logs[:, at]) if callable(table) else trellis
        ones = np.ones((layout.n_sequences if layout.own_starts else 1, trellis.n_states))
        start = np.append(ones * trellis.start, (trellis.empty + 0 * self._weights)[layout.lengths == 0])
        ends = ones if trellis.ends is None else ones * trellis.ends
        stack = moves(every) if callable(moves) else moves.stack
        return trellis, [log(start[None]), log(ends.T), log(stack.swapaxes(0, 1)), logs]

    def _expect(self, trellis: Trellis) -> tuple[Floats, Floats]:
        """Return the expected count of each log, and the events' log-likelihoods in randomly signed sums."""
        layout, k = self._layout, trellis.n_states
        emitted = np.zeros((layout.n_steps * callable(trellis.likelihoods), k))
        moves = np.zeros((layout.n_steps * callable(trellis.transitions), k, k))
        keepers = (partial(_keep, kept) if len(kept) else None for kept in (emitted, moves))
        found = inference.expectations(trellis, 1, *keepers)
        if not np.isfinite(found.log_likelihood):
            raise InputError("X has probability 0 under this model. Give the data that it was fitted to.")
        moves = moves * layout.heaviest if len(moves) else found.transitions
        emitted = emitted * layout.heaviest if len(emitted) else found.emissions
        empties, wholes = self._weights[layout.lengths == 0] * self._with_ends, 0 * self._weights
        if self._with_ends:
            wholes = self.hmm._score_empties(inference.log_probs(trellis, 1), trellis)
        counts = np.concatenate([found.start, empties, found.ends.T, moves.swapaxes(0, 1), emitted.T], None)
        return counts, sum_by(self._bins, self._signs * np.append(inference.filtered(trellis)[0], wholes))

    def _differences(self, free: list[Any]) -> tuple[Floats, Floats, Floats]:
        """Return the two terms of the Hessian and the scores of the events, all in units of the ``steps``."""
        (trellis, terms), n = self._trellis(), len(free)
        logs = _flat(terms)
        check_memory(16 * len(logs) * (n / trellis.n_states + 6), "Standard errors", "Use less data.")
        rows = [slice(*ends) for ends in pairwise(offsets_of([row.size for term in terms for row in term]))]

        def by_row(changes: Floats, weights: Floats) -> Floats:
            return np.array([changes[..., row] @ weights[row] for row in rows])

        # The parameters of a group move different rows, so their changes are kept in one vector.
        (counts, events), groups, changes = self._expect(trellis), list[int](), np.zeros((0, len(logs)))
        touches, crossed = np.zeros((n, len(rows)), bool), np.zeros((n, n))
        scores = np.zeros((n, len(events)))
        for i, (trellis, change) in enumerate(filter(None, (self._probe(at, logs, counts) for at in free))):
            touches[i] = by_row(change, change) > 0
            groups.append(min({*range(i + 1)} - {*np.compress(touches[:i] @ touches[i], groups)}))
            changes = np.vstack([changes, 0 * change]) if groups[i] == len(changes) else changes
            changes[groups[i]] += change
            new_counts, scores[i] = self._expect(trellis)
            products = by_row(changes, new_counts - counts).T[groups]
            crossed[i, : i + 1] = crossed[: i + 1, i] = np.vecdot(products, touches[: i + 1])
        n, steps, slopes = len(groups), list(self.steps.items()), by_row(changes, counts)
        curved, members = np.zeros((n, n)), [np.flatnonzero(np.equal(groups, at)) for at in np.unique(groups)]
        for (a, some), (b, others) in combinations_with_replacement(enumerate(members), 2):
            both = _flat(self._trellis(*(steps[at] for at in (*some, *others)))[1]) - logs
            block = touches[some] * (by_row(both, counts) - slopes[:, a] - slopes[:, b]) @ touches[others].T
            curved[some[:, None], others] = curved[others, some[:, None]] = block
        return crossed[:n, :n], curved, scores[:n] - events

    def _probe(self, at: Any, logs: Floats, counts: Floats) -> tuple[Trellis, Floats] | None:
        """Find a parameter's step or mark. Return the trellis after that step, and the change in its logs."""
        value, limits = self.parts[at[0]].values[at[1]], self.parts[at[0]].limits
        is_bounded = limits.low > -np.inf
        wanted = _CHANGE * (4 if is_bounded else max(abs(value), 1))
        for _ in range(8):
            step, change = 2.0 ** round(np.log2(wanted)), 0 * logs  # It adds to any value without rounding.
            with suppress(InputError):  # The mean of a constant column cannot move.
                trellis, terms = self._trellis((at, step))
                change = _flat(terms) - logs
            n_events, squares = counts @ (change != 0), counts @ change**2
            factor = np.clip(_CHANGE * np.sqrt((n_events + 1e-300) / (squares + 1e-320)), 1e-4, 1e4)
            if is_found := 0.2 < (wanted := min(step * factor, 0.01 if is_bounded else np.inf)) / step < 5:
                break
        is_seen = n_events > _FEW_EVENTS
        if is_bounded and squares < _FEW_EVENTS * step**2 and (is_seen or abs(limits.link(value)) > 20):
            self.marks[at] = "boundary"
        elif is_seen and is_found:
            self.steps[at] = step
            return trellis, change
        self.marks.setdefault(at, "not identified")
        return None

    def _factor(self, crossed: Floats, curved: Floats, scores: Floats) -> None:
        """Find directions of unit standard error, and set the flat ones apart.

        Off the very maximum, as under a prior, a bent ridge has curvature. Yet it changes no event's score.
        """
        units = np.sqrt(np.maximum(abs(curved.diagonal()), np.vecdot(scores, scores)) + 1e-300)
        sizes, axes = np.linalg.eigh((crossed + curved) / units / units[:, None])
        axes = axes / units[:, None] / np.sqrt(np.maximum(abs(sizes), 1e-8))
        shares, turns = np.linalg.eigh((spread := axes.T @ scores) @ spread.T)
        flat, axes = axes @ turns[:, shares < _FLAT], axes @ turns[:, shares >= _FLAT]
        sizes, turns = np.linalg.eigh(-axes.T @ (crossed + curved) @ axes)
        self._flat = np.hstack([flat, axes @ turns[:, sizes < 0.1]])
        self._root = axes @ turns[:, sizes >= 0.1] / np.sqrt(sizes[sizes >= 0.1])

    @np.errstate(all="ignore")
    def errors(self, function: Callable[[Arrays], Floats]) -> Floats:
        """Return the standard error of each value of a function of the parts, or NaN if not identified."""
        values, n = function(self.after()), len(self.steps)
        unknown = [(at, 0.01) for at, mark in self.marks.items() if mark == "not identified"]
        changes = [function(self.after(step)) - values for step in (*self.steps.items(), *unknown)]
        known, others = np.split(np.nan_to_num(changes).reshape(-1, values.size), [n])
        errors, lost = (np.hypot.reduce(axes.T @ known, initial=0) for axes in (self._root, self._flat))
        errors[lost + 1e4 * abs(others).sum(axis=0) > 0.2 * errors] = np.nan
        return errors.reshape(values.shape)


def settled(transitions: Floats, start: Floats) -> Floats:
    """Return the stationary distributions (..., k) of matrices (..., k, k), given that sequences go on."""
    system = (1 + 1e-13) * np.eye(len(start)) - normalised_rows(transitions + 1e-300) + start
    return normalised_rows((start @ np.linalg.inv(system)).clip(0))


def _flat(terms: list[Floats]) -> Floats:
    return np.maximum(np.concatenate(terms, axis=None), -1e100)


def _keep(kept: Floats, steps: Any, counts: Floats, *_: Any) -> float:
    """A block may be done again, with zeros for the sequences that are skipped."""
    kept[steps] = np.where(counts > 0, counts, kept[steps])
    return 0.0
