import json
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from commands import cli
from support import matmul
from tunecli.cli.report.chart import Chart, Dot, PlotAxis
from tunecli.cli.report.roofline import roofline
from tunecli.dag.tensor import dag_of
from tunecli.records.record import Candidate, Record, Result, Task


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(tuned, reused_workers):
    """Of a log that also has a task from TVM, with a hostile name and a failure."""
    key = json.dumps(["<script>alert(1)</script>", "<img src=x>"])
    with (tuned / "records.json").open("a") as log:
        for result in ([[0.5], 0, 1, 5], [[1e10], 7, 1, 6]):
            log.write(json.dumps({"i": [[key, "rocm <b>"], [[], []]], "r": result}) + "\n")
    assert cli("inspect", "--html", "report.html", cwd=tuned).returncode == 0
    return tuned / "report.html"


def test_the_page_has_each_part_and_needs_nothing_else(report):
    page = Page(report.read_text())
    for words in ("Best so far", "of the roof", "run_timeout", "+= A", "<script>alert(1)"):
        assert words in page.text
    assert page.tags.count("svg") == 5 and page.tags.count("circle") == 10 + 2 + 3
    assert not {"script", "img", "link", "b"} & set(page.tags)
    assert all(value[0] == "#" for name, value in page.attributes if name in ("href", "src"))


def test_it_replaces_a_report_and_nothing_else(report):
    assert cli("inspect", "--html", "report.html", cwd=report.parent).returncode == 0
    done = cli("inspect", "--html", "records.json", cwd=report.parent)
    assert done.returncode == 2 and "is no report" in done.stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shell_completion(shell):
    def complete(**env):
        command = [shutil.which("tunecli", path=os.path.dirname(sys.executable))]
        return subprocess.check_output(command, env=os.environ | env, text=True)

    assert "_TUNECLI_COMPLETE" in complete(_TUNECLI_COMPLETE=f"{shell}_source")
    words = {"COMP_WORDS": "tunecli tune --clu", "COMP_CWORD": "--clu" if shell == "fish" else "2"}
    assert "--cluster" in complete(_TUNECLI_COMPLETE=f"{shell}_complete", **words)


def test_the_roof_of_float64_is_that_of_its_own_units():
    record = Record(Task('["f"]', "cuda -arch=sm_86"), Candidate([]), Result([1e-3]))
    single, double = (roofline(record, dag_of(matmul(dtype=t))) for t in ("float32", "float64"))
    assert "29,768 GFLOP/s" in single.svg() and "465 GFLOP/s" in double.svg()
    assert "float64" in double.caption


def test_a_chart_is_well_formed_and_places_points_by_its_axes():
    text = '"><script>&\x1b\ud800'
    x, y = PlotAxis(text, 0, 10), PlotAxis("y", 1, 100, logarithmic=True)
    dots = [Dot(point, "red", text) for point in ((0, 1), (5, 10), (10, 100), (99, 1e9))]
    root = ElementTree.fromstring(Chart(text, x, y, dots=dots).svg().encode())
    assert root.get("aria-label") == root.find(".//{*}title").text == r'"><script>&\x1b\ud800'
    low, middle, high, beyond = (
        complex(float(dot.get("cx")), float(dot.get("cy"))) for dot in root.findall("{*}circle")
    )
    assert low.real < high.real and low.imag > high.imag
    assert (middle, beyond) == ((low + high) / 2, high)
    assert (x.ticks(), y.ticks()) == ([0, 2, 4, 6, 8, 10], [1, 2, 5, 10, 20, 50, 100])
