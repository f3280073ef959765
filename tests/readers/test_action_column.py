import pandas as pd
import pytest

import psrf_hmm as ph

LOG = "case,time,action,event\nb,2,1,y\na,5,0,x\nb,1,2,x\n"


def test_actions_are_sorted_with_their_rows_and_typed_as_labels_are(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG)
    for source in (path, pd.read_csv(path)):
        data = ph.read_sequences(source, action_column="action")
        assert (list(data), data.actions, data.ids) == ([["x", "y"], ["x"]], [[2, 1], [0]], ("b", "a"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LOG.replace(",0,", ",,"), {}, "Row 3 has nothing in the column 'action'"),
        (LOG.replace(",0,", ",?,"), {"missing": "?"}, "Action 0 of sequence 'a' is missing"),
        (LOG.replace(",0,", ",0.5,"), {}, "An action is a fraction"),
        (LOG, {"symbol_column": "action"}, "named twice"),
        (LOG, {"format": "wide"}, "has no meaning"),
    ],
)
def test_a_column_that_cannot_be_the_actions_is_refused(tmp_path, text, options, message):
    path = tmp_path / "log.csv"
    path.write_text(text)
    with pytest.raises(ph.InputError, match=message):
        ph.read_sequences(path, action_column="action", **options)
