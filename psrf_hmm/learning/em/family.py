"""A family of HMMs: what EM needs to know about their transitions and about what their states emit."""

from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.limits import check_memory
from psrf_hmm.trellis.layout import BLOCK, PIECE

_COPIES_OF_MODEL, _COPIES_OF_BLOCK = 24, 4


class Parameters(NamedTuple):
    """The parameters of an HMM with k states.

    ``transitions`` is laid out as ``Transitions`` describes. ``emissions`` has a row for each state, whose
    meaning is up to the emissions.
    """

    transitions: Floats
    emissions: Floats

    @property
    def n_states(self) -> int:
        return len(self.emissions)


# Expected counts, and the pseudocounts of a prior, come in the same two parts as parameters.
Counts = Parameters


class Encoded(NamedTuple):
    """What the steps of some sequences emitted, in the form that their emissions take.

    Each array of ``values`` has a row for each step or, if steps share rows, for each of their ``codes``.
    ``log_base`` is the term of each step's log-likelihood that no parameter changes.
    """

    codes: Codes | None
    values: list[Any]
    log_base: Floats | None = None


class Family(NamedTuple):
    """The two parts of an HMM. They hold no parameters: those are passed in, a row for each state.

    ``models.emissions.Channel`` describes the methods. Emissions also have the ``width`` of a state's counts,
    ``encode`` for the data, and ``tabulate`` for the likelihood of each code in each state.
    """

    transitions: Transitions
    emissions: Any  # ``rows.RowEmissions`` or ``symbols.SymbolEmissions``

    def check_size(self, n_states: int, n_steps: int, n_threads: int) -> None:
        """Refuse a model whose E-step would not fit in memory."""
        model = n_states * self.transitions.n_planes + self.emissions.width
        n_steps = min(n_steps, BLOCK) + 2 * n_states * min(n_steps, 2 * PIECE) * bool(self.transitions.work)
        rows = n_threads * (_COPIES_OF_BLOCK * n_steps + model) + _COPIES_OF_MODEL * model
        needed = 8 * (n_states + LANES) * rows
        check_memory(needed, f"EM with {n_states:,} states", "Use fewer states or jobs.")

    def maximise(self, counts: Counts, prior: Counts, kept: Any = None, names: Any = ()) -> Parameters:
        """The parts in ``names`` stay as they are in the parameters ``kept``."""
        chain = self.transitions.maximise(counts.transitions, prior.transitions)
        if not names:
            return Parameters(chain, self.emissions.maximise(counts.emissions, prior.emissions))
        self.transitions.keep(chain, kept.transitions, names)
        if "emissions" in names:
            return Parameters(chain, kept.emissions)
        return Parameters(chain, self.emissions.maximise(counts[1], prior[1], kept.emissions, names))

    def _both(self, method: str, tables: Parameters, *rest: Any) -> Parameters:
        return Parameters(*(getattr(self[at], method)(tables[at], *rest) for at in range(2)))

    def flat_prior(self, counts: Counts, pseudocount: float) -> Counts:
        return self._both("flat_prior", counts, pseudocount)

    def pooled_prior(self, counts: Counts, strength: float) -> Counts:
        return self._both("pooled_prior", counts, strength)

    def weak_prior(self, counts: Counts) -> Counts:
        """Return the prior to iterate under. It steadies small data, yet lets rows become sparse."""
        n_events = max(float(self.transitions.pooled(counts.transitions).sum()), 1.0)
        return self.pooled_prior(counts, min(max(50 / n_events**0.5, 0.3), 2.0))

    def learned_prior(self, counts: Counts) -> Counts:
        return self._both("learned_prior", counts)

    def optimism(self, counts: Counts) -> float:
        return self.transitions.optimism(counts.transitions) + self.emissions.optimism(counts.emissions)

    def jitter(self, model: Parameters, rng: np.random.Generator) -> Parameters:
        return self._both("jitter", model, rng)
