"""The links of the README and the docs lead somewhere, and their workloads can be built."""

import re

import pytest

from support import ROOT
from tunecli.frontend.definitions import definitions_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WORKLOADS = {
    f"{page.stem}-{found[1]}": block
    for page in PAGES
    for block in re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))
    if (found := re.search(r"@(?:workload|template).*\ndef (\w+)", block))
}


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_a_whole_file(name, tmp_path):
    (file := tmp_path / "example.py").write_text(WORKLOADS[name], "utf-8")
    assert definitions_of(str(file), [])
