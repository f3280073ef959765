"""The hidden Markov model of symbols whose start, transitions or emissions an f drives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices, normalised_rows
from psrf_hmm.limits import check_memory
from psrf_hmm.models.batch import MOST_CANDIDATES, USUAL_WORK, Batch, Branches, Context, Future, check_steps
from psrf_hmm.models.chances import summed_ahead
from psrf_hmm.models.context import read_future
from psrf_hmm.models.drawing import Request
from psrf_hmm.models.driven.chain import Effects, symbol_logs
from psrf_hmm.models.driven.terms import Terms, step_positions
from psrf_hmm.models.hidden.chain import Evidence, SymbolChain, once
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.paths import paths_of_samples
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.stepping import BatchedModel, first_positions
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state import Inputs, LastSymbols
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan, Rows
from psrf_hmm.storage.records import Fields, Record, Writer
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.tables import Table

EFFECTS = ("start_effects", "transition_effects", "emission_effects")
_AS_TYPICAL = "start transitions emissions ends empty _empty n_states states alphabet_ terminates_"


class DrivenHMM(BatchedModel, SymbolChain):
    """An immutable HMM of symbols whose chances depend on an f. ``BaumWelch`` learns one.

    The value of f just before step t drives the move into that step, or the end, and what is emitted there.
    Its state, as ``transform`` gives it, is that of an ``HMM``.

    Attributes
    ----------
    start_effects, transition_effects, emission_effects : Effects or None
        The tables or coefficients of each part that an f drives.
    typical : HMM
        The chances at the mean of the terms, or in the common table. Its ``start``, ``transitions``,
        ``emissions``, ``ends`` and ``stationary`` are ours too.
    """

    _record_kind = "driven_hmm"
    typical: HMM
    emission_effects: Effects | None
    emissions: Floats
    n_states: int
    states: Alphabet

    def __init__(self, typical: HMM, *effects: Effects | None) -> None:
        self._set(typical=typical, **{name: getattr(typical, name) for name in _AS_TYPICAL.split()})
        self._set(stationary_start=typical.stationary_start, **dict(zip(EFFECTS, effects, strict=True)))
        chain = typical._chain_from(typical._start)[:, : len(typical._start)]
        # A part without an f has one table, and no terms.
        tables = chain[None, -1:], chain[None, :-1], typical.emissions[None]
        self._parts = tuple(own or Effects(None, plain) for own, plain in zip(effects, tables, strict=True))

    __repr__: Any = HMM.__repr__

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, zeros included."""
        return self.typical.n_parameters_ + sum(part.n_slopes for part in self._parts if part.terms)

    def _input_names(self) -> tuple[str, ...]:
        return tuple({name: 0 for part in self._parts if part.terms for name in part.terms.f._input_names()})

    def _terms_at(self, effects: Effects, data: Any) -> Any:
        return effects.terms.at(data) if effects.terms else np.zeros(data.n_positions, np.int32)

    @cached_property
    def _table(self) -> Table:
        return Table(self._parts[2].tables.mT.reshape(-1, self.n_states))

    def _evidence(self, sequences: Sequences) -> Evidence:
        if (effects := self.emission_effects) is None:
            return self._table, sequences.codes, None
        codes = sequences.codes
        z = once(sequences, "emitted", lambda: self._terms_at(effects, sequences)[step_positions(sequences)])
        if effects.tables is None:
            return lambda steps: symbol_logs(effects, codes[steps], z[steps]), None, None
        return self._table, np.where(codes == GAP, GAP, z * len(self.alphabet_) + codes), None

    def _posteriors(self, sequences: Sequences) -> Floats:
        """The belief in each step's state once it has emitted. It goes on after an impossible symbol."""
        step_logs, posteriors = inference.filtered(self._trellis(sequences))
        if len(lost := np.flatnonzero(step_logs == -np.inf)):
            steps = step_positions(sequences)
            moves, emitted = (self._terms_at(part, sequences)[steps] for part in self._parts[1:])
            for step, goes_on in zip(lost[:, None], ~np.isin(lost, sequences.offsets), strict=True):
                belief = self._parts[1].mixed(posteriors[step - 1] * goes_on, moves[step])
                posteriors[step] = self._told(belief, sequences.codes[step], emitted[step])
        return posteriors

    def _told(self, beliefs: Floats, codes: Any, z: Any) -> Floats:
        """The beliefs given some symbols. An impossible one is read from the uniform belief."""
        likelihoods = np.where(codes[:, None] == GAP, 1.0, self._parts[2].chances_of(codes, z))
        weights = beliefs[:, : self.n_states] * likelihoods
        for fallback in (likelihoods, 1.0):
            weights = np.where(weights.any(axis=1, keepdims=True), weights, fallback)
        return normalised_rows(weights)

    def _predicted(self, beliefs: Floats, z: Any) -> Floats:
        return np.hstack([self._parts[2].mixed(beliefs[:, : self.n_states], z), beliefs[:, self.n_states :]])

    def _states(self, sequences: Sequences) -> Floats:
        (start, moves, _), firsts = self._parts, first_positions(sequences)
        rest = step_positions(sequences) + 1
        check_memory(24 * sequences.n_positions * self.n_states, "The states", "Pass fewer sequences.")
        beliefs = np.empty((sequences.n_positions, self.n_states + self.terminates_))
        beliefs[firsts] = start.mixed(np.ones((len(firsts), 1)), self._terms_at(start, sequences)[firsts])
        beliefs[rest] = moves.mixed(self._posteriors(sequences), self._terms_at(moves, sequences)[rest])
        return beliefs

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        beliefs, z = self._states(sequences), self._terms_at(self._parts[2], sequences)
        return (self._predicted(beliefs[at : at + size], z[at : at + size]) for at in range(0, len(z), size))

    @cached_property
    def _plans(self) -> list[FeaturePlan | None]:
        return [FeaturePlan(part.terms.f, self.alphabet_) if part.terms else None for part in self._parts]

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        (start, moves, _), n, is_new = self._parts, len(histories), histories.lengths == 0
        features = [plan.after(histories, rows) if plan else None for plan in self._plans[1:]]
        beliefs = np.empty((n, self.n_states + self.terminates_))
        if is_new.any():
            first = self._plans[0] and self._plans[0].after(histories, rows)
            beliefs[:] = start.mixed(np.ones((n, 1)), _terms_of(first, start.terms, n))
        if not is_new.all():
            last = self._posteriors(histories)[histories.offsets[1:][~is_new] - 1]
            beliefs[~is_new] = moves.mixed(last, _terms_of(features[0], moves.terms, n)[~is_new])
        return _DrivenBatch(self, beliefs, features)

    def _samples_and_states(self, request: Request) -> tuple[Sequences, Indices]:
        samples, (n, length, prefix, rng, inputs, attributes, _) = self._samples(request), request
        longest, zeros = samples.lengths.max(initial=0), np.zeros(n, np.int64)
        blank = Sequences(np.full(longest, GAP), [0, longest], self.alphabet_)
        blank = read_future(self, blank._with(_attributes=prefix._attributes), inputs, attributes, None)[0]
        whole = blank._pieces(zeros, samples.lengths, zeros)._with(codes=samples.codes)
        has_ended = samples.lengths < (np.inf if length is None else length)
        return samples, paths_of_samples(self, whole, has_ended, rng)

    def _to_record(self, writer: Writer) -> Fields:
        effects = {name: (own := getattr(self, name)) and own.to_fields(writer) for name in EFFECTS}
        return {"typical": writer.record(self.typical), **effects}

    @classmethod
    def _from_record(cls, record: Record) -> "DrivenHMM":
        typical = record.part("typical").build(HMM)
        k, size = typical.n_states, typical.n_states + typical.terminates_
        effects = map(partial(Effects.read, record), EFFECTS, (1, k, k), (size, size, len(typical.alphabet_)))
        model = driven_hmm(typical, *effects)
        record.require(type(model) is cls, "the effects are those of another kind")
        return model


