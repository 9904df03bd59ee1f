"""The API reference covers every public name, and its examples run as they are written, but for fewer steps."""

import re

import pytest

import entity_envs
import entity_marl
import policies
from tests.docs.programs import PROGRAMS, ROOT, expanded, names_of, run

PAGES = {f"api/{path.stem}": expanded(path.read_text("utf-8")) for path in sorted(ROOT.glob("docs/api/*.md"))}


@pytest.mark.parametrize("package", [entity_envs, policies, entity_marl], ids=lambda package: package.__name__)
def test_every_public_name_has_an_entry_and_an_example(package):
    text = "".join(PAGES.values())
    examples = "".join(PROGRAMS[name] for name in names_of("api"))
    for name in package.__all__:
        assert re.search(rf"(::|}}) {package.__name__}\.{name}\b", text), name
        assert re.search(rf"\b{name}\b", examples), name


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_of_a_page_run(name, tmp_path):
    run(name, PROGRAMS[name], tmp_path)
