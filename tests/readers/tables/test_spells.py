import pytest

import psrf_hmm as ph


def test_a_spell_lasts_from_its_begin_to_its_end(read):
    text = "id,begin,end,status\n1,1,3,school\n1,4,5,work\n2,1,1,school\n2,2,5,work"
    assert read(text, "spells") == [["school"] * 3 + ["work"] * 2, ["school"] + ["work"] * 4]
    with pytest.raises(ph.InputError, match="format='spells'"):
        read(text)


def test_spells_are_sorted_and_the_time_between_them_is_gaps(read):
    text = "who;what;a;b\nx;work;2005;2005\ny;work;7;8\nx;school;2001;2002"
    found = read(text, "spells", id_column="who", symbol_column="what", columns="a,b")
    assert found == [["school", "school", None, None, "work"], ["work", "work"]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,1,3,a\n1,3,5,b", "row 3 overlaps"),
        ("1,3,1,a", "row 2 ends before"),
        ("1,1,,a", "Row 2 has nothing"),
        ("1,1,2.5,a", "whole numbers"),
        ("1,2020-01-01,2020-02-01,a", "whole numbers"),
        ("1,1,99999999999999,a", "GB"),
    ],
)
def test_spells_that_give_no_sequence_are_refused(read, rows, cause):
    with pytest.raises(ph.InputError, match=cause):
        read("id,begin,end,status\n" + rows, "spells")
