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
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.learning.em.categorical import categorical_family, parameters_of
from psrf_hmm.learning.em.expectation import EStep
from speed_sections.bench import N_SYMBOLS, Bench, duration

CHAINS = 12  # enough independent sums to hide the latency of a multiply-add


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


def shares_of_peak(bench: Bench) -> None:
    n_rounds, peaks, readings = 100_000, [], []
    for k in (10,) if bench.quick else (10, 50):
        hmm = bench.hmm(k)
        psr = ph.PSR(k, history_length=2, test_length=2).fit(bench.sample(hmm, 1000, 200).rows)
        for data in bench.each_shape(hmm):
            # A shared processor is not always at its best, so the peak is measured repeatedly.
            peaks.append(2 * CHAINS * LANES * n_rounds / bench.time(partial(_spin, 0.5, n_rounds)).seconds)
            sequences, n_symbols = ph.as_sequences(data.rows, alphabet=hmm.alphabet_), data.rows.size
            e_step = EStep(categorical_family(sequences), sequences, np.ones(len(sequences)))
            n_parents = e_step.n_nodes - len(np.unique(data.rows, axis=0))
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
