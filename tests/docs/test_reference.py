"""The API reference covers every public name, and its examples run as they are written, but for fewer steps."""

import re
import runpy
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import entity_envs
import entity_marl
import policies
from policies.kernels import plain_torch
from policies.networks import registry
from tests.docs.test_tutorials import ROOT, shortened
from tests.envs.smac.stand_in import V1

expanded = runpy.run_path(str(ROOT / "docs" / "_extensions" / "reference.py"))["expanded"]
PAGES = {path.stem: expanded(path.read_text("utf-8")) for path in sorted((ROOT / "docs" / "api").glob("*.md"))}


def examples_in(page):
    return "".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("package", [entity_envs, policies, entity_marl], ids=lambda package: package.__name__)
def test_every_public_name_has_an_entry_and_an_example(package):
    text, examples = "".join(PAGES.values()), "".join(map(examples_in, PAGES.values()))
    for name in package.__all__:
        assert re.search(rf"(::|}}) {package.__name__}\.{name}\b", text), name
        assert re.search(rf"\b{name}\b", examples), name


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "smac.env", SimpleNamespace(StarCraft2Env=V1))
    script = re.sub(r"\bsteps=\d+", "steps=100", shortened(examples_in(PAGES[page])))
    assert script
    with plain_torch(), patch.dict(registry.NETWORKS):  # Nothing is compiled, and no network stays registered.
        exec(compile(script, page, "exec"), {"__name__": __name__})
