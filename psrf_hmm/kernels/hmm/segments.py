"""What the kernels of a trellis take: ``scaled``, ``logarithms`` and ``viterbi``.

They work on a block of steps, which holds *segments*: whole sequences, or pieces of long ones. A segment is a
row of four integers: its first step, the step after its last, and the two rows of a table of messages that it
lies between. Every kernel finds each segment's log-likelihood. The *task* says what else it does:

- ``SCORE``: nothing.
- ``FILTER``: it writes each step's ``posteriors`` given the steps up to it, and in ``step_logs`` its
  log-likelihood given the steps before it.
- ``SMOOTH``: it finds each step's posteriors given all, times the segment's weight. Those of step t are row t
  of ``posteriors`` or, if ``by_code``, are added to row ``codes[t] + 1``. The expected transitions are added
  to ``transition_counts``, unless that is empty.
"""

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel

BEGIN, END, ENTRY, EXIT = range(4)
SCORE, FILTER, SMOOTH = range(3)
LEAST_POSTERIOR = 1e-200  # Less may come from the floor of ``scaled`` alone, and is given as 0.

# codes, likelihoods, peaks, choices
# Step t has the likelihoods in row codes[t] + 1, so that a gap, whose code is -1, finds row 0. Unless peaks
# is empty, peaks[t] is the logarithm of what that row was divided by. The transition into step t uses
# matrix choices[t] of a stack, or the only one if choices is empty.
Steps = tuple[Codes, Floats, Floats, Codes]

# cut_rows, moving_rows, messages, found, counts
# The rows of messages come in pairs. Below cut_rows, a pair is the forward and backward messages about the
# state before a cut, whose dot product is 1. A kernel writes what it finds for them to the same rows of
# found. Any other pair is a start and the weights of ending. The posteriors of the first and the last state
# are added to the same rows of counts. A segment whose entry is below moving_rows begins with a transition.
Boundaries = tuple[int, int, Floats, Floats, Floats]

# by_code, posteriors, step_logs, transition_counts
Outputs = tuple[bool, Floats, Floats, Floats]


@borrowing_kernel
def fill_segments(begins: Indices, lengths: Indices, entry: int, segments: Indices) -> bool:
    """Write the segments of a block, which share a pair of messages. Say whether they come longest first."""
    is_sorted = True
    for own in range(len(segments)):
        begin = begins[own] - begins[0]
        segments[own, BEGIN], segments[own, END] = begin, begin + lengths[own]
        segments[own, ENTRY], segments[own, EXIT] = entry, entry + 1
        is_sorted &= own == 0 or lengths[own] <= lengths[own - 1]
    return is_sorted
