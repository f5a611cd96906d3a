"""Every example in the manual, and every notebook, runs."""

import json
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

from bench.cases import SHARED
from docs.make_api import reference

ROOT = Path(__file__).resolve().parents[1]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def cells(notebook):
    found = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in found if cell["cell_type"] == "code"]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]
NOTEBOOKS = [
    pytest.param(p, marks=pytest.mark.slow) for p in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", [*NOTEBOOKS, *PAGES], ids=lambda path: path.name)
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_runs(path, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXINV_QUICK", "1")
    monkeypatch.setenv("JAXINV_SHARED", str(SHARED))
    blocks, namespace = (
        examples(path) if path.suffix == ".md" else cells(path),
        {"__name__": "__main__"},
    )
    assert blocks
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{path.name}, block {number}", "exec"), namespace)
    for figure in map(plt.figure, plt.get_fignums()):
        figure.canvas.draw()
    plt.close("all")


def test_the_reference_is_current():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert page == reference(), "run: python docs/make_api.py"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
