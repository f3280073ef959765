"""Drawing sequences: one after another in a kernel, or else side by side in a batch, a step at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels.batches import draw_mixed
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.batch import FIRST, MOST_STEPS, Batch, Branches
from psrf_hmm.models.plans import Responder, drawn
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_FEWEST_AT_ONCE, _LONGEST = 64, 100 * MOST_STEPS
_WORK_AT_ONCE = 2e7  # For one step of a batch, in the unit of ``Batch.cost``.
_SYMBOLS_AT_ONCE = 2**22
_LENGTH = Argument("length")

# A kernel with its model bound: (length, rng, codes, offsets, first, written) -> (complete, written).
Sampler = Callable[..., tuple[int, int]]


class Request(NamedTuple):
    """The arguments of ``sample``."""

    n: int
    length: int | None
    prefix: Sequences
    rng: np.random.Generator
    inputs: Any
    attributes: Any
    actions: Any

    def n_new(self, model: SteppingModel, bytes_a_symbol: int) -> int | None:
        """Check the size of the sample, and return the most symbols that follow the prefix."""
        new = n_to_add(model, self.length, len(self.prefix.codes), "prefix")
        _check_size(self.n * (24 + bytes_a_symbol * (len(self.prefix.codes) + (new or 0))))
        return new


def n_to_add(model: SteppingModel, length: int | None, given: int, name: str) -> int | None:
    """Return the most symbols that may follow the ``given`` ones, which errors call ``name``."""
    if length is None and not model.terminates_:
        example = "length, as in sample(10, length=5)" if name == "prefix" else None
        raise InputError("This model never ends a sequence. Give ", Argument("length", text=example), ".")
    if length is not None and whole_number(length, "length", 0) < given:
        raise InputError(_LENGTH, f" is {length}, but counts the {name} too. Give at least {given}.")
    return None if length is None else int(length) - given


def _check_size(n_bytes: float) -> None:
    check_memory(n_bytes, "The sample", "Lower ", Argument("n"), ", or give a shorter ", _LENGTH, ".")


def run_sampler(
    sampler: Sampler, model: Any, n: int, length: int | None, rng: np.random.Generator, mean: float = 0
) -> Sequences:
    """Draw ``n`` sequences of at most ``length`` symbols, giving the kernel more room as it needs it.

    ``mean`` is their expected length, if it is known that they end.
    """
    size = int(1.1 * n * mean) + 1024 if length is None else n * length
    codes, offsets = np.empty(0, np.int32), np.zeros(n + 1, np.int64)
    complete, written, most = 0, 0, 2**62 if length is None else length
    while complete < n:
        if not mean and written - offsets[complete] > _LONGEST:
            raise InputError(f"A sample had not ended after {_LONGEST:,} symbols. Give ", _LENGTH, ".")
        _check_size(12 * size)
        codes, earlier = np.empty(size, np.int32), codes
        codes[:written] = earlier
        complete, written = sampler(most, rng, codes, offsets, complete, written)
        size *= 2
    return Sequences(codes[:written], offsets, model._alphabet)


def mixed_sampler(parts: list[Batch], weights: Any, factors: Any = None, forest: Any = None) -> Any:
    """Return a kernel that draws from a mixture of batches of one, if it can run them all.

    It takes any number of linear models, and at most one PSR-f, whose f is compiled, and one n-gram. A
    read-out is ``factors``, which are the arguments of ``project_batch``, and any ``forest``.
    """
    shares, linears, others = [0.0, 0.0], list[Any](), {}
    for part, weight in zip(parts, weights, strict=True):
        if part.kernel is None or part.kernel in others or part.may_fail:
            return None
        if part.kernel == "linear":
            shares, linears = [*shares, weight], [*linears, part.arrays]
        else:
            shares[part.kernel == "ngram"], others[part.kernel] = weight, part.arrays
    predictive, f = others.get("predictive", (None, None))
    states = [each[-1] for each in (*linears, predictive) if each]
    states += [each[3] for each in (f, factors) if each]
    states = states or [np.zeros((1, 1))]  # Numba cannot index an empty tuple.
    n_symbols, cost = len(parts[0].model.alphabet_), int(sum(part.cost for part in parts)) + 4096
    mixed, own = np.zeros((2, 1, n_symbols + parts[0].model.terminates_))
    room = np.array(shares), n_symbols, cost, mixed, own, FIRST.copy()
    components = tuple(linears) or None, predictive, f, others.get("ngram")
    return partial(draw_mixed, *components, factors, forest, room, tuple(states), tuple(map(np.copy, states)))


def responder(start: Branches, n: int, rng: np.random.Generator) -> Responder:
    """Return the responder of ``n`` samples that go on from the only state of ``start``."""
    batch, end = start.batch.take(np.zeros(n, np.int64)), len(start.batch.model.alphabet_)
    step, events, taken = 0, np.zeros(0, np.int64), None

    def respond(actions: Any) -> Codes:
        nonlocal batch, step, events, taken
        if step:  # The states move only when another event is wanted.
            if batch.model.terminates_ and events.max() == end:
                going = np.flatnonzero(events < end)
                batch, events = batch.take(going), events[going]
                taken = None if taken is None else taken[going]
            batch.advance(events, start.future.context(step - 1, FIRST)._replace(actions=taken))
        codes = drawn(batch.predict(actions), rng)
        step, events, taken = step + 1, codes.astype(np.int64), actions
        return codes

    return respond


def gathered(steps: Iterator[Codes], n: int, length: int | None, end: int) -> tuple[Codes, Indices]:
    """Return the codes of ``n`` samples, one sample after another, and their lengths.

    ``steps`` yields the next event of each sample that has not ended. At most ``length`` are read.
    """
    going = np.arange(n)
    owners, codes = [going[:0]], [np.zeros(0, np.int32)]
    for events in islice(steps, 0 if not n else MOST_STEPS if length is None else length):
        if events.max() >= end:
            going, events = going[events < end], events[events < end]
            if not len(going):
                break
        owners.append(going)
        codes.append(events)
    if length is None and len(going):
        raise InputError(f"A sample had not ended after {MOST_STEPS:,} symbols. Give ", _LENGTH, ".")
    owned = np.concatenate(owners)
    return np.concatenate(codes)[owned.argsort(kind="stable")], np.bincount(owned, minlength=n)


def draw(start: Branches, n: int, length: int | None, rng: np.random.Generator) -> Sequences:
    """Draw ``n`` continuations of the only state of ``start``, of at most ``length`` symbols each."""
    alphabet, left = start.batch.model._alphabet, n
    size = max(int(min(_WORK_AT_ONCE / start.cost, _SYMBOLS_AT_ONCE / (length or 1))), _FEWEST_AT_ONCE)
    parts = [(np.zeros(0, np.int32), np.zeros(0, np.int64))]
    while left:
        # One sample shows sooner than a batch that the model never ends.
        count = 1 if length is None and left == n else min(size, left)
        parts.append(gathered(map(responder(start, count, rng), repeat(None)), count, length, len(alphabet)))
        left -= count
    codes, lengths = map(np.concatenate, zip(*parts, strict=True))
    return Sequences(codes, offsets_of(lengths), alphabet)


def with_prefix(prefix: Codes, codes: Codes, offsets: Indices) -> tuple[Codes, Indices]:
    """Return the codes and the offsets of sequences once ``prefix`` stands before each."""
    if not len(prefix):
        return codes, offsets
    whole = np.insert(codes, np.repeat(offsets[:-1], len(prefix)), np.tile(prefix, len(offsets) - 1))
    return whole, offsets + len(prefix) * np.arange(len(offsets))