def _terms_of(features: Any, terms: Terms, n: int) -> Any:
    """Return the terms or the cell of each of the n members of a batch."""
    if features is None:
        return np.zeros(n, np.int64)
    limits, m = np.outer([-np.inf, np.inf], np.ones(len(terms.used))), len(terms)
    if not terms.is_one_hot:
        return features.projected(terms.used, terms.weights, limits)
    places, totals = features.projected(terms.used, np.column_stack([np.arange(-m, 0), np.ones(m)]), limits).T
    return (m + places).astype(np.int64) if np.isin(totals, (0, 1)).all() else terms._refuse()


@dataclass
class _DrivenBatch(Batch):
    """Beliefs in the state that emits next, and the states of any f of the transitions and the emissions."""

    beliefs: Floats
    features: list[FeatureBatch | None]

    vector = property(lambda self: self.beliefs[0])

    def _terms(self, part: int) -> Any:
        return _terms_of(self.features[part], self.model._parts[1 + part].terms, len(self.beliefs))

    def predict(self, actions: Any = None) -> Floats:
        return self.model._predicted(self.beliefs, self._terms(1))

    def advance(self, codes: Indices, context: Context) -> None:
        posteriors = self.model._told(self.beliefs, codes, self._terms(1))
        for features in filter(None, self.features):
            features.advance(codes, context.rows, context.repeats)
        self.beliefs = self.model._parts[1].mixed(posteriors, self._terms(0))

    def take(self, parents: Indices) -> Self:
        features = [None if own is None else own.take(parents) for own in self.features]
        return type(self)(self.model, self.beliefs[parents], features)

    @property
    def cost(self) -> float:
        n_chances = self.model.transitions.size + 2 * self.model.emissions.size
        return 300.0 + 5 * n_chances + sum(own.cost for own in filter(None, self.features))

    @property
    def may_fail(self) -> bool:
        return any(own.plan.given for own in filter(None, self.features))

    def look_ahead(self, steps: int, future: Future) -> Floats:
        """Gaps skip the symbols between exactly, unless f would read them."""
        if all(type(leaf) is Inputs for own in filter(None, self.features) for leaf in own.plan.f._leaves()):
            return super().look_ahead(steps, future)
        check_steps(steps)
        start, most = Branches(self, future), MOST_CANDIDATES // len(self.model.alphabet_)
        return summed_ahead(start, steps, int(max(min(USUAL_WORK / steps / start.cost, most), 16)))


