import pytest

import psrf_hmm as ph

WEIGHTED = "t1,t2,t3,weight\nA,A,B,1.5\nB,B,A,0.25\nA,B,B,2.75"
OUTCOME = "s1,s2,s3,outcome\nmail,ad,,no\nad,web,ad,yes\nweb,,,no"
RAGGED = "u1,home,cart,pay\nu2,home,help\nu3,cart,home,cart,home,pay"


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    ("text", "columns", "lengths"), [(WEIGHTED, "t1:t3", [3, 3, 3]), (OUTCOME, "s1:s3", [2, 3, 1])]
)
def test_other_columns_are_refused_with_a_choice_that_is_right(
    read, text, columns, lengths, separator, copies
):
    header, *rows = text.replace(",", separator).split("\n")
    text = "\n".join([header, *rows * copies])
    with pytest.raises(ph.InputError, match=f"columns='{columns}'"):
        read(text)
    assert list(map(len, read(text, columns=columns))) == lengths * copies


@pytest.mark.parametrize(
    "text",
    [
        "first,second,third,outcome\n" + "a,b,a,no\nb,a,a,yes\n" * 6,
        "x1,x2,t1,t2\n" + "no,yes,a,b\nyes,yes,b,a\n" * 6,
        "age,baseline,w1,w2\n" + "30,a,a,b\n31,b,b,a\n" * 6,
        "V1,V2,V3\n" + "a,b,no\nb,a,yes\n" * 6,
        "A,A,B,1.5\nB,B,A,0.25\nA,B,B,2.75",
    ],
)
def test_no_columns_are_proposed_unless_the_header_vouches_for_them(read, text):
    with pytest.raises(ph.InputError, match="steps with columns=, "):
        read(text)


def test_a_column_that_may_be_a_step_is_read_with_a_warning(read):
    with pytest.warns(ph.PsrfWarning, match="'churned'.*columns='y1:y2'"):
        assert read("y1,y2,churned\n" + "0,1,1\n1,0,0\n" * 6)[0] == [0, 1, 1]
    with pytest.warns(ph.PsrfWarning, match="may not be steps: 3"):
        read(OUTCOME.partition("\n")[2])


@pytest.mark.parametrize("separator", ",\t ")
def test_ids_before_ragged_rows_are_not_symbols(read, separator):
    text = RAGGED.replace(",", separator)
    with pytest.raises(ph.InputError, match="id_column="):
        read(text)
    assert read(text, "wide", id_column=0) == [line.split(",")[1:] for line in RAGGED.split("\n")]


def test_marks_are_not_read_as_a_sequence_a_row(read):
    text = "cellA\tchr1\nm1\tm2\tm3\n0\t0\t1\n0\t1\t1\n1\t0\t0\n0\t0\t0"
    with pytest.raises(ph.InputError, match=r"3 channels.*symbol_column='m1'"):
        read(text)
    assert read(text, symbol_column="m1") == [[0, 0, 1, 0]]


def test_real_tables_get_the_right_advice(real_data):
    for name, advice in [
        ("mvad.csv", "columns='Jul.93:Jun.99'"),
        ("speed.csv", "steps with columns=, "),
        ("GM12878_chr11_binary.txt.gz", "10 channels"),
    ]:
        with pytest.raises(ph.InputError, match=advice):
            ph.read_sequences(real_data / name, header=True if name == "speed.csv" else None)
