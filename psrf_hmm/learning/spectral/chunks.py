"""Adding a chunk of data, or the counts of another learner, to an accumulator."""

from dataclasses import replace

from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.running import RunningCounts, Scheme
from psrf_hmm.hankel.counted.windows import WindowShape, check_growth
from psrf_hmm.learning.spectral.accumulator import Accumulator, Head
from psrf_hmm.learning.spectral.fit import REFINEMENT_POSITIONS
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.methods.whitened_solver import check_rank
from psrf_hmm.learning.spectral.options import Options
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, head
from psrf_hmm.state.chunks import bind_on, identical, same_function, widened

_PROBE_POSITIONS = 1000
_AFRESH = "Set it back, or start again with fit or with a new learner."


def empty_like(kept: Accumulator, method: Method) -> Accumulator:
    """Return an empty accumulator, for another learner's method, with the same scheme."""
    _check_agreement(method, kept, "Give both learners the same.")
    return Accumulator(method, RunningCounts(kept.counts.scheme), Head(kept.sample.limit))


def with_method(kept: Accumulator, method: Method, alphabet: Alphabet) -> Accumulator:
    """Return the accumulator for the learner's present settings, and for an alphabet that may have grown."""
    _check_agreement(method, kept, _AFRESH)
    reserve, sample = kept.reserve if method.options.refine else None, kept.sample
    if method.options.refine and reserve is None:  # Of the data so far, only the sample is left.
        reserve = Head(REFINEMENT_POSITIONS, min(sample.n_positions, sample.limit), sample.pieces)
    selected = kept.selected if method == kept.method else None
    return _widened(replace(kept, method=method, reserve=reserve, selected=selected), alphabet)


def add_chunk(kept: Accumulator, sequences: Sequences, continues: bool) -> Accumulator:
    """Return the accumulator with more sequences, which are in its alphabet."""
    data = Weighted(*sequences._without_weights())
    kept.sample.check_alike(sequences)
    sample = kept.sample.add(data, continues)
    check_rank(len(kept.alphabet), kept.method.options.rank or 1, sample.n_positions)
    check_growth(head(*data, sample.limit).sequences, sequences.n_positions, kept.counts.scheme.shape)
    kept = _before_growing(kept, sample)
    counts = kept.counts.add(*data, continues, kept.method.options.n_threads)
    reserve = kept.reserve and kept.reserve.add(data, continues)
    return replace(kept, counts=counts, sample=sample, reserve=reserve)


def merge(ours: Accumulator, theirs: Accumulator) -> Accumulator:
    """Return the accumulator of our data followed by theirs. Ours already has the labels of both."""
    alphabet = ours.alphabet
    _check_agreement(ours.method, theirs, "Give both learners the same.")
    _check_windows(theirs.method.options, ours.counts.scheme.shape, "Give both learners the same.")
    theirs = _widened(theirs, alphabet)
    ours.sample.check_alike(theirs.sample.joined(alphabet).sequences)
    sample = ours.sample.then(theirs.sample, alphabet)
    ours = _before_growing(ours, sample)
    if difference := _difference(ours.counts.scheme, theirs):
        if theirs.sample.is_whole:
            theirs = theirs.recounted(ours.counts.scheme)
        elif ours.sample.is_whole:
            ours = ours.recounted(theirs.counts.scheme)
        else:
            raise InputError(f"The two learners' counts do not add up, because {difference}")
    reserve = ours.reserve and ours.reserve.then(theirs.reserve or theirs.sample, alphabet)
    return replace(ours, counts=ours.counts.then(theirs.counts), sample=sample, reserve=reserve)


def _before_growing(kept: Accumulator, sample: Head) -> Accumulator:
    """Put off choosing f and the windows until the sample is full, since its data can be counted again."""
    if sample is kept.sample:
        return kept
    kept = replace(kept, selected=None, is_chosen=False)
    return kept if sample.is_whole else kept.rechosen(sample)


def _widened(kept: Accumulator, alphabet: Alphabet) -> Accumulator:
    scheme, given = kept.counts.scheme, kept.method.options.f
    if alphabet == scheme.alphabet:
        return kept
    if kept.method.options.chooses_f:
        given = scheme.f
    if lost := [label for label in scheme.alphabet if label not in alphabet]:
        raise InputError(
            f"{lost[0]!r} is in the alphabet of the counts, but not in alphabet=. List it there."
        )
    f = None if given is None or scheme.f is None else widened(given, scheme.f, alphabet)
    if f is not None or given is None:
        return replace(
            kept, counts=kept.counts.widened(scheme._replace(alphabet=alphabet, f=f)), selected=None
        )
    if not kept.sample.is_whole:
        new = [label for label in alphabet if label not in scheme.alphabet] or alphabet
        raise InputError(
            f"The symbol {new[0]!r} is new, and {given!r} was bound to an alphabet without it. Start again, "
            "and list every symbol in the learner's alphabet=."
        )
    sample = kept.sample.joined(alphabet).as_one if kept.sample.pieces else Sequences([], [0], alphabet)
    return kept.recounted(scheme._replace(alphabet=alphabet, f=bind_on(given, sample)))


def _check_agreement(method: Method, kept: Accumulator, remedy: str) -> None:
    """Refuse settings that differ from those with which the counts were taken."""
    options, counted = method.options, kept.method.options
    _check_windows(options, kept.counts.scheme.shape, remedy)
    if options.terminates != counted.terminates:
        raise InputError(
            f"terminates is {options.terminates} here, but {counted.terminates} in the counts. {remedy}"
        )
    if options.chooses_f != counted.chooses_f:
        ours, theirs = ("auto" if each.chooses_f else each.f for each in (options, counted))
        raise InputError(f"f is {ours!r} here, but {theirs!r} in the counts. {remedy}")
    if identical(options.f, counted.f):
        return
    probe = _probe(kept)
    if (
        options.f is None
        or counted.f is None
        or not same_function(options.f.bind(probe), counted.f.bind(probe), probe)
    ):
        raise InputError(f"f is {options.f!r} here, but a different {counted.f!r} in the counts. {remedy}")


def _check_windows(options: Options, shape: WindowShape, remedy: str) -> None:
    names = ("windows", "prefixes")
    for name, given, counted in (
        ("history_length", options.history_length, shape.history),
        ("test_length", options.test_length, shape.test),
        ("statistics", names[options.prefixes], names[shape.prefixes]),
    ):
        if given not in (None, counted):
            raise InputError(f"{name} is {given!r}, but the counts were taken with {counted!r}. {remedy}")


def _difference(scheme: Scheme, theirs: Accumulator) -> str | None:
    _, shape, f, thinning = theirs.counts.scheme
    if scheme.shape != shape:
        return (
            f"they chose windows of {scheme.shape[:2]} and {shape[:2]}. Give both the same "
            "history_length and test_length."
        )
    if scheme.thinning != thinning:
        return "they counted different shares of their data. Give both history_length and test_length."
    if theirs.method.options.chooses_f and not identical(scheme.f, f):
        return (
            f"each chose an f for its own data: {scheme.f!r} and {f!r}. Give both the same f, such as the "
            "f_ of a fit to a sample, or use PSR."
        )
    if scheme.f is not None and f is not None and not same_function(scheme.f, f, _probe(theirs)):
        return (
            f"each fitted f to its own data: {scheme.f!r} and {f!r}. Give f its cap= or cells=, or give both "
            "the same f.bind(sample)."
        )
    return None


def _probe(kept: Accumulator) -> Sequences:
    return head(*kept.sample.joined(kept.alphabet), _PROBE_POSITIONS).sequences
