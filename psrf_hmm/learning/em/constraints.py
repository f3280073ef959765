"""Parameters that EM must leave as they are in the model that it starts from."""

from collections.abc import Collection, Iterable
from typing import Any, cast

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.vectors.emissions import VectorEmissions
from psrf_hmm.learning.em.vectors.gaussian import GaussianFamily


def checked_fixed(fixed: Any, has_init: bool, other_parts: Iterable[str]) -> frozenset[str]:
    """Return the names in ``fixed``, which holds none, one or several. Not every HMM has ``other_parts``."""
    parts = ["start", "transitions", "emissions", *other_parts]
    is_several = isinstance(fixed, Iterable) and not isinstance(fixed, str)
    names = list(fixed) if is_several else [] if fixed is None else [fixed]
    for name in names:
        if not isinstance(name, str) or name not in parts:
            raise InputError(
                Argument("fixed"),
                f" holds {name!r}, which is no parameter of this model. Choose among "
                f"{', '.join(map(repr, parts))}.",
            )
    if names and not has_init:
        raise InputError(
            Argument("fixed"),
            " keeps parameters as they are in ",
            Argument("init"),
            ", which is not a model. Give a model that has the values to keep.",
        )
    return frozenset(names)


def with_fixed(family: Family, start: Parameters, fixed: Collection[str]) -> Family:
    """Return the family whose M-step leaves the ``fixed`` parts as they are in ``start``."""

    class Fixed(Family):
        def maximise(self, counts: Counts, prior: Counts) -> Parameters:
            transitions, emissions = family.maximise(counts, prior)
            if "emissions" in fixed:
                emissions = start.emissions
            elif "means" in fixed or "covariances" in fixed:
                channels = cast(VectorEmissions, family.emissions)
                emissions = _held_moments(channels, counts, prior, start, fixed)
            return Parameters(_held_chain(transitions, start.transitions, fixed), emissions)

    return Fixed(*family)


def _held_moments(
    emissions: VectorEmissions, counts: Counts, prior: Counts, start: Parameters, fixed: Collection[str]
) -> Floats:
    """Return the best channels with fixed means or covariances. Only a Gaussian has more than its means."""
    tables = []
    for part, span in zip(emissions.parts, emissions.spans, strict=True):
        own_counts, own_prior, kept = (table.emissions[..., span] for table in (counts, prior, start))
        if isinstance(part, GaussianFamily):
            tables.append(part.maximise_keeping(own_counts, own_prior, kept, set(fixed)))
        else:
            tables.append(kept if "means" in fixed else part.maximise(own_counts, own_prior))
    return np.hstack(tables)


def _held_chain(free: Floats, given: Floats, fixed: Collection[str]) -> Floats:
    """Return the best chain under the constraints, given the best without them.

    Each row sums to 1, so fixed transitions fix the ends too, and a fixed start the chance of being empty.
    """
    chain = free.copy()
    if "transitions" in fixed:
        chain[:-1] = given[:-1]
    elif "ends" in fixed:
        moves, ends = free[:-1, :-1], given[:-1, -1:]
        totals = moves.sum(axis=1, keepdims=True)
        shares = np.divide(moves, totals, out=np.zeros_like(moves), where=totals > 0)
        chain[:-1] = np.hstack([shares * (1 - ends), ends])
    if "start" in fixed:
        chain[-1] = given[-1]
    return chain
