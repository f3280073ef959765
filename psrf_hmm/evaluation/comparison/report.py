"""A comparison as one HTML page, which runs no script and loads nothing."""

import base64
import io
from collections.abc import Callable
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psrf_hmm.evaluation.comparison.compare import Comparison
from psrf_hmm.evaluation.comparison.printing import one_line
from psrf_hmm.evaluation.plots.losses import size_for
from psrf_hmm.writing import replacing

_PAGE = Template("""\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>$title</title>
<style>
body { max-width: 58rem; margin: 2rem auto; padding: 0 1rem; font: 1rem/1.5 system-ui, sans-serif;
  color: #111; background: #fff; overflow-wrap: break-word }
h1 { font-size: 1.5rem }
h2 { font-size: 1.15rem; margin-top: 2rem }
table { display: block; overflow-x: auto; border-collapse: collapse;
  font-size: .85rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ccc; text-align: right; white-space: nowrap }
th:first-child { padding-left: 0; text-align: left }
img { max-width: 100% }
dt { font-weight: bold }
</style>
</head>
<body>
<h1>$title</h1>
<p>$facts</p>
$table
<h2>Settings</h2>
<dl>$learners</dl>
<h2>Log-loss</h2>
<p>A bar that crosses the dotted line means that the gap to the best may be chance.</p>
<img alt="The log-loss of each learner, as in the table" src="$losses">
<h2>Log-loss against fit time</h2>
<p>Lower left is better. Each time is one reading, and includes the learner's search for settings.</p>
<img alt="Each learner's log-loss against its fit time, as in the table" src="$times">
</body>
</html>
""")


def write_report(path: Path, result: Comparison, title: str, facts: list[str], learners: Any) -> None:
    """Write the page, in which all the arguments are text. If this fails, an earlier file stays intact."""
    settings = {escape(str(name)): escape(one_line(repr(learners[name]))) for name in result.table.index}
    page = _PAGE.substitute(
        title=escape(title),
        facts=escape(" ".join(facts)),
        table=result._repr_html_(),
        losses=_picture(result.plot, size_for(result.table.index)),
        times=_picture(result.plot_time, size_for(result.table.index)),
        learners="".join(f"<dt>{name}</dt><dd><code>{text}</code></dd>" for name, text in settings.items()),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _picture(plot: Callable[[Axes], Axes], size: tuple[float, float]) -> str:
    """Return a plot as a data URL. The page is white, whatever theme the user gives Matplotlib."""
    image = io.BytesIO()
    with style.context("default"):
        figure = Figure(size, layout="constrained")
        plot(figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
