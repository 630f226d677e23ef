"""The notebooks, and the Python examples of the README and the docs."""

import re
import sys
import types
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import rayimg
from rayimg.demo import write_samples
from rayimg.job import known_options
from tests.features.tiles.making import tiff
from tests.features.volumes.making import write_slice
from tests.pictures import picture

TOP = Path(__file__).parent.parent
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
STARTS_RAY = re.compile(r"\.load\(|ray\.train")
PAGES = [
    pytest.param(page, marks=[pytest.mark.slow] if STARTS_RAY.search(code) else [])
    for page in [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]
    if (code := "".join(EXAMPLE.findall(page.read_text())))
]


def prepare_for(code, request):
    if "torch" in code:
        pytest.importorskip("torch")
    if STARTS_RAY.search(code):
        return request.getfixturevalue("local_ray")


def write_readme_inputs(folder):
    write_samples(folder / "photos")
    for name in ("slides", "ct"):
        (folder / name).mkdir()
    stain = picture(512, 768) // 2
    scale = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
    tiff(folder / "slides/a.tif", stain, tile=(256, 256), photometric="rgb", **scale)
    for z in range(3):
        write_slice(folder / f"ct/{z}.dcm", 2 * z)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, request, tmp_path, monkeypatch, forget_formats):
    examples = EXAMPLE.findall(page.read_text())
    prepare_for("".join(examples), request)
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        write_readme_inputs(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", script := types.ModuleType("__main__"))
    for example in examples:
        exec(compile(example, page.name, "exec"), vars(script))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("path", sorted(TOP.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook(path, request, monkeypatch):
    notebook = nbformat.read(path, 4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    if model := re.search(r'from_pretrained\("(.*?)"', code):
        from huggingface_hub import try_to_load_from_cache

        if not try_to_load_from_cache(model[1], "model.safetensors"):
            pytest.skip(f"{model[1]} is not downloaded; .ci/run shows how")
    if ray := prepare_for(code, request):
        monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": path.parent}}).execute()
    assert any(
        "image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ())
    )


def test_help_and_the_reference_have_every_option():
    reference = (TOP / "docs/reference.md").read_text()
    assert re.findall(r"^ +(\w+): ", rayimg.read.__doc__, re.MULTILINE) == list(known_options())
    assert [name for name in known_options() if f"| `{name}` |" not in reference] == []


def test_links_lead_somewhere():
    for page in [TOP / "README.md", *TOP.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
