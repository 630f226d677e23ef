"""Each public name has a docstring with an example, and the example runs."""

import doctest
import inspect

import numpy as np
import pytest

import rayimg
from tests.manual import inputs

PUBLIC = {"rayimg": rayimg} | {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (rayimg, rayimg.hdf5, rayimg.events)
    for name in module.__all__
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * inputs.starts_ray(PUBLIC[name].__doc__))
        for name in PUBLIC
    ],
)
def test_its_example(name, request, tmp_path, monkeypatch, forget_formats):
    monkeypatch.chdir(tmp_path)
    text = inputs.prepare(inspect.cleandoc(PUBLIC[name].__doc__), request)
    examples = doctest.DocTestParser().get_doctest(text, {"rayimg": rayimg, "np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed
    assert name.rpartition(".")[2] in "".join(example.source for example in examples.examples)


def test_public_methods_have_docstrings():
    missing = [
        f"{name}.{method}"
        for name, kind in PUBLIC.items()
        if inspect.isclass(kind)
        for method, function in inspect.getmembers(kind, inspect.isfunction)
        if not method.startswith("_") and not inspect.getdoc(function)
    ]
    assert missing == []