class Automaton(ExactModel, DrivenHMM):
    """The ``DrivenHMM`` whose moves and ends depend on the last symbol alone: a probabilistic automaton.

    It is a linear model, so it sums exactly over a gap. Its common table is the move after an unseen symbol.
    """

    _record_kind = "automaton"

    def __init__(self, typical: HMM, *effects: Effects | None) -> None:
        super().__init__(typical, *effects)
        size, moves = len(typical._start), self._parts[1]
        self._cells = cells_of_symbols(moves.terms, self.alphabet_)
        check_memory(32 * len(self.alphabet_) * size**2, "A matrix for each symbol", "Use fewer states.")
        operators = np.zeros((len(self.alphabet_), size, size))
        operators[:, : self.n_states] = self.emissions.T[..., None] * moves.tables[self._cells[:-1]]
        ends = np.eye(size)[-1] if self.terminates_ else None
        self._linear = OperatorModel(typical._start, operators, self.alphabet_, ends)
        self._set(_start=self._linear._start, _tables=self._linear._tables)

    def _terms_at(self, effects: Effects, data: Any) -> Any:
        return after_symbols(self._cells, data)

    def _linear_form(self) -> LinearForm:
        return self._linear._linear_form()


def is_automaton(start: Terms | None, transitions: Terms | None, emissions: Terms | None) -> bool:
    """Say whether these terms make an ``Automaton``."""
    f = transitions.f if transitions and transitions.is_one_hot and not (start or emissions) else None
    return type(f) is LastSymbols and f.n == 1


def cells_of_symbols(terms: Terms, alphabet: Alphabet) -> Codes:
    """Return an automaton's cell after each symbol, and then after a gap, which is the common one."""
    each = Sequences(np.arange(len(alphabet)), [0, len(alphabet)], alphabet)
    return np.append(terms.at(each)[1:], len(terms)).astype(np.int32)


def after_symbols(cells: Codes, sequences: Sequences) -> Codes:
    """Return the cell at every position, given ``cells_of_symbols``."""
    return cells[np.insert(sequences.codes, sequences.offsets[:-1], GAP)]


def driven_hmm(typical: HMM, *effects: Effects | None) -> DrivenHMM:
    """Return the model with these effects on its start, its transitions and its emissions."""
    is_linear = is_automaton(*(own and own.terms for own in effects))  # type: ignore[arg-type]
    return (Automaton if is_linear else DrivenHMM)(typical, *effects)
