"""Adding a chunk, or another learner's counts, to a ``Training``. None changes, so a failure loses nothing.

While the sample holds all the data, nothing is settled: the model is that of ``fit`` on the sample, and the
counts only prove that f can read it. Data that outgrows the sample is counted afresh, by settled windows.
"""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.running import RunningCounts, Scheme
from psrf_hmm.hankel.counted.windows import check_growth
from psrf_hmm.learning.sources.base import InMemory
from psrf_hmm.learning.spectral import fit
from psrf_hmm.learning.spectral.fit import Training
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.methods.whitened_solver import check_rank
from psrf_hmm.learning.spectral.search import Sample
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.joining import check_alike, check_continues, join
from psrf_hmm.sequences.repeats import compacted, excess, tallied
from psrf_hmm.sequences.splitting import Weighted, head, size_of
from psrf_hmm.state.chunks import same_function, widened

_PROBE_POSITIONS = 1000


def begun(method: Method, data: Weighted) -> Training:
    """Count data afresh. Settings are chosen now only if the counts of large data depend on them."""
    options, sequences, source = method.options, data.sequences, InMemory(*data)
    sample, settings, reserve = Sample(data, True, [], options.rng), None, None
    if size_of(sequences) > fit.SAMPLE_POSITIONS:
        sample, reserve = fit.draw_sample(source, options), fit.draw_reserve(source, options)
    f = fit.bind(options.f, sample, source) if has_symbols(sample) else None
    if not sample.is_whole and (options.chooses_f or not options.has_windows):
        f, settings = fit.choose(method, sample, f)
    empty = RunningCounts(Scheme(sequences.alphabet, settings.windows if settings else options.windows(), f))
    counts = empty.add(*data, False, options.n_threads)
    return Training(method, sample._replace(folds=[]), settings, counts, reserve)


def has_symbols(sample: Sample) -> bool:
    """Say whether any symbol has been observed."""
    return bool(sample.data.sequences.codes.max(initial=GAP) > GAP)


def add_chunk(kept: Training, chunk: Weighted, continues: bool = False) -> Training:
    """Return the training with more sequences, which are in its alphabet."""
    (method, sample, _, counts, _), sequences = kept, chunk.sequences
    check_alike([sample.data.sequences, sequences])
    check_rank(len(sequences.alphabet), method.options.rank or 1, counts.position + sequences.n_positions)
    check_growth(head(*chunk, fit.SAMPLE_POSITIONS).sequences, sequences.n_positions, counts.scheme.shape)
    if sample.is_whole:
        data = _joined(sample.data, chunk, continues)
        if not has_symbols(sample):  # As in ``fit``, repeats need not take room in the sample.
            return begun(method, Weighted(*(compacted(data.as_one) or data.as_one)._without_weights()))
        if size_of(data.sequences) > fit.SAMPLE_POSITIONS:
            return begun(method, data)
        kept = kept._replace(sample=sample._replace(data=data))
    else:
        kept = kept._replace(reserve=_reserve_with(kept, chunk, continues))
    return kept._replace(counts=counts.add(*chunk, continues, method.options.n_threads))


def merged(ours: Training, theirs: Training) -> Training:
    """Return the training on our data followed by theirs. Ours already has the labels of both."""
    _check_agreement(ours.method, theirs, "Give both learners the same.")
    theirs = _widened(theirs, ours.counts.scheme.alphabet)
    if theirs.sample.is_whole:
        return add_chunk(ours, theirs.sample.data)
    data, reserve = ours.sample.data, _reserve_with(ours, theirs.reserve or theirs.sample.data)
    check_alike([data.sequences, theirs.sample.data.sequences])
    if ours.sample.is_whole:
        first = head(*_joined(data, theirs.sample.data), fit.SAMPLE_POSITIONS)
        sample = ours.sample._replace(data=first, is_whole=False)
        ours = ours._replace(sample=sample, counts=RunningCounts(theirs.counts.scheme).add(*data))
    elif difference := _difference(ours.counts.scheme, theirs):
        raise InputError(f"The two learners' counts do not add up, because {difference}")
    return ours._replace(counts=ours.counts.then(theirs.counts), reserve=reserve)


def with_method(kept: Training, method: Method, alphabet: Alphabet) -> Training:
    """Return the training for the learner's present settings, and for an alphabet that may have grown."""
    _check_agreement(method, kept, "Set it back, or start again with fit or with a new learner.")
    settings = kept.settings if method == kept.method else None
    return _widened(kept._replace(method=method, settings=settings), alphabet)


