"""Adding a chunk of data, or another learner's tally, to a tally."""

from dataclasses import replace

import numpy as np

from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.adding import Scheme
from psrf_hmm.hankel.counted.running import RunningCounts
from psrf_hmm.hankel.counted.windows import WindowShape
from psrf_hmm.learning.spectral.methods.whitened import check_rank
from psrf_hmm.learning.spectral.options import Request
from psrf_hmm.learning.spectral.streaming.samples import Head
from psrf_hmm.learning.spectral.streaming.tally import RESERVE_POSITIONS, Job, Tally, check_growth
from psrf_hmm.sequences.alphabet import OTHER, Alphabet, sorted_labels
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, head
from psrf_hmm.state.rebinding import bind_on, identical, same_function, widened

_PROBE_POSITIONS = 1000
_AFRESH = "Set it back, or start again with fit or with a new learner."


def union(ours: Alphabet, theirs: Alphabet) -> Alphabet:
    """Return the labels of both. A sorted alphabet stays sorted, and any other grows at its end."""
    new = [label for label in theirs if label not in ours]
    if not new:
        return ours
    old = [label for label in ours if label is not OTHER]
    labels = old + [label for label in new if label is not OTHER]
    labels = sorted_labels(labels) if old == sorted_labels(old) else labels
    return Alphabet(labels + [OTHER] * (OTHER in ours or OTHER in theirs))


def empty_like(tally: Tally, job: Job) -> Tally:
    """Return a tally of no data, for another learner's job, with the same scheme."""
    _check_agreement(job, tally, "Give both learners the same.")
    reserve = Head(RESERVE_POSITIONS) if job.request.refine else None
    return Tally(job, RunningCounts(tally.counts.scheme), Head(tally.sample.limit), reserve)


def with_job(tally: Tally, job: Job, alphabet: Alphabet) -> Tally:
    """Return the tally for the learner's present settings, and for an alphabet that may have grown."""
    _check_agreement(job, tally, _AFRESH)
    if not _same_request(job.request, tally.job.request):
        tally = replace(tally, choice=None)
    return _widened(replace(tally, job=job), alphabet)


def add_chunk(tally: Tally, sequences: Sequences, continues: bool) -> Tally:
    """Return the tally with more sequences, which are in its alphabet."""
    data = Weighted(sequences, np.ones(len(sequences)))
    sample = tally.sample.add(data, continues)
    check_rank(len(tally.alphabet), tally.job.request.rank or 1, sample.n_positions)
    check_growth(head(*data, sample.limit), sequences.n_positions, tally.counts.scheme.shape)
    tally = _before_growing(tally, sample)
    counts = tally.counts.add(*data, continues, tally.job.n_threads)
    reserve = tally.reserve and tally.reserve.add(data, continues)
    return replace(tally, counts=counts, sample=sample, reserve=reserve)


def merge_tallies(ours: Tally, theirs: Tally) -> Tally:
    """Return the tally of our data followed by theirs. Ours already has the labels of both."""
    alphabet = ours.alphabet
    _check_agreement(ours.job, theirs, "Give both learners the same.")
    _check_windows(theirs.job.request, ours.counts.scheme.shape, "Give both learners the same.")
    theirs = _widened(theirs, alphabet)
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


def _before_growing(tally: Tally, sample: Head) -> Tally:
    """What f takes from the data stays open until the sample is full, since till then we can count again."""
    if sample is tally.sample:
        return tally
    tally = replace(tally, choice=None, is_bound=False)
    return tally if sample.is_whole else tally.rebound(sample)


def _widened(tally: Tally, alphabet: Alphabet) -> Tally:
    scheme, given = tally.counts.scheme, tally.job.f
    if alphabet == scheme.alphabet:
        return tally
    if lost := [label for label in scheme.alphabet if label not in alphabet]:
        raise InputError(
            f"{lost[0]!r} is in the alphabet of the counts, but not in alphabet=. List it there."
        )
    f = given and scheme.f and widened(given, scheme.f, alphabet)
    if f is not None or given is None:
        return replace(
            tally, counts=tally.counts.widened(scheme._replace(alphabet=alphabet, f=f)), choice=None
        )
    if not tally.sample.is_whole:
        new = [label for label in alphabet if label not in scheme.alphabet] or alphabet
        raise InputError(
            f"The symbol {new[0]!r} is new, and {given!r} was bound to an alphabet without it. Start again, "
            "and list every symbol in the learner's alphabet=."
        )
    sample = tally.sample.joined(alphabet).sequences if tally.sample.pieces else Sequences([], [0], alphabet)
    return tally.recounted(scheme._replace(alphabet=alphabet, f=bind_on(given, sample)))


def _check_agreement(job: Job, tally: Tally, remedy: str) -> None:
    """Refuse settings by which the tally would have been counted otherwise."""
    request, counted = job.request, tally.job.request
    _check_windows(request, tally.counts.scheme.shape, remedy)
    if request.terminates != counted.terminates:
        raise InputError(
            f"terminates is {request.terminates} here, but {counted.terminates} in the counts. {remedy}"
        )
    if identical(job.f, tally.job.f):
        return
    probe = _probe(tally)
    if not (job.f and tally.job.f and same_function(job.f.bind(probe), tally.job.f.bind(probe), probe)):
        raise InputError(f"f is {job.f!r} here, but a different {tally.job.f!r} in the counts. {remedy}")


def _check_windows(request: Request, shape: WindowShape, remedy: str) -> None:
    names = ("windows", "prefixes")
    for name, given, counted in (
        ("history_length", request.history_length, shape.history),
        ("test_length", request.test_length, shape.test),
        ("statistics", names[request.prefixes], names[shape.prefixes]),
    ):
        if given not in (None, counted):
            raise InputError(f"{name} is {given!r}, but the counts were taken with {counted!r}. {remedy}")


def _difference(scheme: Scheme, theirs: Tally) -> str | None:
    _, shape, f, thinning = theirs.counts.scheme
    if scheme.shape != shape:
        return (
            f"they chose windows of {scheme.shape[:2]} and {shape[:2]}. Give both the same "
            "history_length and test_length."
        )
    if scheme.thinning != thinning:
        return "they counted different shares of their data. Give both history_length and test_length."
    if scheme.f and f and not same_function(scheme.f, f, _probe(theirs)):
        return (
            f"each fitted f to its own data: {scheme.f!r} and {f!r}. Give f its cap= or cells=, or give both "
            "the same f.bind(sample)."
        )
    return None


def _probe(tally: Tally) -> Sequences:
    return head(*tally.sample.joined(tally.alphabet), _PROBE_POSITIONS).sequences


def _same_request(one: Request, other: Request) -> bool:
    return one.projection is other.projection and one._replace(projection=None) == other._replace(
        projection=None
    )
