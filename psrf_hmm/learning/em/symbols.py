"""Emissions of symbols, and the conversions between EM's parameters and an ``HMM`` or a ``ControlledHMM``.

With actions, EM reads the pairs ``(action, symbol)``, and each action has its own block of the emissions.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, frozen, normalised_rows
from psrf_hmm.errors import InputError, warn
from psrf_hmm.learning.em.designs import Cells, DrivenRows, distinct
from psrf_hmm.learning.em.driven import ControlledTransitions
from psrf_hmm.learning.em.family import Encoded, Family, Parameters
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.models.driven.chain import symbol_logs
from psrf_hmm.models.driven.terms import step_positions
from psrf_hmm.models.emissions.dirichlet import EmittedRows
from psrf_hmm.models.hidden.binned import BinnedHMM, with_bins_of
from psrf_hmm.models.hidden.chain import long_run_shares
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.driven import DrivenHMM, cells_of_symbols, driven_hmm, is_automaton
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.attaching import as_pairs
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.trellis.tables import Table

_EVENTS_AT_ONCE = 2**22


class SymbolEmissions(EmittedRows):
    """Emissions whose parameters and counts both have a column for each code."""

    def __init__(self, width: int, n_blocks: int = 1) -> None:
        self.width, self.n_blocks = width, n_blocks

    def encode(self, sequences: Sequences) -> Encoded:
        return Encoded(sequences.codes, [])

    def tabulate(self, table: Floats, values: list[Any]) -> Table:
        return Table(table.T)

    def statistics(self, table: Floats, values: list[Any], posteriors: Floats) -> Floats:
        return posteriors.T

    def lifted(self, counts: Floats) -> Floats:
        """Return the counts in which any f has no effect, given those of the symbols alone."""
        return counts

    def of_model(self, table: Floats, effects: Any) -> Floats:
        """Return the parameters of a model with these typical emissions, and any effects."""
        return table

    def fitted(self, table: Floats) -> tuple[Floats, Any]:
        """Undo ``of_model``."""
        return table, None


class DrivenSymbols(DrivenRows, SymbolEmissions):
    """Emissions that an f drives. The planes of its design lie side by side."""

    plain: SymbolEmissions

    def __init__(self, n_symbols: int, design: Cells) -> None:
        self.plain, self.design, self.designs = SymbolEmissions(n_symbols), design, (design,)
        self.width, self.work = n_symbols * len(design.pattern), n_symbols * design.work

    def planes(self, table: Floats) -> list[Floats]:
        return [table.reshape(len(table), -1, self.plain.width).swapaxes(0, 1)]

    def _joined(self, planes: list[Floats]) -> Floats:
        return planes[0].swapaxes(0, 1).reshape(-1, self.width)

    def lifted(self, counts: Floats) -> Floats:
        return np.kron(self.design.pattern, counts)

    def of_model(self, table: Floats, effects: Any) -> Floats:
        table = self.normalised(self.lifted(table))
        if effects is not None:
            self.design.adopt(effects, *self.planes(table))
        return table

    def fitted(self, table: Floats) -> tuple[Floats, Any]:
        (effects,) = self._each("fitted", table, rest=(self.plain.width,))
        return effects.typical, effects

    def encode(self, sequences: Sequences) -> Encoded:
        z, rows = distinct(self.design.read(sequences)[step_positions(sequences)])
        if z.ndim > 1:
            return Encoded(None, [sequences.codes, z])
        codes = np.where(sequences.codes < 0, -1, z * self.plain.width + sequences.codes)
        return Encoded(frozen(codes, np.int32), [] if rows is None else [rows])

    def tabulate(self, table: Floats, values: list[Any]) -> Table:
        (effects,) = self._each("effects", table, rest=(self.plain.width,))
        return Table((effects.at(*values) if values else effects.tables).mT.reshape(-1, len(table)))

    def log_densities(self, table: Floats, values: list[Any]) -> Floats:
        return symbol_logs(*self._each("effects", table, rest=(self.plain.width,)), *values)

    def statistics(self, table: Floats, values: list[Any], posteriors: Floats) -> Floats:
        if not self.has_slopes:
            return posteriors.T
        if len(values) == 1:  # The distinct rows of terms.
            events = posteriors.reshape(-1, self.plain.width, len(table)).mT
            return self._joined(self._each("count", table, rest=(*values, events)))
        (planes,), (codes, z), symbols = self.planes(table), values, np.arange(self.plain.width)
        counts, size = np.zeros(planes.shape), _EVENTS_AT_ONCE // planes[0].size + 1
        for at in (slice(first, first + size) for first in range(0, len(z), size)):
            events = posteriors[at].T.copy()[:, None] * (codes[at] == symbols[:, None])
            counts += self.design.count(planes, z[at], events.transpose(2, 0, 1))
        return self._joined([counts])

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        pooled = self.pooled(counts)
        factors = self.plain.split(pooled, origins, is_twin, rng) / (pooled[origins] + 1e-100)
        (planes,) = self.planes(counts[origins])
        return self._joined([self.design.shaken(planes * factors, is_twin[:, None], rng)])

    def merge_losses(self, counts: Floats) -> Floats:
        by_table = np.sum([self.plain.merge_losses(own) for own in self.events(counts)[0]], axis=0)
        return by_table + self.design.slopes_losses(*self.planes(counts))


def categorical_family(sequences: Sequences, n_actions: int | None = None) -> Family:
    """Return the family of HMMs that emit these symbols or, with actions, pairs, and end as they do."""
    terminates = bool(sequences.terminates)
    chain = Transitions(terminates) if n_actions is None else ControlledTransitions(terminates, n_actions)
    return Family(chain, SymbolEmissions(len(sequences.alphabet), n_actions or 1))


def with_pairs(sequences: Sequences, actions: Alphabet) -> Sequences:
    """Do as ``as_pairs``, but keep the actions too, so that a gap keeps its own."""
    taken = sequences._actions and sequences._actions.recode(actions)
    return as_pairs(sequences, actions)._with(_actions=taken)


def parameters_of(hmm: HMM | ControlledHMM, symbols: Alphabet | None = None) -> Parameters:
    """Return a model's probabilities, with its symbols in this order."""
    order: Any = slice(None) if symbols is None else list(map(hmm.alphabet_.code, symbols))
    moves, k = hmm.transitions.reshape(-1, hmm.n_states), hmm.n_states
    empty, blocks = (hmm.empty, hmm.emissions[None]) if isinstance(hmm, HMM) else (0.0, hmm.observations)
    chain = np.zeros((len(moves) + 1, k + 1))
    chain[:-1, :-1], chain[-1, :-1], chain[-1, -1] = moves, hmm.start, empty
    chain[:-1, -1] = 0.0 if hmm.ends is None else np.resize(hmm.ends, len(moves))
    return Parameters(chain, blocks[..., order].swapaxes(0, 1).reshape(k, -1).copy())


