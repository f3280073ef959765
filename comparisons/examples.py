"""Run the manual's worked examples on the real data, and renew their printed results and their pictures.

The code is taken from the pages. What a Python block prints goes into the text block after it, and each
picture that a page shows goes to docs/images.
"""

import argparse
import contextlib
import io
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib import pyplot
from PIL import Image

import example_data
from common import DEFAULT_DATA, find_data

DOCS = Path(__file__).resolve().parents[1] / "docs"
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
PICTURE = re.compile(r"\]\(images/(.*?)\)")


class File(NamedTuple):
    name: str
    generate: Callable[[Path], None]
    source: str


EXAMPLES = {
    "event-log": [
        File(
            "sepsis_attributes.csv.gz",
            example_data.write_event_log,
            "F. Mannhardt's 'Sepsis Cases' event log (data.4tu.nl), with all its columns, as compressed CSV",
        )
    ],
    "genome": [File("lambda_virus.fa", example_data.write_genome, "NCBI's record NC_001416.1 as FASTA")],
    "regimes": [
        File("dax.csv", example_data.write_returns, "the DAX of the R package fHMM, as daily log returns"),
        File("elk.csv", example_data.write_tracks, "the data set elk_data of the R package moveHMM"),
    ],
}


def run(name: str, folder: Path, data: Path | None = None) -> str:
    """Run a page in ``folder``, on the files in ``data`` or generated ones, and return it with its output."""
    page = DOCS / f"{name}.md"
    for file in EXAMPLES[name]:
        if data is None:
            file.generate(folder / file.name)
        else:
            shutil.copyfile(data / file.name, folder / file.name)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}

    def run_block(block: re.Match[str]) -> str:
        padding = "\n" * text.count("\n", 0, block.start(1))  # So that a traceback gives the page's line.
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(padding + block[1], str(page), "exec"), namespace)
        printed = re.sub(r" +$", "", output.getvalue().rstrip(), flags=re.MULTILINE)
        return f"```python\n{block[1]}```\n" + (f"\n```text\n{printed}\n```\n" if printed else "")

    matplotlib.use("agg")
    with contextlib.chdir(folder):
        renewed = BLOCK.sub(run_block, text)
    pyplot.close("all")
    return renewed


def publish(name: str, text: str, folder: Path) -> None:
    (DOCS / f"{name}.md").write_text(text, encoding="utf-8")
    for picture in PICTURE.findall(text):
        with Image.open(folder / picture) as image:  # A palette makes the file a third of the size.
            image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(DOCS / "images" / picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run on generated files, and change nothing")
    parser.add_argument("--pages", nargs="+", choices=list(EXAMPLES), default=list(EXAMPLES))
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder of data files")
    options = parser.parse_args()
    for name in options.pages:
        with tempfile.TemporaryDirectory() as scratch:
            if options.quick:
                run(name, Path(scratch))
                print(f"Ran {name}.md on generated data.")
            elif all(find_data(options.data, file.name, file.source) for file in EXAMPLES[name]):
                publish(name, run(name, Path(scratch), options.data), Path(scratch))
                print(f"Renewed {name}.md. Check that its sentences still agree with its results.")


if __name__ == "__main__":
    main()
