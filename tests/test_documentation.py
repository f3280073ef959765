"""Every Python example in the README and the docs runs. Those of one page share a namespace."""

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import psrf_hmm as ph

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
WORKED = ["event-log", "genome", "regimes"]  # These read a data file.


def examples(page):
    """Yield each example, padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        yield "\n" * text.count("\n", 0, match.start(1)) + match[1]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(examples(page)) and page.stem not in WORKED],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {"__name__": "__main__"}
    skipped = 0
    for example in examples(page):
        if "pomegranate" in example.lower() and find_spec("pomegranate") is None:
            skipped += 1
        else:
            exec(compile(example, str(page), "exec"), namespace)
    pyplot.close("all")
    if skipped:
        pytest.skip(f"all ran but {skipped}, for want of pomegranate")


@pytest.mark.parametrize("name", WORKED)
def test_a_worked_example_makes_every_result_and_picture_that_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "comparisons")
    script = import_module("examples")
    is_real = all((script.DEFAULT_DATA / file.name).exists() for file in script.EXAMPLES[name])
    is_real = is_real and name != "event-log"  # The real log takes too long.
    renewed = script.run(name, tmp_path, script.DEFAULT_DATA if is_real else None)

    page = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    shown, made = (
        [(code, bool(out)) for code, out in script.BLOCK.findall(text)] for text in (page, renewed)
    )
    assert made == shown
    assert {path.name for path in tmp_path.glob("*.png")} == set(script.PICTURE.findall(page))


def test_the_readme_has_examples_and_links_to_every_page_and_no_other():
    assert any(examples(PAGES[0]))
    linked = re.findall(r"\]\((docs/[^)#]+\.md)", PAGES[0].read_text(encoding="utf-8"))
    assert {ROOT / link for link in linked} == set(PAGES[1:])


def test_the_api_page_lists_every_public_name_and_no_other():
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    packages = {"state", "datasets", "drop_in"}
    public = set(ph.__all__) - packages
    public |= {f"{package}.{name}" for package in packages for name in getattr(ph, package).__all__}
    assert set(re.findall(r"`(.*?)`", " ".join(cells))) == public


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
