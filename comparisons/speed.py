"""Time the library beside its peers in one run, check that the answers agree, and print each ratio.

Every library has one thread, which is our default, and the gain from two stands beside our figures. Our times
are those of public calls on hmmlearn's form of input, so they include reading it. Every time is the best of
several calls. The peer is the faster of hmmlearn with scaling and pomegranate in batches. The script fails if
answers disagree, and not if a target is missed. grid.py times the everyday calls on other models and data.
"""

import logging
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from common import base_parser, print_machine
from speed_sections import actions, arithmetic, hidden, refined, spectral, startup
from speed_sections.bench import Bench

SECTIONS = {
    "em": hidden.em,
    "scoring": hidden.scoring,
    "threads": hidden.threads,
    "actions": actions.against_symbols_alone,
    "edges": arithmetic.many_states,
    "spectral": spectral.fitting,
    "sampling": hidden.sampling,
    "streaming": hidden.streaming,
    "refined": refined.against_parts,
    "peak": arithmetic.shares_of_peak,
    "startup": startup.first_processes,
}


def main() -> None:
    parser = base_parser(__doc__, seed="of the models and the data")
    parser.add_argument(
        "--sections",
        nargs="+",
        choices=SECTIONS,
        default=list(SECTIONS),
        metavar="NAME",
        help=f"from: {' '.join(SECTIONS)} (default: all)",
    )
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--no-pomegranate", action="store_true", help="leave it out even if it is installed")
    parser.add_argument("--dynamax", type=Path, metavar="PYTHON", help="the Python of its environment")
    parser.add_argument(
        "--splearn",
        type=Path,
        metavar="PYTHON",
        help="the same for scikit-splearn 1.2.1, which needs numpy 1.26.4, scipy 1.13.1, scikit-learn 1.5.2",
    )
    options = parser.parse_args()
    for python in filter(None, (options.dynamax, options.splearn)):
        if not python.is_file():
            parser.error(f"{python} is not a file. Give the path of an environment's bin/python.")
    print_machine(options, 1)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # It logs warnings when data is small.
    bench = Bench(options, time.process_time if options.cpu_time else time.perf_counter)
    with threadpool_limits(1):
        for name in options.sections:
            SECTIONS[name](bench)
    if not options.quick:
        print(f"Targets missed: {'; '.join(bench.missed)}." if bench.missed else "No target was missed.")


if __name__ == "__main__":
    main()
