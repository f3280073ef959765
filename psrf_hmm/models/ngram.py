"""An interpolated n-gram model, stored as a trie in flat arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, eye_array

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, sum_by
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels import ngram as kernels
from psrf_hmm.kernels.batches import step_contexts
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.batch import ActionCodes, Batch, Context, Future, check_steps, check_work
from psrf_hmm.models.drawing import mixed_sampler, run_sampler
from psrf_hmm.models.parameters import ROUNDING, fields_of
from psrf_hmm.models.stepping import BatchedModel, last_positions
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows
from psrf_hmm.storage.records import Fields, Record, Writer

_TYPES: tuple[type, ...] = (np.int64, np.int32, np.int32, np.float64, np.float64)


class Trie(NamedTuple):
    """The grams seen in training, shortest first, as ``kernels.ngram`` lays them out.

    Nodes 1 to V + 2 are the V symbols, the end and the start mark. ``probabilities`` is that of a gram's
    last symbol after the rest. A symbol that is no child of a context has the probability that the
    context's suffix gives it, times the context's entry in ``backoffs``. The grams below the end's node are
    those that follow a gap.
    """

    first_children: Indices
    symbols: Codes
    suffixes: Codes
    backoffs: Floats
    probabilities: Floats


class NGramModel(BatchedModel, SequenceModel):
    """What ``NGram`` learns: each event depends on at most ``order - 1`` symbols before it.

    A gap clears the context. With ``steps > 1``, ``predict_next`` sums exactly over the skipped symbols.
    A state is the number of a context, so ``transform`` gives the next event's distribution in its place.
    """

    _record_kind = "ngram"
    trie: Trie
    order: int

    def __init__(self, trie: Trie, order: int, alphabet: Alphabet, terminates: bool) -> None:
        trie = Trie._make(map(np.asarray, trie, _TYPES))
        self._set(trie=trie, order=int(order), alphabet_=alphabet, terminates_=bool(terminates))
        self._links, self._n_events = self.trie[:4], len(alphabet) + terminates
        self._start = kernels.follow(*self._links, 0, len(alphabet) + 1)[2]
        self._after_gap = kernels.follow(*self._links, 0, len(alphabet))[2]

    @property
    def n_parameters_(self) -> int:
        """One for each gram seen in training, less one since the single events sum to 1."""
        n_grams, span = len(self.trie.symbols), len(self.alphabet_) + np.array([1, 2])
        while span[0] < span[1]:  # The grams after a gap repeat others.
            span = self.trie.first_children[span]
            n_grams -= int(span[1] - span[0])
        return n_grams - 4 + self.terminates_

    def _resumed(self, state: int) -> Batch:
        firsts = self.trie.first_children
        if whole_number(state, "state", 0) >= len(firsts) - 1 or firsts[state] == firsts[state + 1]:
            raise InputError(f"{state} is no state of this model. Use initial_state and advance to get one.")
        return _NGramBatch(self, np.array([state], np.int64))

    def _step(self, state: int, code: int) -> int:
        return self._after_gap if code == GAP else kernels.follow(*self._links, state, code)[2]

    def _distributions(self, states: Indices) -> Floats:
        check_memory(8 * len(states) * self._n_events, "The predictions", "Pass fewer sequences at a time.")
        distributions = np.zeros((len(states), self._n_events))
        kernels.predict(*self.trie, states, distributions)
        return distributions

    def _trace(self, sequences: Sequences) -> tuple[Indices, Floats]:
        """Return the state at each position, and the probability of its event."""
        states, chances = np.empty(sequences.n_positions, np.int64), np.empty(sequences.n_positions)
        kernels.walk(*self.trie, self._start, len(self.alphabet_), sequences.events(), states, chances)
        return states, chances

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        log_probs = np.log(self._trace(sequences)[1])
        if not self.terminates_:
            log_probs[last_positions(sequences)] = 0.0
        return log_probs

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        states = self._trace(sequences)[0]
        return (self._distributions(states[first : first + size]) for first in range(0, len(states), size))

    def _states(self, sequences: Sequences) -> Floats:
        return self._distributions(self._trace(sequences)[0])

    @cached_property
    def _factors(self) -> tuple[csr_array, csr_array]:
        """Two matrices whose product is the chance, in each context, that each gram predicts the next event.

        The first is the weight that backs off to each shorter context. The second gives a context's weight
        to its grams, and takes it from their suffixes, which would otherwise get it too.
        """
        first_children, symbols, suffixes, backoffs, probabilities = self.trie
        nodes, shape = np.arange(1, len(symbols)), (len(symbols),) * 2
        parents, shorter = np.repeat(np.arange(len(symbols)), np.diff(first_children)), suffixes[1:]
        power = back = csr_array((backoffs[1:], (nodes, shorter)), shape)
        consulted = eye_array(len(symbols), format="csr")
        while power.nnz:
            consulted, power = consulted + power, power @ back
        claimed = csr_array((backoffs[parents] * probabilities[shorter], (parents, shorter)), shape)
        return consulted, csr_array((probabilities[1:], (parents, nodes)), shape) - claimed

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        return _NGramBatch(self, self._trace(histories)[0][last_positions(histories)])

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        return run_sampler(mixed_sampler([self._batch(prefix, None)], [1.0]), self, n, length, rng)

    def __reduce__(self) -> tuple[Any, ...]:
        return NGramModel, (self.trie, self.order, self.alphabet_, self.terminates_)

    def __repr__(self) -> str:
        n_symbols = len(self.alphabet_)
        return f"NGramModel(order={self.order}, n_symbols={n_symbols}, terminates={self.terminates_})"

    def _to_record(self, writer: Writer) -> Fields:
        return fields_of(self, "alphabet_ terminates_ order") | self.trie._asdict()

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        alphabet, terminates = record.alphabet(), record.value("terminates", bool)
        n_nodes = len(record.array("backoffs", None))
        fields = zip(Trie._fields, (n_nodes + 1, *[n_nodes] * 4), _TYPES, strict=True)
        trie = Trie(*(record.array(name, size, dtype=dtype) for name, size, dtype in fields))
        _check_trie(record, trie, len(alphabet), len(alphabet) + terminates)
        return cls(trie, record.count("order", 1), alphabet, terminates)


@dataclass
class _NGramBatch(Batch):
    model: NGramModel
    states: Indices

    cost, kernel = 300.0, "ngram"

    @cached_property
    def arrays(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(self.model.trie), self.states, self.state()

    def predict(self, actions: ActionCodes = None) -> Floats:
        return self.model._distributions(self.states)

    def advance(self, codes: Indices, context: Context) -> None:
        step_contexts(self.model._links, self.model._after_gap, self.states, codes)

    def take(self, parents: Indices) -> Self:
        return type(self)(self.model, self.states[parents])

    def state(self) -> int:
        return int(self.states[0])

    def look_ahead(self, steps: int, future: Future) -> Floats:
        check_steps(steps)
        symbols, (consulted, predicted) = self.model.trie.symbols, self.model._factors
        is_end, (moving, ended) = symbols == len(self.model.alphabet_), np.zeros((2, len(symbols)))
        moving[self.states[0]] = 1.0
        for _ in range(steps):
            flows = np.maximum(moving @ consulted @ predicted, 0.0)
            moving, ended = flows * ~is_end, ended + flows * is_end
        distribution = np.bincount(symbols[1:], (moving + ended)[1:])[: self.model._n_events]
        return distribution / distribution.sum()

    def keys(self) -> Indices:
        return self.states

    def exact_chances(self, is_hit: Flags, within: int | None, future: Future) -> Floats:
        symbols, (consulted, predicted) = self.model.trie.symbols, self.model._factors
        hits = np.isin(symbols, np.flatnonzero(is_hit))
        goes = ~hits & (symbols != len(self.model.alphabet_))
        chances, going = np.zeros(len(symbols)), np.ones(len(symbols))  # After each gram.
        for step in count(1):
            check_work(within or step, 10.0 * consulted.nnz, "Lower ", Argument("within"), ".")
            chances, going = (consulted @ (predicted @ it) for it in (hits + goes * chances, goes * going))
            if step == within or (going <= 1e-14 * chances + 1e-100)[self.states].all():
                break
        return chances[self.states]


def _check_trie(record: Record, trie: Trie, n_symbols: int, n_events: int) -> None:
    """Refuse a saved trie with any wrong link, since the kernels follow links without checking them."""
    firsts, symbols, suffixes, backoffs, probabilities = trie
    n_nodes, n_short = len(symbols), n_symbols + 3  # The root, the symbols, the end and the start mark.
    nodes = np.arange(n_nodes)
    is_tree = n_nodes >= n_short and (firsts[0], firsts[1], firsts[-1]) == (1, n_short, n_nodes)
    is_tree = is_tree and bool((firsts[1:] >= firsts[:-1]).all() and (firsts[:-1] > nodes).all())
    record.require(is_tree, "first_children do not form a tree")
    parents, longer = np.append(0, np.repeat(nodes, np.diff(firsts))), slice(n_short, None)
    are_known = np.where(nodes < n_short, symbols == nodes - 1, (symbols >= 0) & (symbols < n_events)).all()
    are_sorted = ((np.diff(symbols) > 0) | (np.diff(parents) > 0)).all()
    record.require(are_known and are_sorted, "symbols are out of range or out of order")
    fault, shorter = "suffixes do not lead to the shorter grams", suffixes[longer]
    are_roots = suffixes[0] == -1 and not suffixes[1:n_short].any()
    record.require(are_roots and ((shorter >= 0) & (shorter < nodes[longer])).all(), fault)
    are_alike = (symbols[shorter] == symbols[longer]) & (parents[shorter] == suffixes[parents[longer]])
    record.require(are_alike.all(), fault)
    own = (probabilities - backoffs[parents] * probabilities[suffixes])[longer]
    totals = sum_by(parents[longer], own, n_nodes) + backoffs
    totals[0] = probabilities[1 : 1 + n_events].sum()
    are_valid = min(backoffs.min(), probabilities.min(), own.min(initial=0) + ROUNDING) >= 0
    are_valid &= not (probabilities[0] or probabilities[1 + n_events : n_short].any())
    record.require(are_valid and abs(totals - 1).max() <= ROUNDING, "probabilities do not sum to 1")
