"""docs/onnx.md lists the operators that have implementations. Run this file to update the page."""

import re
import textwrap
from itertools import groupby
from pathlib import Path

from tunecli.models.onnx.registry import implementations

PAGE = Path(__file__).parents[3] / "docs" / "onnx.md"


def updated_page():
    paragraphs = []
    for domain, keys in groupby(sorted(implementations()), lambda key: key[0]):
        names = ", ".join(f"`{name}`" for _, name in keys)
        paragraphs.append(textwrap.fill(f"**{domain or 'ai.onnx'}:** {names}", 130))
    section = "<!-- operators -->\n" + "\n\n".join(paragraphs) + "\n<!-- /operators -->"
    page, count = re.subn(
        "(?s)<!-- operators -->.*<!-- /operators -->", section, PAGE.read_text("utf-8")
    )
    assert count == 1
    return page


def test_the_page_agrees_with_the_code():
    assert PAGE.read_text("utf-8") == updated_page(), f"run python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(updated_page(), "utf-8")
