"""Standard errors from the observed information.

The log-likelihood of the data with a hidden path is a sum of logs, which are the entries of the trellis. So
the Hessian is their expected curvature, plus the covariance of their slopes along the path (Louis, 1982).
Slopes and curvatures are differences. Parameters that move different states' logs are moved at once.
"""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement, compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Flags, Floats, Indices, normalised_rows
from psrf_hmm.errors import InputError, TooLargeError
from psrf_hmm.kernels.hmm.moments import EMISSIONS, ENDS, MOVES, START, score_moments
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, REAL, SHARES, Range
from psrf_hmm.models.estimates.parts import MATRIX, Arrays, States, moved, parts_of, rebuilt
from psrf_hmm.sequences.ragged import checked_weights, offsets_of
from psrf_hmm.sequences.repeats import tallied
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.tables import Trellis, log

_MOST_PARAMETERS, _MOST_FOR_EACH_STATE = 1000, 300
_CHANGE = 2.0**-15  # A step changes the log-likelihood of a typical event by about this.
_FEW_EVENTS, _WIDEST, _MOMENTS_AT_ONCE = 0.4, 5, 2**22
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
        data, self._weights = tallied(data, weights[weights > 0])
        self._data, self._with_ends = data._with(_memo={}), hmm._scores_ends(data)
        self.entries, self.steps, self.marks = dict[Any, Any](), dict[Any, float](), dict[Any, str]()
        self._infer(hmm._trellis(self._data, self._with_ends))
        hessian, units, scores = self._hessian(*self._slopes(list(self._free())))
        self._factor(hessian, units, scores)
        # EM only creeps towards a boundary. Short of it, the error on the scale of the link is huge.
        sizes = [step * (self.entries[at][1].low == 0) for at, step in self.steps.items()]
        kept = np.linalg.norm(self._root, axis=1) * sizes < _WIDEST
        if not (self._flat.size or kept.all()):
            self.marks |= dict.fromkeys(compress(self.steps, ~kept), "boundary")
            self.steps = dict(compress(self.steps.items(), kept))
            self._factor(hessian[kept][:, kept], units[kept], scores[kept])

    def _free(self) -> Iterator[tuple[Any, Flags]]:
        """List the ``entries``. Yield those that no others determine, with the rows of logs they move."""
        for key, (values, limits, axes, holders, listed, *_) in self.parts.items():
            is_derived = key[0] == "start" and self.hmm.stationary_start
            is_held = self.hmm._fixed & {*holders, *["transitions"] * is_derived}
            terms = {"start": [START], "transitions": [MOVES, ENDS]}.get((*holders, "")[0], [EMISSIONS])
            state_axes = [at for at, axis in enumerate(axes) if isinstance(axis, States) and terms != [START]]
            for index in map(tuple, np.argwhere(np.full(values.shape, limits != GIVEN) & listed)):
                if None in (labels := [axis[at] for axis, at in zip(axes, index, strict=True)]):
                    continue
                own = limits if limits != MATRIX else POSITIVE if index[-1] == index[-2] else REAL
                value, row = values[index], values[index[:-1]]
                is_open = value > 0 and (row > 0).sum() > 1 if own == SHARES else np.isfinite(own.link(value))
                is_open &= key[0] != "means" or self.hmm.channels[key[1]].spreads[index] > 0
                name = f"{key[0]}[{', '.join(map(str, labels))}]".removesuffix("[]")
                self.entries[key, index] = name, own, "boundary" if is_open and not is_held else "fixed"
                if is_open and not (is_held or is_derived or (own == SHARES and index[-1] == row.argmax())):
                    rows = np.zeros((4, self.hmm.n_states), bool)
                    rows[terms, index[state_axes[0]] if state_axes else slice(None)] = True
                    rows[START] |= MOVES in terms and (self.hmm.stationary_start or self.hmm._moves_first)
                    yield (key, index), rows.ravel()

    def after(self, *steps: tuple[Any, float]) -> Arrays:
        """Return the values of the parts after these steps."""
        shifts: dict[Any, Floats] = {}
        for (key, index), step in steps:
            shifts.setdefault(key, np.zeros(self.parts[key].values.shape))[index] += step
        arrays = moved(self.parts, shifts)
        if self.hmm.stationary_start:
            start, is_driven = arrays["start", None], self.hmm.transition_effects is not None
            typical = rebuilt(self.hmm, arrays).transitions if is_driven else arrays["transitions", None]
            arrays["start", None] = start.sum() * settled(typical, start) * (start > 0)
        return arrays

    def _infer(self, trellis: Trellis) -> None:
        """Find the posteriors, and which logs each step meets. An empty sequence gets one blank step."""
        log_probs, smoothed = inference.smoothed(trellis)
        lengths, terms, k = trellis.layout.lengths, _terms(trellis), trellis.n_states
        if not np.isfinite(self.hmm._score_empties(log_probs, trellis)).all():
            raise InputError("X has probability 0 under this model. Give the data that it was fitted to.")
        (stack, choices), each = trellis.moves_into(slice(None)), np.arange(len(lengths))
        firsts, n_starts = trellis.layout.offsets[:-1], terms[START].shape[1] // 2
        starts = choices.take(firsts, mode="clip") if trellis.moves_first else each % n_starts
        ends = np.where(lengths, each % terms[ENDS].shape[1], -1)
        codes = np.arange(len(choices)) if callable(trellis.likelihoods) else np.array(trellis.codes, int)
        blanks, beliefs = firsts[lengths == 0], (inference.filtered(trellis)[1], smoothed)
        steps = (np.insert(own, blanks, -1) for own in (choices, codes))
        self._cells = starts + n_starts * (lengths == 0), *steps, ends
        self._chain = stack.copy(), *(np.insert(own, blanks, 1 / k, axis=0) for own in beliefs)
        self._offsets, self._logs = offsets_of(lengths.clip(1)), np.concatenate(terms, None).clip(-1e100)
        self._firsts = offsets_of([len(row) for term in terms for row in term])
        roots = np.sqrt(self._weights).repeat(lengths.clip(1) + 1)
        self._signs = roots * np.random.default_rng(0).choice([-1, 1], len(roots))
        self._counts = self._moments(np.zeros((4 * k, 0), np.int64), np.zeros((0, 0)))[0][:, 0].copy()

    def _moments(self, owners: Indices, changes: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the moments for each log, the sequences' scores, and the events' in randomly signed sums."""
        size, n_bins = owners.max(initial=0) + 1, 200 + 10 * self.hmm.n_parameters_
        moments, totals, binned = (np.zeros((n, size)) for n in (len(self._logs), len(self._data), n_bins))
        events = np.arange(len(self._signs)) % n_bins, self._signs, binned, totals
        logs, work = (self._firsts, owners, changes, moments), tuple(np.empty((2, self.hmm.n_states, size)))
        score_moments(
            self._offsets, np.array(self._weights, float), self._chain, self._cells, logs, events, work
        )
        return moments, totals, binned

    def _change(self, *steps: tuple[Any, float]) -> Floats:
        channels = {None, *(key[1] for (key, _), _ in steps)}
        model = rebuilt(self.hmm, {key: own for key, own in self.after(*steps).items() if key[1] in channels})
        logs = np.concatenate(_terms(model._trellis(self._data, self._with_ends)), None)
        return np.subtract(logs.clip(-1e100, out=logs), self._logs, out=logs)

    def _by_row(self, values: Floats) -> Floats:
        """Return each row's expected sum. An unvisited state counts a little, to size its steps."""
        return np.add.reduceat(values * (self._counts + 1e-250), self._firsts[:-1])

    def _slopes(self, free: list[tuple[Any, Flags]]) -> tuple[Indices, Floats]:
        """Return which step, from 1, moves each row in each group, and each group's change in the logs."""
        groups: list[dict[Any, Flags]] = [{} for _ in free]
        for at, rows in free:
            next(group for group in groups if not any(map(rows.dot, group.values())))[at] = rows
        groups = list(filter(None, groups))
        size = 16 * len(self._logs) * (len(groups) + 4) + 16 * len(self._data) * len(free)
        check_memory(size, "Standard errors", "Use less data.")
        owners = np.zeros((len(self._firsts) - 1, len(groups)), np.int64)
        changes = np.empty((len(groups), len(self._logs)))
        for number, group in enumerate(groups):
            changes[number] = self._probe(group)
            for place, at in enumerate(self.steps, 1):
                owners[group.get(at, []), number] = place
        return owners, changes

    def _probe(self, group: dict[Any, Flags]) -> Floats:
        """Find each parameter's step or mark. Return the change in the logs after all the steps."""
        rows, parts = np.array([*group.values()]), [(self.parts[key], index) for key, index in group]
        links = np.array([abs(part.limits.link(part.values[index])) for part, index in parts])
        is_bounded = np.array([part.limits.low > -np.inf for part, _ in parts])
        wanted = _CHANGE * np.where(is_bounded, 4, links.clip(1))
        for _ in range(8):
            steps = 2.0 ** np.log2(wanted).round()  # They add to any value without rounding.
            change = self._change(*zip(group, steps, strict=True))
            n_events, squares = rows @ self._by_row(change != 0), rows @ self._by_row(change**2)
            factors = np.clip(_CHANGE * np.sqrt((n_events + 1e-300) / (squares + 1e-320)), 1e-4, 1e4)
            wanted = np.minimum(steps * factors, np.where(is_bounded, 0.01, np.inf))
            if (is_found := abs(np.log(wanted / steps)) < np.log(5)).all():
                break
        is_seen = n_events > _FEW_EVENTS
        is_edge = is_bounded & (squares < _FEW_EVENTS * steps**2) & (is_seen | (links > 20))
        for at, step, at_edge, can_move in zip(group, steps, is_edge, is_seen & is_found, strict=True):
            if can_move and not at_edge:
                self.steps[at] = step
            else:
                self.marks[at] = "boundary" if at_edge else "not identified"
        return change

    def _column_of(self, key: Any, index: Any) -> int:
        """Return the first column whose likelihood a parameter moves. Independent ones share no curvature."""
        if key[1] is None:
            return 0
        base = self.hmm._bases[key[1]]
        is_diagonal = base.kind == "gaussian" and base.covariance_type == "diag"
        return base.columns[index[1] if is_diagonal or base.kind in ("poisson", "bernoulli") else 0]

    def _hessian(self, owners: Indices, changes: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the Hessian, the size of each slope and the events' scores, in units of the ``steps``."""
        steps, n, slopes = [None, *self.steps.items()], len(self.steps), list(map(self._by_row, changes))
        rows, (hessian, crossed) = [slice(*at) for at in pairwise(self._firsts)], np.zeros((2, n + 1, n + 1))
        for own, row in zip(owners, rows, strict=True):
            hessian[own[:, None], own] += changes[:, row] * self._counts[row] @ changes[:, row].T
        units = np.sqrt(hessian.diagonal()[1:] + 1e-300)
        columns = np.array([-1, *(self._column_of(*at) for at in self.steps)])[owners]
        for a, b in combinations_with_replacement(range(len(changes)), 2):
            if len(
                pairs := owners[:, [a, b]][is_shared := (owners[:, a] > 0) & (columns[:, a] == columns[:, b])]
            ):
                moving: Any = [steps[at] for own in pairs.T for at in set(own.tolist())]
                curved = self._by_row(self._change(*moving)) - slopes[a] - slopes[b]
                np.add.at(crossed, tuple(pairs.T), curved[is_shared] / (1 + (a == b)))
        totals, scores = list[Floats](), list[Floats]()
        width = max(len(changes), _MOMENTS_AT_ONCE // len(self._logs))
        for first in range(0, n or 1, width):
            moments, *found = self._moments((owners - first).clip(0) * (owners <= first + width), changes)
            for own, row in zip(owners, rows, strict=True):
                crossed[own, 1 + first : 1 + first + width] += changes[:, row] @ moments[row, 1:]
            totals, scores = [*totals, *found[0].T[1:]], [*scores, *found[1].T[1:]]
        sums = np.reshape(totals, (n, len(self._data)))
        hessian = (hessian + crossed + crossed.T)[1:, 1:] - sums * self._weights @ sums.T
        return hessian, units, np.reshape(scores, (n, len(found[1])))

    def _factor(self, hessian: Floats, units: Floats, scores: Floats) -> None:
        """Find directions of unit standard error, and set the flat ones apart.

        Off the very maximum, as under a prior, a bent ridge has curvature. Yet it changes no event's score.
        """
        sizes, axes = np.linalg.eigh(hessian / units / units[:, None])
        axes = axes / units[:, None] / np.sqrt(np.maximum(abs(sizes), 1e-8))
        shares, turns = np.linalg.eigh((spread := axes.T @ scores) @ spread.T)
        flat, axes = axes @ turns[:, shares < _FLAT], axes @ turns[:, shares >= _FLAT]
        sizes, turns = np.linalg.eigh(-axes.T @ hessian @ axes)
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


def _terms(trellis: Trellis) -> list[Floats]:
    """Return the logs, with a row for each state. After the starts come as many chances of no step at all."""
    table, moves, every = trellis.likelihoods, trellis.transitions, slice(0, trellis.layout.n_steps)
    stack, k = moves(every) if callable(moves) else moves.stack, trellis.n_states
    starts = np.atleast_2d(trellis.start @ stack if trellis.moves_first else trellis.start)
    ends, empty = (np.ones(k), 1.0) if trellis.ends is None else (trellis.ends, trellis.empty)
    starts = np.hstack([starts.T, 0 * starts.T + empty])
    logs = table(every) if callable(table) else log(table.values.T)
    return [log(starts), log(stack.transpose(1, 2, 0)).reshape(k, -1), logs, log(np.atleast_2d(ends).T)]
