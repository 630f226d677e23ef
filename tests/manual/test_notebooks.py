"""The notebooks run, and show pictures."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual.inputs import starts_ray

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook(path, request, monkeypatch):
    notebook = nbformat.read(path, 4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    if model := re.search(r'from_pretrained\("(.*?)"', code):
        from huggingface_hub import try_to_load_from_cache

        if not try_to_load_from_cache(model[1], "model.safetensors"):
            pytest.skip(f"{model[1]} is not downloaded; .ci/run shows how")
    if "torch" in code:
        pytest.importorskip("torch")
    if starts_ray(code):
        ray = request.getfixturevalue("local_ray")
        monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": path.parent}}).execute()
    assert any(
        "image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ())
    )
