"""The manual's examples. tests/deploy follows the deployment's commands, and tests/models trains its factory."""

import csv
import json
import random
import re
import shutil
import tomllib
from importlib.util import find_spec

import pytest
import tomli_w
from typer.main import get_command

import fedmeta
from fedmeta.cli.main import app
from fedmeta.cli.options import overrides_of
from fedmeta.deploy.site.policy import Allowed, Peers
from tests.classification.notes import scenario_on
from tests.commands import run_command
from tests.docs.pages import PAGES, ROOT, blocks, commands, pages_with, prose
from tests.support import run_tiny, weights_of

SMALL = ("simulation.workers=0", "model.embedding=8", "model.hidden=8", "evaluation.clients=2")
AGREED = 8


def write_messages(folder):
    """The tutorial's own rows, and more of the kind."""
    draw, words = random.Random(0), ["see", "you", "at", "noon", "the", "lab", "running", "late"]
    with (folder / "messages.csv").open("w", newline="") as file:
        file.write(*blocks("tutorial.md", "csv"))
        csv.writer(file).writerows((f"user-{row // 12}", " ".join(draw.choices(words, k=4))) for row in range(960))
        csv.writer(file).writerows((f"user-{user}", f"4111111111{user:06}") for user in range(AGREED - 1, 80))
    (folder / "agreed.txt").write_text("".join(f"user-{user}\n" for user in range(AGREED)))
    (folder / "mine.txt").write_text("See you at noon\n" * 5)


def edit_as_told(scenario):
    table = tomllib.loads(scenario.read_text())
    for name, keys in tomllib.loads(*blocks("tutorial.md", "toml")).items():
        table[name] |= keys
    scenario.write_text(tomli_w.dumps(table))


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder that the tutorial leaves, and what each command printed."""
    folder, printed = tmp_path_factory.mktemp("tutorial"), {}
    write_messages(folder)
    for _, name, *arguments in commands("tutorial.md"):
        small = [f"--set={each}" for each in SMALL if "scenario.toml" in arguments]
        status, printed[name], err = run_command(folder, name, *arguments, *small)
        assert status == 0, err
        if name == "init":
            edit_as_told(folder / "scenario.toml")
    return folder, printed


@pytest.mark.slow
def test_the_tutorial_leads_to_a_private_model(tutorial):
    folder, printed = tutorial
    assert list(printed) == ["init", "data", "plan", "run", "suggest", "compare"]
    assert "Suggested: client.nominal_records = 12" in printed["data"]
    privacy = json.loads((folder / "runs/first/privacy.json").read_text())
    assert (privacy["noise"], privacy["task_global"]["basis"]) == ("secret", "mechanism")
    assert "top-1 accuracy (%) by round" in (folder / "runs/first/report.html").read_text(encoding="utf-8")
    assert "Personalized in memory on 20 words" in printed["suggest"]
    assert len(list(folder.glob("runs/compared/*/model.safetensors"))) == 4


def test_the_tutorial_publishes_no_word_of_a_client_who_did_not_agree(tutorial):
    tokens = json.loads((tutorial[0] / "runs/first/tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    assert [token for token in tokens if token.startswith("4111")] == [f"4111111111{AGREED - 1:06}"]
    assert "public_fraction" not in (ROOT / "fedmeta/cli/starter.toml").read_text() + PAGES["tutorial.md"].read_text()


def test_the_commands_in_the_tutorials_sentences_run_and_keep_a_total(tmp_path):
    def run(*words):
        small = [f"--set={each}" for each in SMALL if "scenario.toml" in words]
        status, out, err = run_command(tmp_path, *words, *small)
        assert status == 0, err
        return out

    def quoted(start):
        (found,) = re.findall(rf"`(?:fedmeta )?({start}[^`]*)`", prose(PAGES["tutorial.md"]))
        return found.split()

    write_messages(tmp_path)
    run("init")
    scenario = tmp_path / "scenario.toml"
    lines = scenario.read_text().splitlines()
    scenario.write_text("\n".join([*lines[:-2], *(line.removeprefix("#") for line in lines[-2:])]))
    edit_as_told(scenario)

    run("run", "scenario.toml", "--out", "runs/first")
    run(*quoted("run --resume"))
    run("compare", "scenario.toml", *quoted("--arm"))
    run(*quoted("sweep"), "scenario.toml")
    run(*quoted("audit"), "scenario.toml", "--trials=50")
    # The run, two arms at its epsilon, and the sweep's three trials.
    total = json.loads(run(*quoted("spent"), "--json"))["total"]["task_global"]
    assert total["epsilon"] == pytest.approx(8 + 2 * 8 + (1 + 3 + 9), rel=1e-3)


@pytest.mark.parametrize("name", pages_with("python"))
@pytest.mark.slow
def test_a_pages_python_runs_from_top_to_bottom(name, tutorial, tmp_path, monkeypatch):
    shutil.copytree(tutorial[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if name == "predict.md":
        fedmeta.run(scenario_on(tmp_path), out="runs/notes")
    names = {"__name__": "example"}
    for code in blocks(name, "python"):
        exec(code, names)


def test_the_manuals_optimizer_and_clipping_rule_each_change_a_run(tmp_path):
    exec("".join(blocks("optimizers.md", "python")), names := {"__name__": "mine"})
    plugins = ({}, {"client.optimizer": names["Clamped"]}, {"client.clipping": names["automatic"]})
    plain, *changed = (weights_of(run_tiny(tmp_path / str(i), each).model) for i, each in enumerate(plugins))
    assert all(each.isfinite().all() and not each.equal(plain) for each in changed)


@pytest.mark.parametrize("name", pages_with("toml"))
def test_a_pages_toml_is_a_valid_scenario(name):
    for table in map(tomllib.loads, blocks(name, "toml")):
        if "secure_aggregation" in table:  # A part of a site's policy, whose keys are cut short.
            assert table["secure_aggregation"].keys() == Peers.model_fields.keys()
            continue
        if "allow" in table:  # Another part, whose digest is cut short.
            assert table["allow"].keys() <= Allowed.model_fields.keys()
            continue
        sweep = fedmeta.load_scenario(table).sweep
        for key, values in sweep.grid.items() if sweep else ():
            for value in values:
                fedmeta.load_scenario(table, {key: value})


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_commands_have_real_options_keys_and_modules(name):
    for words in commands(name):
        if words[:2] == ["python", "-m"]:
            assert find_spec(words[2]) is not None
        elif "fedmeta" in words:
            command, arguments = get_command(app), words[words.index("fedmeta") + 1 :]
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            given = command.make_context("fedmeta", arguments).params
            if "scenario" in given:
                ready = ROOT / given["scenario"] if str(given["scenario"]).startswith("scenarios/") else None
                fedmeta.load_scenario(ready, overrides_of(given["assignments"]))