def solved(kept: Training) -> tuple[dict[str, Any], Training]:
    """Return the fitted attributes, and a training that keeps the settings for the next time."""
    method, sample, settings, counts, reserve = kept
    if sample.is_whole:
        return fit.fit(method, InMemory.tallied(*sample.data))[0], kept
    options, counts = method.options, counts.compacted()
    select = method.with_windows(counts.scheme.shape).select
    if settings is None:
        drawn = Sample.of(sample.data, False, options.cv, deepcopy(options.rng))
        settings, sample = select(drawn, counts.scheme.f), drawn._replace(folds=[])
    kept = Training(method, sample, settings, counts, reserve)
    reserve = Weighted(*tallied(*(reserve or sample.data))) if options.refine else None
    unit = excess(counts.size)  # Huge weights are counted as they come, and scaled down only here.
    table, counts = counts.total().divided(unit), replace(counts, size=counts.size / unit)
    if typical := fit.redraw(sample, counts, table, options):  # The data cannot be counted again.
        sample, settings = typical, select(typical, counts.scheme.f)
    return fit.solve_and_refine(Training(method, sample, settings, counts, reserve), table), kept


def _joined(data: Weighted, more: Weighted, continues: bool = False) -> Weighted:
    if not len(data.sequences):
        return more
    if continues:
        check_continues(data.sequences, more.sequences)
    return Weighted(*join([(data.as_one, False), (more.as_one, continues)])._without_weights())


def _reserve_with(kept: Training, more: Weighted, continues: bool = False) -> Weighted | None:
    """Return what refinement trains on. Of data from before it was turned on, only the sample is left."""
    if not kept.method.options.refine:
        return None
    data = kept.reserve or kept.sample.data
    room = fit.REFINEMENT_POSITIONS - size_of(data.sequences)
    continues = continues and kept.reserve is not None
    return _joined(data, head(*more, room + continues), continues) if room > 0 else data


def _widened(kept: Training, alphabet: Alphabet) -> Training:
    method, sample, _, counts, reserve = kept
    known, given = counts.scheme.alphabet, counts.scheme.f if method.options.chooses_f else method.options.f
    if alphabet == known:
        return kept
    if lost := [label for label in known if label not in alphabet]:
        raise InputError(f"{lost[0]!r} is in the alphabet of the counts. List it in alphabet= too.")
    data = sample.data._replace(sequences=sample.data.sequences.recode(alphabet))
    f = None if given is None or counts.scheme.f is None else widened(given, counts.scheme.f, alphabet)
    if f is not None or given is None:
        reserve = reserve and reserve._replace(sequences=reserve.sequences.recode(alphabet))
        return Training(method, sample._replace(data=data), None, counts.widened(alphabet, f), reserve)
    if not sample.is_whole:
        new = [label for label in alphabet if label not in known] or alphabet
        raise InputError(
            f"The symbol {new[0]!r} is new, and {given!r} was bound to an alphabet without it. Start again, "
            "and list every symbol in the learner's alphabet=."
        )
    return begun(method, data)


def _check_agreement(method: Method, kept: Training, remedy: str) -> None:
    """Refuse settings that differ from those with which the counts were taken."""
    ours, theirs, names = method.options, kept.method.options, ("windows", "prefixes")
    given = theirs.history_length, theirs.test_length
    lengths = given if kept.sample.is_whole else kept.counts.scheme.shape
    for name, here, counted in (
        ("history_length", ours.history_length, lengths[0]),
        ("test_length", ours.test_length, lengths[1]),
        ("statistics", names[ours.prefixes], names[theirs.prefixes]),
        ("terminates", ours.terminates, theirs.terminates),
    ):
        if None not in (here, counted) and here != counted:
            raise InputError(f"{name} is {here!r}, but the counts were taken with {counted!r}. {remedy}")
    is_same = ours.chooses_f == theirs.chooses_f and same_function(ours.f, theirs.f)
    if not is_same and ours.f is not None and theirs.f is not None:
        probe = head(*kept.sample.data, _PROBE_POSITIONS).sequences
        is_same = same_function(ours.f.bind(probe), theirs.f.bind(probe), probe)
    if not is_same:
        f, other = ("auto" if each.chooses_f else each.f for each in (ours, theirs))
        raise InputError(f"f is {f!r} here, but a different {other!r} in the counts. {remedy}")


def _difference(scheme: Scheme, theirs: Training) -> str | None:
    _, shape, f, thinning = theirs.counts.scheme
    if (scheme.shape, scheme.thinning) != (shape, thinning):
        return (
            f"they took windows of {scheme.shape[:2]} and {shape[:2]}, at one position in {scheme.thinning} "
            f"and in {thinning}. Give both the same history_length and test_length."
        )
    probe = head(*theirs.sample.data, _PROBE_POSITIONS).sequences
    if scheme.f is f or (scheme.f is not None and f is not None and same_function(scheme.f, f, probe)):
        return None
    return (
        f"each fitted f to its own data: {scheme.f!r} and {f!r}. Give f its cap= or cells=, or give both the "
        "same bound f, such as the f_ of a fit to a sample."
    )
