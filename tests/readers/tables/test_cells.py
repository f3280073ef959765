import pytest

import psrf_hmm as ph


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("t1,w,t2\na,1.5,b\n,,\nb,2,\n", "auto"),
        ("id;t1;t2;w\nx;a;b;1,5\ny;b;;2\n", "wide"),
        ("id,event,w\nx,a,1.5\ny,b,2\nx,b,1.5\n", "auto"),
        ("id,event,w\nx,a,\ny,b,2\nx,b,1.5\n", "long"),
        ("id,begin,end,state,w\nx,2,2,b,1.5\ny,1,1,b,2\nx,1,1,a,1.5\n", "spells"),
        ("path,w\na b,1.5\nb,2\n", "tokens"),
    ],
)
def test_every_kind_of_table_gives_its_weights(tmp_path, text, format):
    (tmp_path / "data").write_text(text)
    cells = {"symbol_column": "path"} if format == "tokens" else {}
    found = ph.read_sequences(tmp_path / "data", format, weight_column="w", missing="?", **cells)
    assert (list(found), found.weights.tolist()) == ([["a", "b"], ["b"]], [1.5, 2])


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("1", "2", "row 3, '2'.* one number"),
        ("", "", "row 2.* no weight"),
        ("-1", "-1", "negative"),
        ("1", "many", "row 3, 'many'"),
        ("inf", "inf", "infinite"),
        ("1.250", "1.250", "thousands"),
    ],
)
def test_a_weight_is_one_number_from_zero_up(read, first, second, cause):
    with pytest.raises(ph.InputError, match=cause):
        read(f"id;event;w\nx;a;{first}\nx;b;{second}\n", weight_column="w")