def hmm_of(parameters: Parameters, sequences: Sequences, states: Iterable[Any] | None = None) -> HMM:
    """Return the HMM that has these probabilities, and the alphabet and ends of these sequences."""
    chain = Transitions(bool(sequences.terminates)).fitted(parameters.transitions)
    return HMM(emissions=parameters.emissions, alphabet=sequences.alphabet, states=states, **chain)


def model_of(family: Any, parameters: Parameters, alphabet: Alphabet, states: Any = None) -> HMM | DrivenHMM:
    """Return the model of symbols that has these parameters, in a family that an f may drive."""
    chain = family.transitions.fitted(parameters.transitions)
    emissions, emitted = family.emissions.fitted(parameters.emissions)
    effects = [chain.pop("start_effects", None), chain.pop("transition_effects", None), emitted]
    if is_automaton(*(own and own.terms for own in effects)):
        # The common table becomes the move after any symbol, which makes the sum over a gap exact.
        terms, tables, k = effects[1].terms, effects[1].tables.copy(), len(emissions)
        cells = cells_of_symbols(terms, alphabet)[:-1]
        mixed = np.einsum("ia,aij->ij", emissions * (cells < len(terms)), tables[cells])
        tables[-1] = normalised_rows(mixed + tables[-1] * ~mixed.any(axis=1, keepdims=True))
        effects[1], chain["transitions"] = effects[1]._replace(tables=tables), tables[-1, :, :k]
        chain |= {"ends": tables[-1, :, k]} if "ends" in chain else {}
        if chain["stationary_start"]:
            going = normalised_rows(tables[-1, :, :k] + 1e-300 * np.eye(k))
            chain["start"] = long_run_shares(chain["start"], going)
    is_stationary = chain.pop("stationary_start", False)
    typical = HMM(emissions=emissions, alphabet=alphabet, states=states, **chain)
    typical._set(stationary_start=is_stationary)
    return driven_hmm(typical, *effects) if any(effects) else typical


def controlled_hmm_of(
    parameters: Parameters, pairs: Sequences, states: Iterable[Any] | None = None
) -> ControlledHMM:
    """Do as ``hmm_of``, for sequences of pairs."""
    (chain, emissions), k = parameters, parameters.n_states
    actions, symbols = (Alphabet(dict.fromkeys(part)) for part in zip(*pairs.alphabet, strict=True))
    transitions = chain[:-1, :-1].reshape(-1, k, k)
    observations = emissions.reshape(k, len(actions), -1).swapaxes(0, 1)
    ends = chain[:k, -1] if pairs.terminates else None
    return ControlledHMM(chain[-1, :-1], transitions, observations, symbols, actions, states, ends=ends)


def keeping_bins(init: Any, hmm: HMM) -> HMM:
    """Return the fitted ``hmm`` with the bins of ``init``, if it has any."""
    if not isinstance(init, BinnedHMM):
        return hmm
    if hmm.alphabet_ == init.alphabet_:
        return with_bins_of(init, hmm)
    warn("alphabet puts the bins of init in another order, so the model has no bins. Leave alphabet out.")
    return hmm


def given_start(hmm: HMM | ControlledHMM, sequences: Sequences) -> Parameters:
    """Return the parameters of the user's ``init``, unless its ends or its labels are not the data's."""
    if sequences.terminates != hmm.terminates_:
        fault = f"terminates is {sequences.terminates}, but init has {'' if hmm.terminates_ else 'no '}ends."
        raise InputError(f"{fault} Leave terminates out, or give an HMM that agrees with it.")
    if not (is_same := sequences.alphabet == hmm.alphabet_) and set(sequences.alphabet) != set(hmm.alphabet_):
        raise InputError(
            "init has other labels than alphabet and unknown ask for. Leave those two out, or give an HMM "
            "with a column of emissions for each label."
        )
    return parameters_of(hmm, None if is_same else sequences.alphabet)
