"""Measurements as people export them, and models that remember how their file was read."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph

FIT = ("fit", "data.csv", "-o", "model", "--emissions=gaussian", "--restarts=1")
LEVELS = [1, 1.1, 0.9, 1.2, 0.8, 1, 9, 9.1, 8.9, 9.2, 8.8, 9]


def write(text, name="data.csv"):
    Path(name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "flags", "means"),
    [
        ("co;temp\n1,5;10,5\n-99,0;11,5\n2,5;12,5\n-99;13,5", ["--missing=-99"], [2, 12]),
        ("x\n1.5\n-9.99e1\n2.5\n-99.900", ["--missing=-99,9"], [2]),
        ("price\n$10.50\n$11.50\n$12.50", [], [11.5]),
        ("x\n−1.25\n0.25", [], [-0.5]),
        ('a,b\n"1,250","1,012.25"\n"1,350","1,013.25"', [], [1300, 1012.75]),
        ("a;b\n1.250;1\n1.350;2", ["--decimal=,"], [1300, 1.5]),
        ("a\tb\n1.250\t0,5\n1.350\t1,5", [], [1300, 1]),
        ("Price,Close\nTicker,ACME\nDate,\n2024-01-02,10.5\n2024-01-03,11.5", [], [11]),
        (
            "Price,Close,Close\nTicker,A,B\nDate,,\n2024-01-02,10,1\n2024-01-03,12,2",
            ["--columns=Close B"],
            [1.5],
        ),
        ('"temp","light"\n"1",20.5,400\n"2",21.5,420\n"3",22.5,0', [], [21.5, 273.333]),
        ('"temp" "light"\n"a" 20.5 400\n"b" 21.5 420', [], [21, 410]),
        ("id,wind\n1,010\n2,030\n3,020", [], [20]),
    ],
)
def test_numbers_are_read_as_they_were_meant(run, text, flags, means):
    write(text)
    run(*FIT, "--states=1", *flags)
    assert ph.load("model").means[0] == pytest.approx(means, rel=1e-4)
    assert run.json("score", "model", "data.csv") == run.json("score", "model", "data.csv", *flags)


@pytest.mark.parametrize("cells", ["1.5K 2.5K 1.2M 800K", "0.5% 0.7%", "$1 €2", "1 2 <0.01", "low high"])
def test_what_was_asked_for_as_numbers_never_turns_into_categories(run, cells):
    write("\n".join(["x", *cells.split()]))
    assert "in the column 'x' is not a number" in run.error(*FIT)
    assert "--emissions x=categorical" in run.err
    assert run.json(*FIT, "--states=1", "--emissions=x=categorical")["emissions"] == ["categorical"]


@pytest.mark.parametrize(
    ("header", "times", "flags"),
    [
        ("Date", [f"2024-01-{day:02}" for day in range(1, 13)], ["--columns=level"]),
        ("", [f"Jan {day} 2024" for day in range(1, 13)], []),
        ("Year,Month", [f"{2023 + at // 12},{at % 12 + 1}" for at in range(6, 18)], []),
        ("Date,Time", [f"13/01/2024,{hour}:00" for hour in range(5, 17)], []),
        ("Date,Time", [f"13/01/2024,{hour}.00.00" for hour in range(5, 17)], []),
        ("ts", [1704103200 + at**2 for at in range(12)], ["--columns=level"]),
        ("time", range(12), ["--columns=level"]),
        ("n", range(12), ["--order-column=n"]),
    ],
)
def test_the_newest_row_may_come_first(run, header, times, flags):
    write("\n".join([f"{header},level", *[f"{t},{x}" for t, x in zip(times, LEVELS, strict=True)][::-1]]))
    run(*FIT, "--states=2", *flags)
    ph.load("model").save("again")
    run("convert", "again", "-o", "copy")
    expected = ph.load("model").forecast(np.array(LEVELS)[:, None]).item()
    assert run.json("predict", "copy", "data.csv")[0]["level"] == pytest.approx(expected) and expected > 8
    assert run.json("predict", "copy", "data.csv", "--order-column=")[0]["level"] < 3


def test_a_model_remembers_the_order_of_day_and_month(run):
    write("\n".join(["Date,level", *(f"{day + 10}/01/2024,{x}" for day, x in enumerate(LEVELS))]))
    run(*FIT, "--states=2")
    write("Date,level\n01/03/2024,9\n02/02/2024,1")
    assert run.json("predict", "model", "data.csv")[0]["level"] > 8
    assert run.json("predict", "model", "data.csv", "--date-format=%m/%d/%Y")[0]["level"] < 3


@pytest.mark.parametrize("learner", ["PSR", "n-gram", "f-only", "python"])
def test_a_model_of_a_log_needs_no_flag_twice_and_still_reads_other_files(run, learner):
    write("who,what,at,team,w\n" + "".join(f"{i},b,2,x,1\n{i},a,1,y,1\n{i},?,3,x,1\n" for i in range(20)))
    options = {"id_column": "who", "symbol_column": "what", "order_column": "at", "missing": "?"}
    options |= {"input_columns": "team", "weight_column": "w"} if learner == "f-only" else {}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    if learner == "python":
        ph.NGram().fit(ph.read_sequences("data.csv", **options)[:15]).save("model")
    else:
        run("fit", "data.csv", "-o", "model", f"--learner={learner}", *flags)
    expected = ph.load("model").log_prob(ph.read_sequences("data.csv", **options))[0]
    write("team;at;what;who\nx;3;?;k\nx;2;b;k\ny;1;a;k", "new.csv")
    write("case,activity,team,step\n1,a,y,1\n1,b,x,2\n1,?,x,3", "usual.csv")
    write("a b ?", "lines")
    for name in ["new.csv", "usual.csv", "lines"][: 2 if learner == "f-only" else 3]:
        assert run.json("score", "model", name)["log_prob"] == pytest.approx(expected)


def test_bed_has_real_coordinates_or_is_refused(run):
    write("\n".join(["chrom,pos,x", *(f"chr2,{10000 + 200 * at},{x}" for at, x in enumerate(LEVELS))]))
    run(*FIT, "--states=2", "--columns=x")
    assert "--order-column" in run.error("decode", "model", "data.csv", "--bed")
    runs = run("decode", "model", "data.csv", "--bed", "--order-column=pos").splitlines()
    assert [line.split()[:3] for line in runs] == [["chr2", "10000", "11200"], ["chr2", "11200", "12400"]]
    write("GM12878\tchr11\na\tb\n" + "0\t0\n" * 9 + "1\t1\n" * 11, "marks")
    run("fit", "marks", "-o", "model", "--states=2")
    for flags, size in (([], 200), (["--bin-size=50"], 50)):
        last = run("decode", "model", "marks", "--bed", *flags).splitlines()[-1]
        assert last.split()[:3] == ["chr11", str(9 * size), str(20 * size)]


def test_sequences_are_numbered_as_in_python(run, saved):
    write("a b\nc", "lines")
    numbers = saved("abc").segments([["a", "b"], ["c"]])["id"].tolist()
    assert [row["id"] for row in run.json("decode", "model", "lines")] == numbers


@pytest.mark.filterwarnings("default")
def test_chances_stand_beside_the_ids_and_an_unknown_activity_stops_no_other(run, saved):
    hmm = saved("abc", terminates=True)
    write("case,activity\nT1,a\nT2,new\nT3,c\nT3,b")
    rows = run.json("predict", "model", "data.csv", "--chance-of=b", "--chance-of=c", "--within=1")
    assert "T2" in run.err and [row["id"] for row in rows] == ["T1", "T2", "T3"]
    first, last = (pytest.approx(hmm.predict_next(each)[1:3].sum()) for each in ("a", "cb"))
    assert [row["chance"] for row in rows] == [first, None, last]
    [row] = run.json("predict", "model", "--prefix=a", "--chance-of=c")
    assert row["chance"] == pytest.approx(hmm.chance_of("c", "a", within=None))


@pytest.mark.parametrize(("kind", "engine"), [("excel", "openpyxl"), ("parquet", "pyarrow")])
def test_prices_in_a_spreadsheet_or_parquet(run, kind, engine):
    pytest.importorskip(engine)
    columns = pd.MultiIndex.from_product([["Close", "Open"], ["ACME"]], names=["Price", "Ticker"])
    prices = pd.DataFrame(np.c_[LEVELS, LEVELS], pd.date_range("2024", periods=12, name="Date"), columns)
    getattr(prices[::-1], f"to_{kind}")("data.xlsx")
    run("fit", "data.xlsx", *FIT[2:], "--states=2", "--columns=Close")
    assert run.json("predict", "model", "data.xlsx")[0]["Close"] > 8


@pytest.mark.filterwarnings("default")
def test_a_remembered_column_that_a_file_lacks_is_pointed_out(run):
    write("\n".join(["who,n,level", *(f"a,{at},{x}" for at, x in enumerate(LEVELS))]))
    run(*FIT, "--states=2", "--order-column=n", "--id-column=who")
    write("name,m,level\na,2,9\na,1,1")
    run("predict", "model", "data.csv")
    assert "--order-column" in run.err and "--id-column" in run.err
    assert run.json("predict", "model", "data.csv", "--order-column=m", "--id-column=")[0]["level"] > 8
    assert not run.err


def test_a_remembered_decimal_comma_yields_to_a_file_that_shows_a_point(run):
    write("x;y\n1.125;1\n1.250;2")
    run(*FIT, "--states=1", "--decimal=,")
    expected = pytest.approx(ph.load("model").score(np.array([[1.125, 0.5]])))
    write("x,y\n1.125,0.5")
    assert run.json("score", "model", "data.csv")["log_prob"] == expected
