"""Standard errors from the observed information.

By Fisher's identity, the gradient of the log-likelihood is that of ``counts @ logs``, where the logs are all
the entries of the trellis, and the E-step's expected counts of them are held still. So the Hessian is the
change in the counts times the change in the logs, plus the curvature of the logs (Oakes, 1999). The first
takes one E-step for each parameter. For the second, parameters that move different rows are moved at once.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement, count, pairwise
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, sum_by
from psrf_hmm.errors import InputError, TooLargeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions.ranges import GIVEN, SHARES
from psrf_hmm.models.estimates.parts import MATRIX, Arrays, Part, parts_of, rebuilt
from psrf_hmm.sequences.ragged import offsets_of
from psrf_hmm.sequences.repeats import tallied
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Matrices, Table, Trellis, log

MOST_PARAMETERS, MOST_FOR_EACH_STATE = 1000, 150
_CHANGE = 2.0**-15  # A step changes the log-likelihood of a typical event by about this.
_FEW_EVENTS = 0.4
_FLAT = 0.01  # The events' squared scores come to less than this share of the curvature in a flat direction.
Steps = dict[tuple[Any, tuple[int, ...]], float]  # By the key of a part and an index in it.


class Information:
    """What some data says of an HMM's parameters. ``errors`` gives the standard errors of functions of them.

    Attributes
    ----------
    steps : dict
        A small step for each free parameter that is not on a boundary.
    marks : dict
        The status of each parameter that is "boundary" or "not identified" by itself.
    """

    @np.errstate(all="ignore")
    def __init__(self, hmm: Any, data: Any, weights: Floats) -> None:
        self.hmm, self.parts = hmm, parts_of(hmm)
        most = min(MOST_PARAMETERS, MOST_FOR_EACH_STATE * len(hmm.start))
        if (size := hmm.n_parameters_) > most and (
            size := sum(self._is_free(key).sum() for key in self.parts)
        ) > most:
            raise TooLargeError(
                f"This model has {size:,} free parameters. Standard errors are computed for at most "
                f"{MOST_PARAMETERS:,}, and {MOST_FOR_EACH_STATE} for each state. Fit a smaller model."
            )
        self._data, weights = tallied(data[weights > 0], weights[weights > 0])
        if self._data._gaps.all():
            raise InputError("X holds no observed step. Give the data that the model was fitted to.")
        self._with_ends = hmm._scores_ends(data)
        self._layout = Layout(
            self._data.offsets, weights, hmm._trellis(data, self._with_ends).layout.own_starts
        )
        rng, lengths = np.random.default_rng(0), self._layout.lengths
        self._signs = np.sqrt(np.append(weights.repeat(lengths), weights))
        self._signs *= rng.choice([-1, 1], len(self._signs))
        self._bins = np.arange(len(self._signs)) % (200 + 10 * size)
        self.steps: Steps = {}
        self.marks: dict[Any, str] = {}
        self._factor(*self._differences(size))

    def is_open(self, key: Any) -> Any:
        """Mark the entries of a part that are neither fixed nor ruled out."""
        part = self.parts[key]
        is_inside = part.limits == MATRIX or np.isfinite(part.limits.link(part.values))
        if part.limits == SHARES:
            is_inside = (part.values > 0) & (np.count_nonzero(part.values, axis=-1, keepdims=True) > 1)
        is_free = part.limits != GIVEN and not self.hmm._fixed & {*part.holders}
        return np.broadcast_to(is_inside & part.listed & is_free, part.values.shape)

    def _is_free(self, key: Any) -> Any:
        """The largest chance in a row follows from the others, and so does a stationary start."""
        part, is_free = (
            self.parts[key],
            self.is_open(key) & (key[0] != "start" or not self.hmm.stationary_start),
        )
        if part.limits != SHARES:
            return is_free
        return is_free & (np.arange(is_free.shape[-1]) != part.values.argmax(axis=-1, keepdims=True))

    def moved(self, *steps: tuple[Any, float]) -> Arrays:
        """Return the values of the parts after these steps, which are taken on the scale of their links."""
        arrays, shifts = {key: part.values for key, part in self.parts.items()}, {}
        for (key, index), step in steps:
            shifts.setdefault(key, np.zeros(arrays[key].shape))[index] += step
        arrays |= {key: _shifted(self.parts[key], shift) for key, shift in shifts.items()}
        for key, part in self.parts.items():
            if part.partner in shifts and part.centres is not None:  # Slopes turn about the typical terms.
                arrays[key] = arrays[key] - shifts[part.partner] @ part.centres
            elif part.partner in shifts:
                left = (1 - arrays[part.partner] + 1e-300) / (1 - self.parts[part.partner].values + 1e-300)
                arrays[key] = arrays[key] * left[..., None]
        if self.hmm.stationary_start:
            start, moves = arrays["start", None], arrays["transitions", None] + 1e-300
            system = (1 + 1e-13) * np.eye(len(start)) - moves / moves.sum(axis=1, keepdims=True) + start
            shares = np.linalg.solve(system.T, start).clip(0) * (start > 0)
            arrays["start", None] = shares * (start.sum() / shares.sum())
        return arrays

    def _trellis(self, *steps: tuple[Any, float]) -> tuple[Trellis, list[Floats]]:
        """Return the trellis after some steps, and its logs. Most of those have a row for each state."""
        arrays, channels = self.moved(*steps), {None, *(key[1] for (key, _), _ in steps)}
        model = rebuilt(self.hmm, {key: values for key, values in arrays.items() if key[1] in channels})
        layout, every = self._layout, slice(0, self._layout.n_steps)
        trellis = model._trellis(self._data, self._with_ends)._replace(layout=layout)
        if isinstance(table := trellis.likelihoods, Table):
            logs = log(table.values.T)
        else:
            logs = table(every)
            trellis = trellis._replace(likelihoods=lambda at: logs[:, at])
        if isinstance(trellis.transitions, Matrices):
            moves = trellis.transitions.stack
        else:
            moves = trellis.transitions(every)
            trellis = trellis._replace(transitions=lambda at: moves[at])
        ones = np.ones((layout.n_sequences if layout.own_starts else 1, trellis.n_states))
        empty = np.broadcast_to(trellis.empty, layout.n_sequences)[layout.lengths == 0]
        ends = (ones if trellis.ends is None else ones * trellis.ends).T
        return trellis, [
            *map(log, (np.append(ones * trellis.start, empty)[None], ends, moves.swapaxes(0, 1))),
            logs,
        ]

    def _counts(self, trellis: Trellis) -> Floats:
        """Return the expected count of each of those logs."""
        layout, k = self._layout, trellis.n_states
        emitted = None if isinstance(trellis.likelihoods, Table) else np.zeros((layout.n_steps, k))
        moved = None if isinstance(trellis.transitions, Matrices) else np.zeros((layout.n_steps, k, k))
        found = inference.expectations(
            trellis, 1, *(it if it is None else partial(_keep, it) for it in (emitted, moved))
        )
        empties = layout.weights[layout.lengths == 0] * self._with_ends  # type: ignore[index]
        if not np.isfinite(found.log_likelihood):
            raise InputError("X has probability 0 under this model. Give the data that it was fitted to.")
        moves = found.transitions if moved is None else moved * layout.heaviest
        emissions = found.emissions if emitted is None else emitted * layout.heaviest
        return np.concatenate(
            [found.start, empties, found.ends.T, moves.swapaxes(0, 1), emissions.T], axis=None
        )

    def _events(self, trellis: Trellis) -> Floats:
        """Return sums, with random signs, of the log-likelihoods of events given their pasts."""
        wholes = np.zeros(self._layout.n_sequences)
        if self._with_ends:
            wholes = self.hmm._score_empties(inference.log_probs(trellis, 1), trellis)
        return sum_by(self._bins, self._signs * np.append(inference.filtered(trellis)[0], wholes))

    def _differences(self, size: int) -> tuple[Floats, Floats, Floats]:
        """Return the two terms of the Hessian and the scores of the events, all in units of the ``steps``."""
        trellis, terms = self._trellis()
        logs, counts, events = _flat(terms), self._counts(trellis), self._events(trellis)
        check_memory(16 * len(logs) * (size / trellis.n_states + 6), "Standard errors", "Use less data.")
        rows = [slice(*ends) for ends in pairwise(offsets_of([row.size for term in terms for row in term]))]

        def by_row(changes: Floats, weights: Floats) -> Floats:
            return np.array([changes[..., row] @ weights[row] for row in rows])

        # The parameters of a group move different rows, so their changes are kept in one vector.
        groups, changes = list[int](), np.zeros((0, len(logs)))
        touches, crossed, scores = np.zeros((size, len(rows)), bool), np.zeros((size, size)), []
        for i, (trellis, change) in enumerate(self._probes(logs, counts)):
            touches[i] = by_row(change, change) > 0
            taken = np.compress(touches[:i] @ touches[i], groups)
            groups.append(next(group for group in count() if group not in taken))
            if groups[i] == len(changes):
                changes = np.vstack([changes, 0 * change])
            changes[groups[i]] += change
            products = by_row(changes, self._counts(trellis) - counts)
            crossed[i, : i + 1] = crossed[: i + 1, i] = (products.T[groups] * touches[: i + 1]).sum(axis=1)
            scores.append(self._events(trellis) - events)
        n, slopes, bends = (
            len(groups),
            by_row(changes, counts),
            np.zeros((len(rows), len(changes), len(changes))),
        )
        members = [
            [item for item, own in zip(self.steps.items(), groups, strict=True) if own == at]
            for at in range(len(changes))
        ]
        for a, b in combinations_with_replacement(range(len(changes)), 2):
            both = by_row(_flat(self._trellis(*members[a], *members[b])[1]) - logs, counts)
            bends[:, a, b] = bends[:, b, a] = both - slopes[:, a] - slopes[:, b]
        curved = sum(
            np.outer(own, own) * bend[groups][:, groups]
            for own, bend in zip(touches[:n].T, bends, strict=True)
        )
        return crossed[:n, :n], np.asarray(curved), np.reshape(scores, (n, len(events)))

    def _probes(self, logs: Floats, counts: Floats) -> Iterator[tuple[Trellis, Floats]]:
        """Find each parameter's step or mark. Yield the trellis after each step, and its logs' change."""
        for key, part in self.parts.items():
            is_bounded = part.limits.low > -np.inf
            for index in map(tuple, np.argwhere(self._is_free(key))):
                step = _CHANGE * (4 if is_bounded else max(abs(part.values[index]), 1))
                for _ in range(8):
                    taken = 2.0 ** round(np.log2(step))  # It adds to a large value without rounding.
                    try:
                        trellis, terms = self._trellis(((key, index), taken))
                        change = _flat(terms) - logs
                    except InputError:  # The mean of a constant column cannot move.
                        change = 0 * logs
                    n_events, squares = counts @ (change != 0), counts @ change**2
                    factor = np.clip(_CHANGE * np.sqrt((n_events + 1e-300) / (squares + 1e-320)), 1e-4, 1e4)
                    step = min(taken * factor, 0.01 if is_bounded else np.inf)
                    if 0.2 < step / taken < 5:
                        break
                is_extreme = is_bounded and abs(part.limits.link(part.values[index])) > 20
                if is_bounded and squares < _FEW_EVENTS * taken**2 and (n_events > _FEW_EVENTS or is_extreme):
                    self.marks[key, index] = "boundary"
                elif n_events <= _FEW_EVENTS or not 0.2 < step / taken < 5:
                    self.marks[key, index] = "not identified"
                else:
                    self.steps[key, index] = taken
                    yield trellis, change

    def _factor(self, crossed: Floats, curved: Floats, scores: Floats) -> None:
        """Find directions of unit standard error, and set the flat ones apart.

        Off the very maximum, as under a prior, a bent ridge has curvature. Yet it changes no event's score.
        """
        information, units = (
            -crossed - curved,
            np.sqrt(np.maximum(abs(curved.diagonal()), np.vecdot(scores, scores)) + 1e-300),
        )
        sizes, axes = np.linalg.eigh(information / units / units[:, None])
        axes = axes / units[:, None] / np.sqrt(np.maximum(abs(sizes), 1e-8))
        shares, turns = np.linalg.eigh((spread := axes.T @ scores) @ spread.T)
        flat, axes = axes @ turns[:, shares < _FLAT], axes @ turns[:, shares >= _FLAT]
        sizes, turns = np.linalg.eigh(axes.T @ information @ axes)
        self._flat = np.hstack([flat, axes @ turns[:, sizes < 0.1]])
        self._root = axes @ turns[:, sizes >= 0.1] / np.sqrt(sizes[sizes >= 0.1])

    @np.errstate(all="ignore")
    def errors(self, function: Callable[[Arrays], Floats]) -> Floats:
        """Return the standard error of each value of a function of the parts, or NaN if not identified."""
        values = function(self.moved())
        unknown = [(at, 0.01) for at, mark in self.marks.items() if mark == "not identified"]
        moves = [function(self.moved(step)) - values for step in (*self.steps.items(), *unknown)]
        changes, n = np.nan_to_num(np.reshape(moves, (-1, len(values)))), len(self.steps)
        errors, lost = (np.hypot.reduce(axes.T @ changes[:n], initial=0) for axes in (self._root, self._flat))
        return np.where(np.maximum(lost, 1e4 * abs(changes[n:]).sum(axis=0)) > 0.2 * errors, np.nan, errors)


def _shifted(part: Part, shifts: Floats) -> Floats:
    """Leave every bit of the rows that do not move."""
    values, limits = part.values, part.limits
    if limits == SHARES:
        gains = values * np.expm1(shifts)
        return (values + gains) / (
            1 + gains.sum(axis=-1, keepdims=True) / (values.sum(axis=-1, keepdims=True) + 1e-300)
        )
    if limits == MATRIX:
        is_constant = np.eye(values.shape[-1]) * (values == 0)
        lower = np.linalg.cholesky(values + is_constant) - is_constant
        return values + lower @ (shifts + shifts.mT) @ lower.mT
    return np.where(shifts, limits.inverse(limits.link(values) + shifts), values)


def _flat(terms: list[Floats]) -> Floats:
    return np.maximum(np.concatenate(terms, axis=None), -1e100)


def _keep(kept: Floats, steps: Any, counts: Floats, *_: Any) -> float:
    """A block may be done again, with zeros for the sequences that are skipped."""
    kept[steps] = np.where(counts > 0, counts, kept[steps])
    return 0.0
