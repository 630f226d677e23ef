"""The examples of the README and the manual run, print what their comments say, and do their jobs."""

import re
import sys
import types
from pathlib import Path

import pytest

import rayimg
from rayimg.job import known_options
from tests.manual import inputs, outcomes

TOP = Path(__file__).parents[2]
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def code_of(page):
    return "\n".join(EXAMPLE.findall(page.read_text()))


def run(code, script):
    """Run the code, and hold each `print(...)  # text` to its text."""
    lines = dict(enumerate(code.splitlines(), 1))
    said = {n: found[1] for n, line in lines.items() if (found := re.match(r" *print\(.*\)  # (.*)", line))}
    printed = {n: set() for n in said}

    def record(*values):
        printed.get(sys._getframe(1).f_lineno, set()).add(" ".join(map(str, values)))

    script.print = record
    exec(compile(code, "the example", "exec"), vars(script))
    assert printed == {n: {text} for n, text in said.items()}


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * inputs.starts_ray(code_of(page)))
        for page in PAGES
        if code_of(page)
    ],
    ids=lambda page: str(page.relative_to(TOP)),
)
def test_a_page(page, request, tmp_path, monkeypatch, forget_formats):
    monkeypatch.chdir(tmp_path)
    code = inputs.prepare(code_of(page), request)
    monkeypatch.setitem(sys.modules, "__main__", script := types.ModuleType("__main__"))
    if "torch" in code:
        pytest.importorskip("torch").manual_seed(0)
    run(code, script)
    if check := outcomes.CHECKS.get(str(page.relative_to(TOP))):
        check(script, lambda: run(code, script))


def test_every_check_has_its_page():
    assert [name for name in outcomes.CHECKS if not code_of(TOP / name)] == []


def test_help_and_the_reference_have_every_option():
    reference = (TOP / "docs/reference/options.md").read_text()
    assert re.findall(r"^ +(\w+): ", rayimg.read.__doc__, re.MULTILINE) == list(known_options())
    assert [name for name in known_options() if f"| `{name}` |" not in reference] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_to_every_page():
    linked = set()
    for page in [*PAGES, TOP / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / name).resolve() if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page}: {name}#{anchor}"
            linked.add(target)
    assert set(PAGES) <= linked
