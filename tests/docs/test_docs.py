import re
import shutil
import subprocess

import pytest

import fedmeta
from docs.write_scenario_reference import reference
from fedmeta.cli.main import app
from tests.docs.pages import PAGES, ROOT, anchors, prose


def test_the_scenario_reference_is_the_schemas():
    assert PAGES["scenario.md"].read_text(encoding="utf-8") == reference()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = PAGES[name].parent / (file or name)
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\(([^):]+)\)", prose(PAGES[name])) if not resolves(link)] == []


def test_every_command_is_in_the_table():
    listed = set(re.findall(r"^\| `fedmeta (\w+)", prose(PAGES["running.md"]), re.MULTILINE))
    assert listed == {"deploy", *(command.callback.__name__ for command in app.registered_commands)}


def test_every_public_name_is_in_the_api_reference():
    assert sorted(re.findall(r"^::: fedmeta\.(\w+)", prose(PAGES["api.md"]), re.MULTILINE)) == sorted(fedmeta.__all__)


@pytest.mark.parametrize("path", sorted(ROOT.glob("scenarios/*.toml")), ids=lambda path: path.name)
@pytest.mark.slow
def test_a_ready_scenario_is_private_and_can_learn(path):
    forecast = fedmeta.plan(path)
    assert forecast.guarantees.task_global.basis == "mechanism"
    assert not [warning for warning in forecast.warnings if "cannot learn" in warning]


def test_make_refuses_an_unfit_python_before_it_creates_an_environment(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    made = subprocess.run(
        ["make", "install", "PYTHON=false"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert made.returncode != 0
    assert "needs Python 3.11 or later" in made.stderr
    assert not (tmp_path / ".venv").exists()
