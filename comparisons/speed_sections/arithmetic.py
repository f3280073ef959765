"""Each kernel's useful arithmetic, as a share of what one core can do."""

from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

import psrf_hmm as ph
from common import print_table
from psrf_hmm.arrays import normalised_rows
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.symbols import categorical_family, parameters_of
from speed_sections import peers, races
from speed_sections.bench import N_SYMBOLS, Bench, Data, check_agreement, duration

CHAINS = 12  # enough independent sums to hide the latency of a multiply-add
MANY_STATES, SHAPES_FOR_MANY = 200, ((256, 200), (1, 50_000))
BANDS = (21, 5)
LEAST_SHARE = 0.5
# Strict proportion would be 1. But a state also emits and is stored, which costs as much as a few edges.
MOST_COST_OF_AN_EDGE = 3


@intrinsic
def _multiply_add(typing: Any, factor: Any, n_rounds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, lanes = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(32), LANES)
        first = builder.insert_element(vector(None), arguments[0], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, lanes(None))
        starts = np.arange(CHAINS * LANES, dtype=float).reshape(CHAINS, LANES).tolist()
        sums = [cgutils.alloca_once_value(builder, vector(start)) for start in starts]
        with cgutils.for_range(builder, arguments[1]):
            for total in sums:
                product = builder.fmul(builder.load(total), factors, flags=["contract"])
                builder.store(builder.fadd(product, factors, flags=["contract"]), total)
        result = arguments[0]
        for total in map(builder.load, sums):  # Every lane is used, so that none is optimised away.
            for lane in range(LANES):
                result = builder.fadd(result, builder.extract_element(total, ir.IntType(32)(lane)))
        return result

    return numba.float64(numba.float64, numba.int64), generate


@numba.njit
def _spin(factor: float, n_rounds: int) -> float:
    return _multiply_add(factor, n_rounds)


def _peak(bench: Bench) -> float:
    """Return the floating-point operations that one core does in a second."""
    n_rounds = 100_000
    return 2 * CHAINS * LANES * n_rounds / bench.time(partial(_spin, 0.5, n_rounds)).seconds


def _count_prefixes(data: Data) -> int:
    """Count the distinct prefixes that a symbol follows. Each needs a step of the chain."""
    rows = np.array(sorted(data.rows[:, :-1].tolist()))
    is_new = np.logical_or.accumulate(rows[1:] != rows[:-1], axis=1)
    return rows.shape[1] + int(is_new.sum())


def shares_of_peak(bench: Bench) -> None:
    peaks, readings = [], []
    for k in (10,) if bench.quick else (10, 50):
        hmm = bench.hmm(k)
        psr = ph.PSR(k, history_length=2, test_length=2).fit(bench.sample(hmm, 1000, 200).rows)
        for data in bench.each_shape(hmm):
            # A shared processor is not always at its best, so the peak is measured repeatedly.
            peaks.append(_peak(bench))
            sequences, n_symbols = ph.as_sequences(data.rows, alphabet=hmm.alphabet_), data.rows.size
            e_step = EStep(categorical_family(sequences), sequences, np.ones(len(sequences)))
            n_parents = _count_prefixes(data)
            for kernel, call, n_multiply_adds in (
                ("E-step", partial(e_step.expect, parameters_of(hmm)), 3 * k * k * n_parents),
                ("HMM.log_prob", partial(hmm.log_prob, sequences), k * k * (n_symbols - len(sequences))),
                ("PSR.log_prob", partial(psr.log_prob, sequences), k * (k + N_SYMBOLS) * n_symbols),
            ):
                timed = bench.time(call, n_symbols)
                rate = 2 * n_multiply_adds / n_symbols / timed.seconds
                readings.append((f"{kernel}, size {k}, {data}", duration(timed), rate))
    print_table(
        f"Arithmetic on one core, whose peak in float64 multiply-adds is {max(peaks) / 1e9:.0f} GFLOP/s.\n"
        "Only matrix products count, without their padding, and shared prefixes count once.",
        ["kernel", "a symbol", "GFLOP/s", "of peak"],
        [[work, time, f"{rate / 1e9:.1f}", f"{rate / max(peaks):.0%}"] for work, time, rate in readings],
    )


def many_states(bench: Bench) -> None:
    peak, rows = max(_peak(bench) for _ in range(3)), []
    for n, length in SHAPES_FOR_MANY:
        for name, hmm in _chains(bench.hmm(MANY_STATES), length).items():
            data, n_edges = bench.sample(hmm, n, length), np.count_nonzero(hmm.transitions)
            _check_update(name, hmm, Data(data.rows[:16, :3000]))
            timed, work = races.time_our_em(bench, hmm, data), f"{name}, {data}"
            cost = timed.seconds / (n_edges * _count_prefixes(data))
            if name == "dense":
                dense_cost = cost
                verdict = bench.verdict(f"EM, {work}", 2 * 3 / cost / peak, LEAST_SHARE)
            else:
                verdict = bench.verdict(f"EM, {work}", cost / dense_cost, MOST_COST_OF_AN_EDGE, at_most=True)
            rows.append([work, f"{n_edges:,}", duration(timed), f"{cost * 1e12:.0f} ps", *verdict])
    print_table(
        f"One EM iteration with {MANY_STATES} states. The ratio of a dense chain is its share of the peak of "
        f"{peak / 1e9:.0f} GFLOP/s,\nat three multiply-adds an edge. That of another is its cost for each "
        "edge over the dense chain's.",
        ["chain", "edges", "an iteration", "an edge and step", "ratio", "target", ""],
        rows,
    )


def _chains(dense: ph.HMM, length: int) -> dict[str, ph.HMM]:
    """Return the dense HMM, and then HMMs that have its emissions and fewer edges."""
    k, chains = dense.n_states, {"dense": dense}
    jumps = np.arange(k) - np.arange(k)[:, None]
    for width in BANDS:
        band = normalised_rows(dense.transitions * (np.abs(jumps) <= width // 2))
        chains[f"a band of {width}"] = ph.HMM(dense.start, band, dense.emissions)
    leaves = min(k / length, 0.5)  # so that a long sequence passes through most states
    onward = normalised_rows((1 - leaves) * (jumps == 0) + leaves * (jumps == 1))
    return chains | {"left to right": ph.HMM(np.eye(k)[0], onward, dense.emissions)}


def _check_update(name: str, hmm: ph.HMM, data: Data) -> None:
    """Compare expected counts, since hmmlearn's own update is undefined for a state that is never reached."""
    posteriors = peers.hmmlearn_model(hmm).predict_proba(*data.flat)
    counts = posteriors.T @ np.eye(N_SYMBOLS)[data.rows.ravel()]
    ours = races.our_em(hmm, data, 1).emissions * counts.sum(axis=1, keepdims=True)
    check_agreement(f"The counts of emissions, {name}", ours, counts, 1e-8)
