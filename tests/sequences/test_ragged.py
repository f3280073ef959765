import pickle

import numpy as np
import pytest

import psrf_hmm as ph

ROWS = [["a", None, "b"], [], ["b", "b"]]
SEQUENCES = ph.as_sequences(ROWS, alphabet="bac").with_terminates(True)


@pytest.mark.parametrize("key", [slice(None, None, -1), [2, 2, 0], [], np.array([True, False, True])])
def test_indexing_keeps_the_alphabet_and_the_ends(key):
    part = SEQUENCES[key]
    assert list(part) == [ROWS[i] for i in np.arange(3)[key]]
    assert (part.alphabet, part.terminates) == (["b", "a", "c"], True)


def test_recoding_and_pickling_keep_the_labels():
    assert list(SEQUENCES.recode("ab")) == ROWS
    assert SEQUENCES.recode(["a", ph.OTHER])[-1] == [ph.OTHER] * 2
    assert pickle.loads(pickle.dumps(SEQUENCES)) == SEQUENCES
    assert SEQUENCES.events().tolist() == [1, -1, 0, 3, 3, 0, 0, 3]


@pytest.mark.parametrize(
    ("codes", "offsets"), [([2], [0, 1]), ([-2], [0, 1]), ([0], [0, 2]), ([0], [0, 2, 1]), ([0.5], [0, 1])]
)
def test_arrays_that_would_lead_a_kernel_astray_are_refused(codes, offsets):
    with pytest.raises(ph.InputError):
        ph.Sequences(codes, offsets, "ab")
