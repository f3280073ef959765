"""Time and memory on data past the size of memory, in chunks, on threads and on a Dask cluster.

The data is drawn from an HMM of 10 states and 20 symbols. The files take 0.3 GB in the temporary folder.
A program's memory is its peak resident size. The script fails if models disagree, and not if a target is
missed. Learners have the default n_jobs, one thread, unless a heading says otherwise.
One file has all its sequences joined into a single line, so its model does not learn how they start.
"""

import argparse
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import psrf_hmm as ph
from common import DEFAULT_DATA, N_JOBS, base_parser, find_data, print_machine, print_table
from psrf_hmm.evaluation.comparison.running import Stopwatch

LENGTH = 200
BLOCK = 10**6
FIXED = {"history_length": 2, "test_length": 1}
PROGRAM = "import sys; from psrf_hmm.cli.main import main; sys.exit(main())"
EM_PROGRAM = """
import sys, numpy as np, psrf_hmm as ph
codes, k = np.load(sys.argv[1]), int(sys.argv[2])
start = ph.datasets.random_hmm(k, 20, n_successors=k, n_emissions=20)  # Dense, so that any data is possible.
ph.BaumWelch(init=start, max_iter=2, tol=0).fit(ph.Sequences(codes, [0, len(codes)], range(20)))
"""
SPICE_SOURCE = "the training files of the SPiCe 2016 challenge"


def make_truth(seed: int) -> ph.HMM:
    rng = np.random.default_rng(seed)
    return ph.HMM(rng.dirichlet([1] * 10), rng.dirichlet([0.2] * 10, 10), rng.dirichlet([0.2] * 20, 10))


def draw(options: argparse.Namespace, n_symbols: int, part: int = 0) -> ph.Sequences:
    return make_truth(options.seed).sample(n_symbols // LENGTH, LENGTH, random_state=options.seed + part)


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    with Stopwatch() as watch:
        work(*arguments)
    return watch.seconds


def check_agreement(ours: ph.SequenceModel, theirs: ph.SequenceModel, data: ph.Sequences) -> None:
    if not np.allclose(ours.log_prob(data[:100]), theirs.log_prob(data[:100]), rtol=1e-6):
        raise SystemExit("The models disagree.")


def run_fit(file: Path, model: Path, *flags: str) -> tuple[float, float, float]:
    return run_program(PROGRAM, "fit", file, "-o", model, *flags)


def run_program(source: str, *arguments: str | Path) -> tuple[float, float, float]:
    """Return the seconds, the CPU seconds and the gigabytes of a Python program."""
    command = [sys.executable, "-c", source, *arguments]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"A program failed, given {' '.join(map(str, arguments))}.")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9


def write_file(options: argparse.Namespace, path: Path, n_symbols: int, line_end: str) -> None:
    with path.open("wb") as file:
        for part, start in enumerate(range(0, n_symbols, BLOCK)):
            codes = draw(options, min(BLOCK, n_symbols - start), part).codes.reshape(-1, LENGTH)
            text = np.full((len(codes), 2 * LENGTH), ord(" "), np.uint8)
            text[:, ::2], text[:, -1] = codes + ord("a"), ord(line_end)
            file.write(text.tobytes())


def files(options: argparse.Namespace, folder: Path) -> None:
    test, rows = draw(options, 100_000, part=10**6), []
    letters = ph.Sequences(test.codes, test.offsets, map(chr, range(ord("a"), ord("a") + 20)))
    layouts = {"one line": " "} if options.quick else {"lines of 200": "\n", "one line": " "}
    for layout, line_end in layouts.items():
        before = None
        for n_symbols in (10**4,) if options.quick else (10**6, 10**7, 10**8):
            write_file(options, folder / "data.txt", n_symbols, line_end)
            seconds, cpu, gigabytes = run_fit(folder / "data.txt", folder / "model")
            excess = ph.load(folder / "model").log_loss(letters) - make_truth(options.seed).log_loss(test)
            ratio, before = "" if before is None else f"{seconds / before:.1f}", seconds
            figures = f"{seconds:.1f}", f"{cpu:.1f}", ratio, f"{gigabytes:.2f}", f"{excess:.4f}"
            rows.append([layout, f"{n_symbols:,}", *figures])
    headings = ["file", "symbols", "s", "CPU s", "times the row before", "GB", "excess loss"]
    print_table("psrf-hmm fit, start-up included (targets: 1 GB, and 12 times)", headings, rows)


