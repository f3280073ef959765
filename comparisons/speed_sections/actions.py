"""Models with actions. No peer has them, so they race hmmlearn's model of the symbols alone."""

from functools import partial

import numpy as np

import psrf_hmm as ph
from common import print_table
from speed_sections import peers, races
from speed_sections.bench import Bench, Timed, check_agreement, duration

N_ACTIONS = 3


def against_symbols_alone(bench: Bench) -> None:
    chain, rng, rows = bench.hmm(10), np.random.default_rng(bench.options.seed), []
    # Every action has the same tables, so the answers are those of an HMM that has moved once.
    model = ph.ControlledHMM(chain.start, [chain.transitions] * N_ACTIONS, [chain.emissions] * N_ACTIONS)
    plain = ph.HMM(chain.start @ chain.transitions, chain.transitions, chain.emissions)
    theirs = peers.hmmlearn_model(plain)
    learner = ph.BaumWelch(init=model, max_iter=races.ITERATIONS, tol=0, prior=1)
    for data in bench.each_shape(plain):
        logged = ph.as_sequences(data.rows, actions=rng.integers(N_ACTIONS, size=data.rows.shape))
        timings = {
            "an EM iteration": (
                bench.time(partial(learner.fit, logged), races.ITERATIONS),
                bench.time(
                    partial(peers.hmmlearn_em, plain, data, races.PEER_ITERATIONS), races.PEER_ITERATIONS
                ),
            )
        }
        for ours, peer in (("score", "score"), ("decode", "decode"), ("posteriors", "predict_proba")):
            timings[ours] = (
                bench.time(partial(getattr(model, ours), logged)),
                bench.time(partial(getattr(theirs, peer), *data.flat)),
            )
        (our_best, _), (their_best, _) = (each.answer for each in timings["decode"])
        check_agreement(f"The best path with actions, {data}", our_best.sum(), their_best, 1e-9)
        for work in ("score", "posteriors"):
            check_agreement(f"{work} with actions, {data}", *(each.answer for each in timings[work]), 1e-7)
        for work, (ours, peer) in timings.items():
            ratio, *_ = bench.verdict(work, peer.seconds / ours.seconds, None)
            rows.append([f"{work}, {data}", duration(ours), duration(peer), ratio])
    print_table(
        f"A ControlledHMM of 10 states and {N_ACTIONS} actions, against hmmlearn without the actions",
        ["work", "ours", "hmmlearn", "ratio"],
        rows,
    )
    _cost_of_actions_and_gaps(bench)


def _cost_of_actions_and_gaps(bench: Bench) -> None:
    chain, rng, rows = bench.hmm(10), np.random.default_rng(bench.options.seed), []

    def timed(method: str, n_actions: int, symbols: np.ndarray) -> Timed:
        tables = (rng.dirichlet(np.ones(n), (n_actions, 10)) for n in chain.emissions.shape)
        logged = ph.as_sequences(symbols, actions=rng.integers(n_actions, size=symbols.shape))
        return bench.time(partial(getattr(ph.ControlledHMM(chain.start, *tables), method), logged))

    for data in bench.each_shape(chain):
        gapped = np.ma.masked_array(data.rows)
        gapped[0, 1] = np.ma.masked
        for work, target, harder, plain in (
            ("posteriors, 10 actions", 1.5, ("posteriors", 10, data.rows), ("posteriors", 2, data.rows)),
            ("score, a gap", 2, ("score", N_ACTIONS, gapped), ("score", N_ACTIONS, data.rows)),
        ):
            first, second = timed(*harder), timed(*plain)
            verdict = bench.verdict(work, first.seconds / second.seconds, target, at_most=True)
            rows.append([f"{work}, {data}", duration(first), duration(second), *verdict])
    print_table(
        "What many actions and a gap cost, against 2 actions and no gap",
        ["work", "time", "against", "ratio", "target", ""],
        rows,
    )
