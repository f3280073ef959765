"""How EM estimates r distributions over L outcomes that an f drives: a table for each cell, or a logit.

Parameters and counts are both stacks of *planes*, of shape (r, L). The first ``n_tables`` planes hold
probabilities, or counts of events. Every plane of counts grows in proportion to its events, so they all add
up over blocks of data, and are split and merged with the states.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.errors import Argument, warn
from psrf_hmm.kernels.hmm.logits import outcome_moments
from psrf_hmm.models.driven.chain import Effects, design_from
from psrf_hmm.models.driven.terms import Terms
from psrf_hmm.models.emissions.dirichlet import MultinomialRows, concentration, perturbed
from psrf_hmm.models.emissions.normals import plain as contiguous
from psrf_hmm.models.estimates.parts import references
from psrf_hmm.models.stepping import first_positions, last_positions
from psrf_hmm.sequences.columns import Columns
from psrf_hmm.sequences.ragged import Data
from psrf_hmm.trellis.tables import log

_CHUNK = 264  # steps. Rows of a power of 2 would compete for the same lines of the cache.
_TINY = 1e-300
_LEAST_CHANCE = 1e-250  # So that no slope, however steep, makes an outcome impossible.
_LEAST_RIDGE = 1e-6  # It keeps slopes finite under perfect separation.
_MOST_PAIRED = 24  # terms
_MOST_DISTINCT = 2048  # rows of terms
_BLUR, _NOISE = 0.03, 0.4
_SEPARATING = 15.0  # A change in the log-odds, for one standard deviation of a term.


def carrying(data: Data, terms: Mapping[str, Any]) -> Data:
    """Return the data with, in place of its inputs, the terms or cells of each f at every position."""
    columns: dict[str, Any] = {}
    for name, values in terms.items():
        columns |= {f"{name} {at}": ("number", (), own) for at, own in enumerate(np.atleast_2d(values.T))}
    return data._with(_inputs=Columns.named(columns) if columns else None, _attributes=None)


def carried(data: Any, name: str) -> Floats:
    """Return what ``carrying`` was given under one name, of shape (n_positions, m) or (n_positions, 1)."""
    return data._inputs.values[:, [own.startswith(name) for own in data._inputs.names]]


def with_ends(weights: Floats, ends: Floats) -> Floats:
    """Return distributions whose last outcome has the chances ``ends`` (..., 1), and the rest these odds."""
    odds = weights[..., :-1] / (weights[..., :-1].sum(axis=-1, keepdims=True) + _TINY)
    return np.concatenate([odds * (1 - ends), np.broadcast_to(ends, odds[..., :1].shape)], axis=-1)


def distinct(z: Any) -> tuple[Any, Floats | None]:
    """Return the place of each row of terms among the distinct rows, and those, or else z if they are many.

    Stock functions take few values, so their logits need to be worked out at only those.
    """
    if z is None or z.ndim == 1:
        return z, None
    _, firsts, places = np.unique(z @ np.random.default_rng(0).random(z.shape[1]), True, True)
    are_few = 0 < len(firsts) <= min(len(z) / 4, _MOST_DISTINCT) and (z[firsts][places] == z).all()
    return (places, z[firsts]) if are_few else (z, None)


class Cells:
    """A table for each cell of the one-hot f that the argument ``name`` gave. By default there is no f.

    If it ``holds_ends``, f has no say in the last outcome. Rare cells are shrunk towards the common table.
    """

    work = 0.0  # The nominal nanoseconds for each probability at each step.

    def __init__(self, n_tables: int = 1, holds_ends: Any = False, terms: Any = None, name: str = "") -> None:
        self.n_tables, self.holds_ends, self.terms, self.name = n_tables, holds_ends, terms, name
        self.pattern = np.full(n_tables, 1 / n_tables)  # The planes of counts in which f has no effect.

    def read(self, data: Any) -> Any:
        """Return what drives each position, as ``effects`` and ``count`` take it."""
        return carried(data, self.name)[:, 0].astype(np.int32) if self.name else None

    def normalised(self, planes: Floats) -> Floats:
        tables, rest = planes[: self.n_tables], planes[self.n_tables :]
        if not self.holds_ends:
            return np.concatenate([normalised_rows(tables), rest])
        return np.concatenate([with_ends(tables, normalised_rows(tables.sum(axis=0))[:, -1:]), rest])

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self.normalised(counts + prior)

    def prior(self, counts: Floats, plain: Floats, strength: float | None) -> Floats:
        """Return pseudocounts, given those (L,) of a row without f. A ``strength`` of None is learned.

        Each row is drawn towards the common one, tilted by what its cell does to all the rows.
        """
        if self.n_tables == 1:
            return np.broadcast_to(plain, counts.shape)
        common = normalised_rows(counts.sum(axis=0) + plain)
        expected = counts.sum(axis=2) @ common
        tilts = (counts.sum(axis=1) + 2) / (expected + 2)
        shares = normalised_rows(common * tilts[:, None])
        if strength is None:
            strength = concentration(counts.reshape(1, -1), shares.ravel(), counts.sum(axis=2).ravel())
        return strength * shares

    def slopes_optimism(self, counts: Floats) -> float:
        return 0.0

    def slopes_losses(self, counts: Floats) -> Any:
        """Return what each pair of rows would lose by sharing their slopes."""
        return 0.0

    def shaken(self, counts: Floats, where: Any, rng: np.random.Generator) -> Floats:
        """Change at random what f does to the marked entries (r, L)."""
        common = normalised_rows(counts.sum(axis=0) + _TINY)
        blurred = counts + _BLUR * counts.sum(axis=2, keepdims=True) * common
        return perturbed(blurred, where, rng) if self.n_tables > 1 else counts

    def count(
        self, planes: Floats, z: Any, events: Floats, outcomes: slice = slice(None), chances: Any = None
    ) -> Floats:
        """Return the counts of the expected ``events`` (n, r, some outcomes) at n positions."""
        counts, n = np.zeros(planes.shape), len(events)
        cells = np.zeros(n, np.int32) if z is None else z
        members = csr_array((np.ones(n), cells, np.arange(n + 1)), shape=(n, self.n_tables))
        sums = members.T @ events.reshape(n, counts[0, :, outcomes].size)
        counts[..., outcomes] = sums.reshape(-1, *events.shape[1:])
        return counts

    def effects(self, planes: Floats, n_outcomes: int) -> Effects | None:
        """Return the effects on the first outcomes, of terms as ``read`` gives them."""
        return Effects(self.terms, planes[..., :n_outcomes]) if self.name else None

    def fitted(self, planes: Floats, n_outcomes: int) -> Effects | None:
        """Return the same in the user's units."""
        return self.effects(planes, n_outcomes)

    def adopt(self, effects: Effects, planes: Floats) -> None:
        """Write a model's effects into the planes. This undoes ``fitted``."""
        planes[..., : effects.tables.shape[2]] = effects.tables

    def report(self, counts: Floats, is_smoothed: bool) -> None:
        """Warn of any term whose effect the data cannot bound."""