def large_alphabet(options: argparse.Namespace, folder: Path) -> None:
    if not options.quick and (path := find_data(options.data / "spice", "11.spice.train", SPICE_SOURCE)):
        figures = [f"{figure:.2f}" for figure in run_fit(path, folder / "model", "--terminates")]
        title = "PSR() on SPiCe problem 11, with 6,722 symbols (targets: 60 s and 2 GB)"
        print_table(title, ["s", "CPU s", "GB"], [figures])


def long_sequence(options: argparse.Namespace, folder: Path) -> None:
    path, rows = folder / "codes.npy", []
    for n_symbols in (10**4,) if options.quick else (10**6, 10**7):
        truth = make_truth(options.seed)
        np.save(path, truth.sample(1, n_symbols, random_state=options.seed).codes)
        for n_states in (10,) if options.quick else (10, 50):
            seconds, _, gigabytes = run_program(EM_PROGRAM, path, str(n_states))
            rows.append([f"{n_symbols:,}", str(n_states), f"{seconds:.1f}", f"{gigabytes:.2f}"])
    title = "Two EM iterations on one sequence, start-up included (target: no more memory for more states)"
    print_table(title, ["symbols", "states", "s", "GB"], rows)


def many_labels(options: argparse.Namespace, _: Path) -> None:
    """Each of 10 hidden states has its own tenth of the labels. Without structure, the states are random."""
    n_symbols, rows = 4_000 if options.quick else 100_000, []
    ph.PSR().fit(draw(options, 2_000))  # Loading the kernels is not timed.
    cases = product((2_000, 50_000), {"Zipf": 1.0, "uniform": 0.0}.items(), ("yes", "no"))
    for n_labels, (law, power), structure in islice(cases, 1 if options.quick else None):
        moves = make_truth(options.seed).transitions if structure == "yes" else np.full((10, 10), 0.1)
        emissions = np.kron(np.eye(10), np.arange(1, n_labels // 10 + 1) ** -power)
        truth = ph.HMM(np.full(10, 0.1), moves, emissions / emissions.sum(axis=1, keepdims=True))
        train, test = (
            truth.sample(n_symbols // LENGTH, LENGTH, random_state=options.seed + i) for i in (0, 1)
        )
        learner = ph.PSR(random_state=options.seed)
        seconds, scoring = seconds_of(learner.fit, train), seconds_of(learner.log_prob, test)
        losses = (f"{model.log_loss(test):.3f}" for model in (learner, ph.NGram(1).fit(train), truth))
        rows.append(
            [f"{n_labels:,}", law, structure, f"{seconds:.1f}", f"{scoring / n_symbols * 1e6:.1f}", *losses]
        )
    headings = ["labels", "law", "structure", "fit, s", "scoring, µs a symbol", "loss", "unigram", "truth"]
    print_table(
        f"PSR() on {n_symbols:,} symbols (targets: 3 s, 10 s with more labels, and 10 µs)", headings, rows
    )


def chunks(options: argparse.Namespace, _: Path) -> None:
    data, rows = draw(options, 20_000 if options.quick else 10**7), []

    def feed(learner: ph.PSR, parts: list[ph.Sequences]) -> None:
        for part in parts:
            learner.partial_fit(part)
        learner.predict_next()

    f = ph.state.LastSymbols(1) + ph.state.Position()
    for name, make in {"PSR": ph.PSR, "PSR-f": lambda **given: ph.PSRF(f, **given)}.items():
        whole = make(**FIXED).fit(data)
        row = [seconds_of(make(**FIXED, n_jobs=n_jobs).fit, data) for n_jobs in (None, N_JOBS)]
        for n_chunks in (10, 100 if options.quick else 1000):
            learner, size = make(**FIXED), len(data) // n_chunks
            row.append(seconds_of(feed, learner, [data[at : at + size] for at in range(0, len(data), size)]))
            check_agreement(learner, whole, data)
        rows.append([name, *(f"{seconds:.2f}" for seconds in row)])
    headings = ["learner", "fit, 1 thread", f"{N_JOBS} threads", "10 chunks", f"{n_chunks:,} chunks"]
    print_table(f"Seconds on {len(data.codes):,} symbols in memory, with windows of 2 and 1", headings, rows)


def stopping(options: argparse.Namespace, _: Path) -> None:
    data, rows = draw(options, BLOCK if options.quick else 30 * BLOCK), []
    many = [[0]] * 60_000
    requests: dict[str, Callable[[], object]] = {
        "rank=100_000": lambda: ph.PSR(100_000).fit(data),
        "windows of 1,000 and 200": lambda: ph.PSR(history_length=1000, test_length=200).fit(data),
        "an oracle block of 60,000²": lambda: ph.HankelOracle(make_truth(0)).block(many, many),
    }
    for name, request in requests.items():
        with Stopwatch() as watch:
            try:
                request()
                outcome = "it fits in this machine's memory"
            except ph.TooLargeError:
                outcome = "refused"
        rows.append([name, outcome, f"{watch.seconds:.3f}"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    large, line = ph.datasets.random_hmm(20 if options.quick else 1000, 20), data.codes[:100_000]
    calls: dict[str, Callable[[Any], object]] = {
        "a fit": lambda _: ph.PSR(history_length=2, test_length=2).fit(data),
        f"log_prob, {large.n_states} states": large.log_prob,
        f"decode, {large.n_states} states": large.decode,
        f"surprise, {large.n_states} states": large.surprise,
    }
    for method in (large.log_prob, large.decode, large.surprise):
        method(line[:10])  # Compiling is not part of the measure.
    for (name, call), delay in product(calls.items(), (0.05,) if options.quick else (0.3, 1.0, 2.0)):
        timer = threading.Timer(delay, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
        began = time.perf_counter()
        try:
            timer.start()
            while True:
                call(line)
        except KeyboardInterrupt:
            late = time.perf_counter() - began - delay
            rows.append([f"Ctrl-C after {delay} s of {name}", "stopped", f"{late:.3f}"])
    print_table(f"On {len(data.codes):,} symbols (target: 1 s)", ["request", "outcome", "s"], rows)


def cluster(options: argparse.Namespace, folder: Path) -> None:
    if options.quick or find_spec("distributed") is None:
        print("Skipped: the cluster needs the dask extra, and is left out of a quick run.\n")
        return
    from dask import bag
    from distributed import Client, LocalCluster

    n_parts, size = 8, 4 * BLOCK

    def partition(part: int) -> list[np.ndarray]:
        return list(draw(options, size, part).codes.reshape(-1, LENGTH))

    where = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(folder)}
    where["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    learners = {
        "PSR, with windows of 2 and 1": ph.PSR(**FIXED),
        "NGram()": ph.NGram(),
        "BaumWelch(10), search and 10 iterations": ph.BaumWelch(10, max_iter=10, tol=0),
        "BaumWelch from an HMM, 10 iterations": ph.BaumWelch(
            init=make_truth(options.seed + 1), max_iter=10, tol=0
        ),
    }
    spread, rows = {}, []
    with LocalCluster(n_workers=N_JOBS, threads_per_worker=1, **where) as workers, Client(workers):
        sequences = bag.from_sequence(range(n_parts), npartitions=n_parts).map(partition).flatten().persist()
        few = bag.from_sequence(list(draw(options, 20_000)), npartitions=n_parts)
        for name, learner in learners.items():
            learner.fit(few)  # Loading the kernels is not timed.
            spread[name] = seconds_of(learner.fit, sequences)
    data = ph.as_sequences([row for part in range(n_parts) for row in partition(part)])
    for name, learner in learners.items():
        local = clone(learner)
        seconds, megabytes = seconds_of(local.fit, data), len(pickle.dumps(learner)) / 1e6
        check_agreement(learner, local, data)
        rows.append([name, f"{seconds:.2f}", f"{spread[name]:.2f}", f"{megabytes:.1f}"])
    headings = ["learner", "in memory on 1 thread, s", f"{N_JOBS} workers, s", "the fitted learner, MB"]
    print_table(f"A bag of {n_parts * size:,} symbols in {n_parts} partitions", headings, rows)


# Subprocesses run first, because a child's peak memory starts at that of its parent.
SECTIONS = {
    "files": files,
    "alphabet": large_alphabet,
    "long": long_sequence,
    "labels": many_labels,
    "chunks": chunks,
    "stopping": stopping,
    "dask": cluster,
}


def main() -> None:
    parser = base_parser(__doc__, seed="of the models and the data")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS, help="(default: all)")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder of data files")
    options = parser.parse_args()
    print_machine(options, 1)
    with tempfile.TemporaryDirectory() as folder:
        for name, section in SECTIONS.items():
            if name in options.sections:
                section(options, Path(folder))


if __name__ == "__main__":
    main()
