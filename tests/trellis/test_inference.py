"""The trellis against a sum over every path, and its fast kernel against its plain one."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from psrf_hmm.arrays import frozen, normalised_rows
from psrf_hmm.kernels.hmm.segments import SMOOTH
from psrf_hmm.trellis import inference, pieces
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.passes import Job
from psrf_hmm.trellis.tables import Matrices, Table, Trellis, log

CHAINS = ["dense", "sticky", "left to right", "periodic", "reducible"]


def random_case(seed, k, lengths, chain, harshness):
    """Return a trellis of any form, and its log-likelihoods, matrices and starts written out in full."""
    rng, offsets = np.random.default_rng(seed), np.cumsum([0, *lengths])
    n, n_matrices = offsets[-1], rng.choice([1, 1, 3])
    ahead = np.arange(k) - np.arange(k)[:, None]
    allowed = {
        "dense": 1.0,
        "sticky": 1 + 300 * (ahead == 0),
        "left to right": (ahead == 0) + 0.01 * (ahead == 1),
        "periodic": ahead % k == 1 % k,
        "reducible": ahead % 2 == 0,
    }[chain]
    stack = normalised_rows(rng.uniform(0.1, 1, (n_matrices, k, k)) * allowed)
    ends = rng.uniform(0, 0.01, k) if rng.random() < 0.3 else None
    stack *= 1 if ends is None else 1 - ends[:, None]
    choices, codes = (frozen(rng.integers(*bounds, n), np.int32) for bounds in [(0, n_matrices), (-1, 6)])
    own_starts = rng.random() < 0.3
    starts = rng.dirichlet(np.ones(k), len(lengths))[np.arange(len(lengths)) * own_starts]
    if chain == "left to right":
        starts[:] = np.eye(k)[0]
    table = rng.normal(size=(6, k)) - 5
    table[:2] -= harshness * rng.random((2, k))
    form = rng.choice(["plain", "logs", "computed"])
    if form == "plain":
        table = log(np.exp(table) * (rng.random((6, k)) > 0.1 * rng.integers(2)))
    logs = np.vstack([table, np.zeros(k)])[codes]
    likelihoods = {"plain": Table(np.exp(table)), "logs": Table(table, True)}.get(form, lambda at: logs[at].T)
    is_computed = n_matrices > 1 and rng.random() < 0.5
    trellis = Trellis(
        Layout(offsets, None, own_starts),
        starts if own_starts else starts[0],
        (lambda steps: stack[choices[steps]]) if is_computed else Matrices(stack),
        likelihoods,
        codes,
        choices if n_matrices > 1 else None,
        ends,
        bool(rng.random() < 0.3),
    )
    return trellis, logs, stack[choices], starts


def e_step(trellis, weights):
    """Return the E-step, with the counts of a stack or of computed matrices added up."""
    n, k = trellis.layout.n_steps, trellis.n_states

    def emitted(steps, posteriors):
        placed = np.zeros((n, k))
        placed[steps] = posteriors
        return placed

    layout = Layout(trellis.layout.offsets, weights, trellis.layout.own_starts)
    return inference.expectations(
        trellis._replace(layout=layout), 2, emitted, lambda _, moves, stack: moves.sum(0)
    )


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.integers(1, 3),
    st.lists(st.integers(0, 4), min_size=1, max_size=10).filter(any),
    st.sampled_from(CHAINS),
    st.sampled_from([0, 60, 2000]),
)
def test_every_answer_is_a_sum_over_all_paths(seed, k, lengths, chain, harshness):
    trellis, logs, matrices, starts = random_case(seed, k, lengths, chain, harshness)
    weights, offsets = np.random.default_rng(seed).uniform(0.5, 3, len(lengths)), trellis.layout.offsets
    totals, bests, posteriors = np.zeros(len(lengths)), np.zeros(len(lengths)), np.zeros(logs.shape)
    first, moves, last = np.zeros(starts.shape), np.zeros((k, k)), np.zeros(starts.shape)
    best_logs, paths = inference.best_paths(trellis)
    for number in np.flatnonzero(lengths):
        steps = np.arange(offsets[number], offsets[number + 1])
        every = np.array(list(product(range(k), repeat=len(steps) + trellis.moves_first)))
        own, moved = every[:, -len(steps) :], steps[1 - trellis.moves_first :]
        joint = log(starts[number])[every[:, 0]] + logs[steps, own].sum(axis=1)
        joint += log(matrices)[moved, every[:, :-1], every[:, 1:]].sum(axis=1)
        joint += 0 if trellis.ends is None else log(trellis.ends)[every[:, -1]]
        totals[number], bests[number] = logsumexp(joint), joint.max()
        if totals[number] == -np.inf:
            assert_array_equal(paths[steps], -1)
            continue
        assert joint[(own == paths[steps]).all(axis=1)].max() == pytest.approx(joint.max())
        shares = np.exp(joint - totals[number])
        np.add.at(posteriors, (steps, own), shares[:, None])
        np.add.at(first[number], every[:, 0], weights[number] * shares)
        np.add.at(last[number], every[:, -1], weights[number] * shares)
        np.add.at(moves, (every[:, :-1], every[:, 1:]), weights[number] * shares[:, None])
    assert_allclose(inference.log_probs(trellis), totals, 1e-11, 1e-12)
    assert_allclose(best_logs, bests, 1e-11, 1e-12)
    if np.isfinite(totals).all():
        assert_allclose(inference.smoothed(trellis)[1], posteriors, 1e-9, 1e-70)
        found = e_step(trellis, weights)
        assert found.log_likelihood == pytest.approx(weights @ totals, rel=1e-11)
        assert_allclose(found.start, first if trellis.layout.own_starts else first.sum(axis=0), 1e-9, 1e-70)
        assert_allclose(found.transitions, moves, 1e-9, 1e-70)
        assert_allclose(found.ends, last if trellis.layout.own_starts else last.sum(axis=0), 1e-9, 1e-70)
        assert_allclose(found.emissions, posteriors * weights.repeat(lengths)[:, None], 1e-9, 1e-70)


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(2, [34_000]), (3, [5000, 0, 70, 33_000]), (9, [300, 200, 40] * 4), (30, [90] * 9)]),
    st.sampled_from(CHAINS),
    st.sampled_from([0, 60, 2000]),
)
def test_the_scaled_kernel_agrees_with_logarithms_or_gives_up(seed, shape, chain, harshness):
    trellis = random_case(seed, *shape, chain, harshness)[0]
    n, k, lengths = trellis.layout.n_steps, *shape
    every, truth = np.ones(len(lengths), bool), np.empty((n, k))
    job = Job(SMOOTH, counts=True, emitted=lambda *_: 0, moved=lambda _, moves, stack: moves.sum(0))
    exact = inference.in_logarithms(trellis, Job(SMOOTH, posteriors=truth), every).log_probs
    assert_allclose(inference.log_probs(trellis), exact, 1e-11)
    if np.isfinite(exact).all():
        assert_allclose(inference.smoothed(trellis)[1], truth, 1e-8, 1e-70)
        found = e_step(trellis, np.full(len(lengths), 1e200))
        assert_allclose(found.emissions / 1e200, truth, 1e-8, 1e-70)
        assert_allclose(
            found.transitions / 1e200, inference.in_logarithms(trellis, job, every).moved, 1e-8, 1e-70
        )
        steps, beliefs = inference.filtered(trellis)
        endless = trellis._replace(ends=None)
        assert steps.sum() == pytest.approx(inference.log_probs(endless).sum(), rel=1e-11)
        assert_allclose(beliefs[-1], inference.smoothed(endless)[1][-1], 1e-8, 1e-70)
    if harshness == 0 and chain in ("dense", "sticky") and np.isfinite(exact).all():
        assert_allclose(pieces.run(trellis, Job(SMOOTH)).log_probs, exact, 1e-11)


@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from(CHAINS), st.sampled_from([0, 300]))
def test_trees_of_prefixes_count_as_their_sequences_do(seed, k, chain, harshness):
    rng = np.random.default_rng(seed)
    lengths = [*rng.integers(0, 4, 2000), *rng.integers(0, 60, 3)]
    trellis, _, matrices, starts = random_case(seed, k, lengths, chain, 0)
    layout = Layout(trellis.layout.offsets, rng.choice([1.0, 0.3], len(lengths)))
    table = Table(rng.random((6, k)) * np.exp(-harshness * rng.random((6, k))))
    trellis = Trellis(layout, starts[0], Matrices(matrices[:1]), table, trellis.codes, ends=trellis.ends)
    found = inference.expectations(trellis)
    assert layout.trees[1] is not None
    for ours, theirs in zip(
        found, inference.expectations(trellis, moved=lambda _, moves, stack: moves), strict=True
    ):
        assert_allclose(ours, theirs, 1e-9, 1e-70)