class Logit(Cells):
    """A multinomial logit on m terms, which EM sees in standard units, so that their own do not matter.

    The parameters are the probabilities at the centre, and m planes of slopes. The counts are those of the
    events, the gradient for the slopes (m), the parameters times weights (1 + m), the expected events, each
    outcome's information ((1 + m)²) and the slopes' weights. Outcomes are updated side by side, at a cost
    that is linear in their number. Twice an outcome's own information bounds what it shares with the others.

    With many sparse terms, the information among the terms is bounded in turn by a diagonal (Collins,
    Schapire and Singer, 2002), and takes only 1 + 2 m planes.
    """

    def __init__(self, z: Floats, holds_ends: bool, terms: Terms, name: str) -> None:
        super().__init__(1, holds_ends, terms, name)
        self.centring = terms.centring(z)
        z = self._centred(z)
        self.q, self.lows, self.highs = len(terms) + 1, z.min(axis=0), z.max(axis=0)
        # Centring on the median keeps a sparse term sparse. A rare label's slope is shrunk as any label's is.
        self.centres, self.is_label = np.median(z, axis=0), ((z == self.lows) | (z == self.highs)).all(axis=0)
        self.units = np.where(self.is_label, (self.highs - self.lows) / 2, (z - self.centres).std(axis=0))
        self.units[self.units == 0] = 1.0
        q, first = self.q, np.eye(1, self.q)[0]
        self.is_wide = q > _MOST_PAIRED and 4 * np.count_nonzero(z != self.centres) < z.size
        information = np.append(first, np.ones(q - 1)) if self.is_wide else np.eye(q).ravel()
        self.pattern = np.concatenate([first, first, [1.0], information, [1.0]])
        self.work = 12 + 0.1 * q if self.is_wide else 5 + 0.04 * q * q

    def read(self, data: Any) -> Floats:
        return (self._centred(carried(data, self.name)) - self.centres) / self.units

    def _centred(self, z: Floats) -> Floats:
        return z if self.centring is None else z @ self.centring

    def count(
        self, planes: Floats, z: Any, events: Floats, outcomes: slice = slice(None), chances: Any = None
    ) -> Floats:
        """``chances``, if they are at hand, are those of the ``events``, and no outcome is left out."""
        counts, q, (r, n_outcomes) = np.zeros(planes.shape), self.q, planes.shape[1:]
        n_free, first = n_outcomes - self.holds_ends, range(n_outcomes)[outcomes][0]
        if first == n_free:
            counts[..., -1] = np.outer(self.pattern, events.sum(axis=(0, 2)))
            return counts
        effects, sums = self.effects(planes, n_free), np.zeros((4 if self.is_wide else 2 + q, q, r * n_free))
        for part in effects.parts(len(z)):
            found, design = events[part].transpose(1, 2, 0), design_from(z[part])
            if found.shape[1] < n_free:
                found = np.pad(found, ((0, 0), (first, n_free - first - found.shape[1]), (0, 0)))
            own = (effects.at(z[part]) if chances is None else chances[part]).transpose(1, 2, 0)
            if self.is_wide:
                sums += _sparse_moments(design, own, found)
            else:
                design, own, found = contiguous(design, own, found)
                outcome_moments(design, own, found, np.empty((2 + r * n_free, _CHUNK)), sums)
        own, sums = counts[..., :n_free], sums.reshape(-1, q, r, n_free)
        information, expected = sums[1:-1], sums[0, 0]
        own[0], own[1:q], own[2 * q] = sums[-1, 0], sums[0, 1:], expected
        own[q] = expected.sum(axis=1, keepdims=True) * normalised_rows(planes[0, :, :n_free] + _TINY)
        # A weight that could dwindle would make the slopes explode when EM extrapolates the counts.
        own[-1] = expected + _BLUR * expected.mean(axis=1, keepdims=True)
        own[q + 1 : 2 * q] = own[-1] * planes[1:q, :, :n_free]
        if self.is_wide:
            own[2 * q + 1 : -1] = np.vstack([information[0], information[1, 1:]])
        else:
            is_upper = np.triu(np.ones((q, q), bool))[..., None, None]
            own[2 * q + 1 : -1] = np.vstack([*np.where(is_upper, information, information.swapaxes(0, 1))])
        return counts

    def _slopes(self, counts: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the slopes, the terms' means and each one's information about its mean: all (r, L, m)."""
        q, counts = self.q, counts.transpose(1, 2, 0)
        moments = counts[..., 2 * q + 1 : -1]
        means = moments[..., 1:q] / (moments[..., :1] + _TINY)
        squares = moments[..., q:] if self.is_wide else moments[..., q + 1 :: q + 1]
        slopes = counts[..., q + 1 : 2 * q] / (counts[..., -1:] + _TINY)
        return slopes, means, abs(squares - means * moments[..., 1:q])

    def _ridge(self, slopes: Floats, known: Floats) -> tuple[Floats, float]:
        """Return the ridges (m,) that the evidence favours (MacKay, 1992), and how many slopes are left free.

        A term of which little is known gets the typical ridge.
        """
        ridges, squares = np.ones(self.q - 1), (slopes**2).sum(axis=(0, 1))
        for _ in range(4):
            n_free = (known / (known + 2 * ridges)).sum(axis=(0, 1))
            n_free *= 1 - 1 / max(slopes.shape[1] - self.holds_ends, 1)
            ridges = (n_free + 1) / (squares + len(ridges) / ridges.sum())
        return ridges, float(n_free.sum())

    def _steps(self, counts: Floats, means: Floats, gradient: Floats, damping: Floats) -> Any:
        """Solve for the slopes' steps (r, L, m), given that the intercepts follow them."""
        q, moments = self.q, counts[2 * self.q + 1 : -1].transpose(1, 2, 0)
        if self.is_wide:  # The matrix is a diagonal less one outer product.
            alone, along = np.array([gradient, moments[..., 1:q]]) / (abs(moments[..., q:]) + damping)
            shared = np.vecdot(means, alone) / np.maximum(1 - np.vecdot(means, along), 1e-6)
            return alone + along * shared[..., None]
        moments = moments.reshape(*means.shape[:2], q, q)
        matrices = moments[..., 1:, 1:] - means[..., None] * moments[..., :1, 1:]
        return np.linalg.solve(matrices + damping[..., None] * np.eye(q - 1), gradient[..., None])[..., 0]

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        """Take a damped Newton step in the slopes, and rescale the probabilities as plain EM would."""
        q, (slopes, means, known) = self.q, self._slopes(counts)
        events, expected, wanted = counts[0], counts[2 * q], counts[0] + prior[0]
        ridge = _LEAST_RIDGE + min(3 * prior[0].sum(axis=1).max(), 1) * self._ridge(slopes, known)[0]
        gradient = counts[1:q].transpose(1, 2, 0) - (events - expected)[..., None] * means - ridge * slopes
        longest = 1 + abs(slopes) / 4
        steps = self._steps(counts, means, gradient, ridge + abs(gradient) / longest).clip(-longest, longest)
        shifts = np.clip((steps * means).sum(axis=2), -30, 30)
        weights = wanted * ((counts[q] + _TINY) / (expected + _TINY)) * np.exp(-shifts)
        planes, is_free = np.zeros(counts.shape), wanted > 0
        planes[0] = normalised_rows(weights + _TINY * is_free) + _LEAST_CHANCE * is_free
        if self.holds_ends:
            planes[0], is_free[:, -1] = with_ends(planes[0], normalised_rows(wanted)[:, -1:]), False
        # Adding the same to every outcome's slope changes nothing but the penalty, which is least at this.
        slopes = (slopes + steps).transpose(2, 0, 1) * is_free
        planes[1:q] = (slopes - slopes.sum(2, keepdims=True) / is_free.sum(1).clip(1)[:, None]) * is_free
        return planes

    def slopes_optimism(self, counts: Floats) -> float:
        return self._ridge(*self._slopes(counts)[::2])[1]

    def slopes_losses(self, counts: Floats) -> Floats:
        slopes, _, known = self._slopes(counts)
        noise, (one, other) = 1 / (known + 1e-9), np.triu_indices(len(slopes), 1)
        return np.sum((slopes[one] - slopes[other]) ** 2 / (noise[one] + noise[other]), axis=(1, 2)) / 2

    def shaken(self, counts: Floats, where: Any, rng: np.random.Generator) -> Floats:
        q, counts = self.q, counts.copy()
        noise = rng.normal(0, _NOISE / (q - 1) ** 0.5, counts[1:q].shape)
        counts[q + 1 : 2 * q] += noise * where * counts[-1]
        return counts

    def effects(self, planes: Floats, n_outcomes: int) -> Effects:
        n_free = min(planes.shape[2] - self.holds_ends, n_outcomes)
        chances, slopes = planes[0, :, :n_free], planes[1 : self.q, :, :n_free].transpose(1, 2, 0)
        intercepts = log(chances + ~chances.any(axis=1, keepdims=True))  # A state may be sure to end.
        ends = planes[0, :, -1] if n_free < n_outcomes else None
        return Effects(self.terms, None, intercepts, slopes, ends)

    def fitted(self, planes: Floats, n_outcomes: int) -> Effects:
        found = self.effects(planes, n_outcomes)
        coefficients, is_allowed = found.coefficients / self.units, found.intercepts > -np.inf
        intercepts = found.intercepts - coefficients @ self.centres
        coefficients = coefficients if self.centring is None else coefficients @ self.centring.T
        at = references(intercepts, self.name == "transition_f")
        coefficients = (coefficients - coefficients[at][:, None]) * is_allowed[..., None]
        return found._replace(intercepts=intercepts - intercepts[at][:, None], coefficients=coefficients)

    def adopt(self, effects: Effects, planes: Floats) -> None:
        n_free, slopes = effects.intercepts.shape[1], effects.coefficients
        slopes = slopes if self.centring is None else slopes @ np.linalg.inv(self.centring).T
        chances = softmax(effects.intercepts + slopes @ self.centres, axis=1)
        chances += _LEAST_CHANCE * (effects.intercepts > -np.inf)
        planes[0, :, :n_free] = chances * (1 - planes[0, :, n_free:].sum(axis=1, keepdims=True))
        planes[1 : self.q, :, :n_free] = (slopes * self.units).transpose(2, 0, 1)

    def report(self, counts: Floats, is_smoothed: bool) -> None:
        """A term separates if its slope is very steep, or an outcome comes only at one end of its range.

        The history often rules outcomes out, which is no fault where a prior bounds the effect.
        """
        (slopes, means, _), events = self._slopes(counts), counts[0, :, :, None]
        is_steep = np.ptp(slopes * (events > 1), axis=1).max(axis=0) > _SEPARATING
        # A label has two values, 2 units apart. The information's mean shows how much lies at the rarer one.
        middles = ((self.lows + self.highs) / 2 - self.centres) / self.units
        rarer = (1 - abs(means - middles)) / 2 * counts[2 * self.q + 1, :, :, None]
        share = (1 - abs((self._centred(self.terms.means) - self.centres) / self.units - middles)) / 2
        is_pure = (rarer < 0.1 + is_smoothed) & (events * share > 10) & (np.ptp(slopes, axis=1)[:, None] > 2)
        faults = np.flatnonzero(is_steep | is_pure.any((0, 1)) & self.is_label)
        if len(faults) and (self.terms.f._input_names() or not is_smoothed):
            named = ", ".join(repr(self.terms.names[at]) for at in faults[:5])
            fault = f", there is perfect separation by {named}: it makes an outcome certain or impossible."
            warn("In ", Argument(self.name), fault, " The estimate is finite, but its size means nothing.")


def _sparse_moments(design: Floats, chances: Floats, events: Floats) -> Floats:
    """Do as ``outcome_moments``, with the constant's row of the information and a bound for the rest."""
    expected, terms = events.sum(axis=1, keepdims=True) * chances, csr_array(design)
    weights = (2 * expected * (1 - chances)).reshape(-1, design.shape[1]).T.copy()
    residuals = (events - expected).reshape(-1, design.shape[1]).T.copy()
    sums, bounds = np.zeros((4, len(design), weights.shape[1])), abs(terms) * abs(design[1:]).sum(axis=0)
    sums[:3] = terms @ residuals, terms @ weights, bounds @ weights
    sums[0, 0], sums[-1, 0] = expected.sum(axis=2).ravel(), events.sum(axis=2).ravel()
    return sums


def design_of(name: str, terms: Mapping[str, Terms], sample: Any, holds_ends: bool = False) -> Cells:
    """Return the design for the f that the argument ``name`` gave, if any. ``sample`` carries its terms."""
    if name not in terms:
        return Cells()
    if terms[name].is_one_hot:
        return Cells(len(terms[name]) + 1, holds_ends, terms[name], name)
    # The start is driven at each first position, and the rest before each step.
    z, firsts, lasts = carried(sample, name), first_positions(sample), last_positions(sample)
    idle = lasts if name == "emission_f" else np.append(firsts, lasts) if holds_ends else firsts
    driven = z[firsts] if name == "start_f" else np.delete(z, idle, axis=0)
    return Logit(driven if len(driven) else z, holds_ends, terms[name], name)


class DrivenRows(MultinomialRows, ABC):
    """The M-step and priors of a table that holds the planes of some ``designs``. ``plain`` has no f."""

    plain: MultinomialRows
    designs: tuple[Cells, ...]

    @abstractmethod
    def planes(self, table: Floats) -> list[Floats]:
        """Return a view of each design's planes."""

    @abstractmethod
    def _joined(self, planes: list[Floats]) -> Floats:
        """Undo ``planes``."""

    def _each(self, method: str, *tables: Floats, rest: tuple[Any, ...] = ()) -> list[Any]:
        parts = zip(self.designs, *map(self.planes, tables), strict=True)
        return [getattr(design, method)(*own, *rest) for design, *own in parts]

    @property
    def has_slopes(self) -> bool:
        return any(isinstance(design, Logit) for design in self.designs)

    def events(self, counts: Floats) -> list[Floats]:
        """Return each design's counts of events."""
        return [own[: design.n_tables] for design, own in zip(self.designs, self.planes(counts), strict=True)]

    def pooled(self, counts: Floats) -> Floats:
        """Return the counts as they would be without f."""
        return np.vstack([own.sum(axis=0) for own in self.events(counts)])

    def normalised(self, table: Floats) -> Floats:
        return self._joined(self._each("normalised", table))

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        return self._joined(self._each("maximise", counts, np.broadcast_to(prior, counts.shape)))

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        plain = self.plain.pooled_prior(self.pooled(counts), strength)
        return self._joined(self._each("prior", counts, rest=(plain, strength)))

    def learned_prior(self, counts: Floats) -> Floats:
        plain = self.plain.learned_prior(self.pooled(counts))
        return self._joined(self._each("prior", counts, rest=(plain, None)))

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        """A row without counts is the common one, however small the pseudocount."""
        plain = self.plain.flat_prior(self.pooled(counts), pseudocount)
        priors = self._each("prior", counts, rest=(plain, 1e-30))
        for design, prior in zip(self.designs, priors, strict=True):
            if design.n_tables > 1:  # The last cell of an f stands for those that training lacked.
                prior[: design.n_tables - bool(design.name)] += plain
        return self._joined(priors)

    def optimism(self, counts: Floats, prior: Floats | None = None) -> float:
        pairs = zip(self.events(counts), self.events(self.pooled_prior(counts, 2.0)), strict=True)
        of_slopes = sum(self._each("slopes_optimism", counts))
        return sum(MultinomialRows().optimism(*pair) for pair in pairs) + of_slopes

    def report(self, counts: Floats, is_smoothed: bool) -> None:
        self._each("report", counts, rest=(is_smoothed,))
