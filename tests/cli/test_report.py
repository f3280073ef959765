import base64
import errno
import os
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

NGRAM = ["--learner", "n-gram"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def data(run):
    Path("<b>$x.txt").write_text("</script> <i> </script> <i>\n" * 20)
    return "<b>$x.txt"


def test_the_report_stands_alone_and_keeps_text_as_text(run, data):
    f = "RunningMean({'</script>': 1, '<i>': 0})"
    printed = run.json(
        "compare", data, "--learner=n-gram,f-only,PSR", "--rank=99", "--f", f, "--report=out.html"
    )
    page = Page("out.html")
    assert not page.tags & {"b", "i", "script", "link"}
    assert page.texts.count(f"Learners compared on {data}") == 2
    assert any("'</script>'" in text for text in page.texts)
    assert any(text.startswith("PSR failed.") for text in page.texts)
    assert f"{printed['models'][0]['log_loss']:.4f}" in page.texts
    chosen = next(row["chosen"] for row in printed["models"] if row["model"] == "n-gram")
    assert chosen.startswith("order ")
    assert "".join(page.texts).count(chosen) == 1
    pictures = [address.removeprefix("data:image/svg+xml;base64,") for address in page.addresses]
    roots = [ElementTree.fromstring(base64.b64decode(picture, validate=True)).tag for picture in pictures]
    assert roots == ["{http://www.w3.org/2000/svg}svg"] * 2


def test_repairs_are_explained_where_there_are_any(run):
    Path("data").write_text("a b c a b\nb c c\nc a b c a a\na b\nb c a b\n" * 4 + "d a\nb d d\nc a d\n")
    assert "Repaired is" in run("compare", "data", "--learner=PSR", "--rank=4")
    assert "Repaired is" not in run("compare", "data", *NGRAM)


@pytest.mark.parametrize("path", ["absent/out.html", ".", "<b>$x.txt", "model"])
def test_a_bad_path_is_refused_before_any_fit(run, data, saved, path):
    saved(["</script>", "<i>", "c"])
    Path("marking_f.py").write_text("open('began', 'w').close()\nf = len\n")
    message = run.error("compare", data, "--truth=model", "--f=marking_f:f", "--report", path)
    assert message.startswith(f"error: --report {path} ")
    assert not Path("began").exists()


def test_a_full_disk_costs_neither_the_results_nor_the_earlier_report(run, data, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.html").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    assert "n-gram" in run("compare", data, *NGRAM, "--report=out.html", status=1)
    assert run.err == "error: out.html: No space left on device.\n"
    assert Path("out.html").read_text() == "earlier"
    assert set(os.listdir()) == {data, "out.html"}
