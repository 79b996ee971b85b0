import re
from pathlib import Path

import pytest

import fedmeta
from docs.write_scenario_reference import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_scenario_reference_is_the_schemas():
    assert (ROOT / "docs" / "scenario.md").read_text(encoding="utf-8") == reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "running.md").read_text(encoding="utf-8"), re.S)
    names = {}
    exec(example, names)
    assert names["result"].metrics["client_updates"] > 0


@pytest.mark.parametrize("path", sorted(ROOT.glob("scenarios/*.toml")), ids=lambda path: path.name)
def test_a_ready_scenario_is_private_and_can_learn(path):
    forecast = fedmeta.plan(path)
    assert forecast.guarantees.task_global.basis == "mechanism"
    assert not [warning for warning in forecast.warnings if "cannot learn" in warning]
