"""The files that operators get, and those that the repository ships."""

import json
import re
import shutil
import stat
from contextlib import closing
from socket import create_server

import pytest

import fedmeta
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.containers import container_user
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.deploy.invitation import read_invitation
from fedmeta.deploy.site.policy import Policy, read_policy
from fedmeta.evaluation.settings import PersonalizationSettings
from fedmeta.privacy.guarantees import Ancestor
from fedmeta.privacy.provenance import Provenance
from fedmeta.runs.lineage.marks import marked_tokenizer, tokenizer_mark
from fedmeta.runs.model_file import save_model
from fedmeta.runs.summary import summarise
from fedmeta.scenario.complaints import scenario_keys
from fedmeta.scenario.loading import scenario_to_toml
from fedmeta.tasks.task import seeded_model
from tests.deploy.compose import Project, dockerfile_of, namespace_of, read_compose
from tests.deploy.earlier import as_first_released
from tests.deploy.processes import ROOT, wait_for
from tests.support import budget, tiny, weights_of

AWKWARD_FILE, AWKWARD_COLUMN = 'my "$HOME" notes: #1.jsonl', 'patient"\n[budget.local]'
COORDINATOR = ("deploy", "coordinator", "tiny.toml", "new", "--address", "hub.example.org:9443")
SITE = ("deploy", "site", "hub/invitations/study-1", "new", "--data", AWKWARD_FILE, "--epsilon", 3, "--delta", 1e-4)


@pytest.fixture(scope="module")
def home(tmp_path_factory, fedmeta_in):
    """With a coordinator in hub/ and a site in ward/."""
    home = tmp_path_factory.mktemp("home")
    (home / "tiny.toml").write_text(scenario_to_toml(tiny({"seed": None} | budget("task_global", 2.0))))
    (home / AWKWARD_FILE).write_text("".join(json.dumps({AWKWARD_COLUMN: i, "text": "a b"}) + "\n" for i in range(30)))
    for name, command in (("hub", COORDINATOR), ("ward", (*SITE, "--record-column", AWKWARD_COLUMN))):
        outcome = fedmeta_in(home, *(name if each == "new" else each for each in command))
        assert outcome.status == 0, outcome.err
    return home


@pytest.fixture(scope="module", params=["demo", "hub", "ward"])
def compose(request, home):
    return read_compose(
        ROOT / "docker-compose.yml" if request.param == "demo" else home / request.param / "compose.yml"
    )


def test_flowers_own_apis_listen_on_loopback_in_a_namespace_that_outlives_their_restarts(compose):
    services = compose["services"]
    for name, service in services.items():
        assert [port["target"] for port in service.get("ports", ())] in ([], [8443])
        if name.startswith(("superlink", "supernode")):
            assert [each for each in service["command"] if each.startswith("--host")] == ["--host=127.0.0.1"]
            assert namespace_of(services, name).startswith("network")


def test_services_are_not_root_and_lasting_ones_are_checked_and_restarted(compose):
    for name, service in compose["services"].items():
        user = service.get("user") or re.findall(r"^USER (\S+)$", dockerfile_of(service), re.M)[-1]
        assert (user.partition(":")[0] in ("root", "0")) == (name == "run-folder")
        assert "FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1" in dockerfile_of(service)
        if name.startswith(("superlink", "proxy", "supernode", "runner")):
            assert (service["restart"], service["healthcheck"]["test"][0]) == ("unless-stopped", "CMD")


def test_a_runner_alone_has_its_data_and_ledger_and_shares_a_secret_but_no_key_with_its_supernode(compose, home):
    services = compose["services"]
    sources = {name: {each["source"] for each in service.get("volumes", ())} for name, service in services.items()}
    for runner in (name for name in services if name.startswith("runner")):
        supernode, network, secret = (runner.replace("runner", each) for each in ("supernode", "network", "secret"))
        others = set().union(*(mounts for name, mounts in sources.items() if name != runner))
        assert sources[runner] & others <= {"public", "peers", secret, str(ROOT / "scenarios" / "demo.toml")}
        assert not any((home / "ward/keys/site").is_relative_to(source) for source in sources[runner])
        assert all(name.startswith("runner") for name in services if "peers" in sources[name])
        assert not any((home / "ward/masking/secret").is_relative_to(source) for source in sources[supernode])
        assert {name for name in services if namespace_of(services, name) == network} == {runner, supernode, network}
        options = {each.partition("=")[0] for each in services[supernode]["command"]}
        assert "--isolation=process" in services[supernode]["command"]
        assert "--superexec-auth-secret-file" in options


@pytest.mark.parametrize("name", ["hub", "ward"])
def test_an_upgrade_gives_a_new_folders_services_and_keeps_every_other_file(home, tmp_path, fedmeta_in, name):
    def contents(folder):
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    old = shutil.copytree(home / name, tmp_path / name)
    as_first_released(old)
    before = contents(old)
    assert "compose.yml.1" in fedmeta_in(old, "deploy", "upgrade").out
    after = contents(old)
    assert fedmeta_in(old, "deploy", "upgrade").out == "The folder is up to date.\n"
    assert contents(old) == after
    assert {path.stat().st_uid for path in (old, *old.rglob("*"))} == {container_user()[0]}
    assert stat.S_IMODE(old.stat().st_mode) == 0o700
    for secret in ("keys/runner.secret", "masking/secret"):
        assert len(after.pop(secret, b"")) == (64 if name == "ward" else 0)
    fresh = (home / name / "compose.yml").read_bytes()
    assert after == before | {"compose.yml": fresh, "compose.yml.1": before["compose.yml"]}


def test_a_site_that_cannot_get_through_its_proxy_says_so_in_its_log_and_its_health_check(home, tmp_path):
    with closing(Project(home / "ward" / "compose.yml", tmp_path)) as project, create_server(("127.0.0.1", 0)) as hub:
        network, address = project["network"], f"127.0.0.1:{hub.getsockname()[1]}"
        network.command[network.command.index(COORDINATOR[-1])] = address
        network.start()
        wait_for(lambda: "HTTPS_PROXY" in network.check_health().stdout, "the probe")
        assert not network.is_healthy()
        assert f"cannot reach the coordinator at {address} (ConnectError" in network.log


def test_each_image_owns_the_places_where_volumes_go(compose):
    """Docker gives a new volume the owner of the image's folder, and else root."""
    for service in compose["services"].values():
        (owned,) = re.findall(r"--owner fedmeta --group fedmeta (.*)", dockerfile_of(service))
        assert {each["target"] for each in service.get("volumes", ()) if each["type"] == "volume"} <= set(owned.split())


@pytest.mark.parametrize("folder", ["server", "clients"])
def test_a_build_is_given_exactly_the_files_that_it_copies(folder):
    copied = re.findall(r"^COPY (?!--)(.*) \S+$", (ROOT / folder / "Dockerfile").read_text(), re.M)
    let_in = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    for source in " ".join(copied).split():
        assert source in let_in
        assert (ROOT / source).exists()


def test_awkward_names_stay_text_in_the_policy_and_the_compose_file(home):
    policy = read_policy(home / "ward" / "policy.toml")
    assert (policy.data.file, policy.data.record_column) == (str(home / AWKWARD_FILE), AWKWARD_COLUMN)
    assert policy.caps == {"task_global": (3, 1e-4)}
    mount = read_compose(home / "ward" / "compose.yml")["services"]["runner"]["volumes"][-1]
    assert (mount["source"].replace("$$", "$"), mount["read_only"]) == (policy.data.file, True)


def test_keys_and_folders_are_for_their_owner_alone_and_no_key_is_in_the_invitation(home):
    for key in ("hub/tls/server.key", "ward/keys/site", "ward/keys/runner.secret", "ward/masking/secret"):
        assert stat.S_IMODE((home / key).stat().st_mode) == 0o600
    for folder in ("hub", "ward", "ward/ledger", "ward/models"):
        assert stat.S_IMODE((home / folder).stat().st_mode) == 0o700
    sent = {path.name: path.read_text() for path in (home / "hub/invitations/study-1").iterdir()}
    assert sent.keys() == {"invitation.json", "ca.crt", "tokenizer.json"}
    assert "PRIVATE KEY" not in "".join(sent.values())


def test_the_statement_names_all_that_an_officer_signs(home, fedmeta_in):
    text = fedmeta_in(home / "ward", "deploy", "statement").out
    for part in (
        read_invitation(home / "ward").plan.digest(),
        "One record is one person: all rows of",
        'that share the column "patient',
        "a rehearsal that reads no record",
        "| task-global | epsilon 2 and delta 1e-05 | epsilon 2 and delta 1e-05 | epsilon 3 and delta 0.0001 |",
        "## What leaves the site",
        "old copy of the ledger",
        "Signature",
    ):
        assert part in text


def test_there_is_no_statement_for_a_plan_that_the_site_would_refuse(home, fedmeta_in):
    added = fedmeta_in(home / "hub", "deploy", "study", "../tiny.toml", "loose", "--set", "privacy.protect=[]")
    assert added.status == 0, added.err
    status, out, err = fedmeta_in(home / "ward", "deploy", "statement", "--invitation", "../hub/invitations/loose")
    assert (status, out) == (2, "")
    assert "would refuse" in err


@pytest.mark.slow
def test_a_stored_study_has_the_plan_of_its_invitation(home):
    stored = DeployedStudy("study-1", fedmeta.load_scenario(home / "hub/studies/study-1/scenario.toml"), None)
    assert stored.plan == stored.prepare({"a": 5, "b": 500}).plan == read_invitation(home / "ward").plan


def test_an_untuned_study_keeps_its_plan_and_fits_its_rate_to_the_sites(home, fedmeta_in):
    unset = (f"--set={key}=" for key in ("client.batch_size", "client.learning_rate", "server.learning_rate"))
    added = fedmeta_in(
        home / "hub", "deploy", "study", "../tiny.toml", "untuned", *unset, "--set=server.weighting=auto"
    )
    assert added.status == 0, added.err
    stored = DeployedStudy("untuned", fedmeta.load_scenario(home / "hub/studies/untuned/scenario.toml"), None)
    assert stored.plan == read_invitation(home / "hub/invitations/untuned").plan
    small, large = (stored.prepare({"a": size}).scenario.server.learning_rate for size in (2, 8))
    # The small site has four times the noise, and so a sixteenth of the weight.
    assert large == pytest.approx(4 * small / 16, rel=0.01)


def test_a_study_keeps_its_own_copy_of_the_weights_that_it_starts_from(home, fedmeta_in):
    task, given = read_invitation(home / "ward").plan.task, home / "hub" / "start.safetensors"
    save_model(given, task, module := seeded_model(task, seed=3))
    added = fedmeta_in(home / "hub", "deploy", "study", "../tiny.toml", "warm", "--set", f"model.weights={given.name}")
    assert added.status == 0, added.err
    given.unlink()
    stored = DeployedStudy("warm", fedmeta.load_scenario(home / "hub/studies/warm/scenario.toml"), None)
    assert stored.prepare({"a": 8}).model.start.equal(weights_of(module))


def test_a_studys_copies_keep_the_guarantees_of_its_tokenizer_and_weights(home, fedmeta_in):
    task, hub = read_invitation(home / "ward").plan.task, home / "hub"
    parents = [Provenance.of(Ancestor(trials=trials), reasons=["no_guarantee"]) for trials in (2, 3)]
    (hub / "words.json").write_text(marked_tokenizer(Vocabulary.from_file(home / "ward/tokenizer.json"), parents[0]))
    save_model(hub / "weights.safetensors", task, seeded_model(task, seed=3), parents[1])
    given = ("--set=data.tokenizer=words.json", "--set=model.weights=weights.safetensors")
    added = fedmeta_in(hub, "deploy", "study", "../tiny.toml", "heir", *given)
    assert added.status == 0, added.err
    stored = DeployedStudy("heir", fedmeta.load_scenario(hub / "studies/heir/scenario.toml"), None)
    assert [each.trials for each in stored.prepare({"a": 8}).guarantees.ancestors] == [2, 3]
    assert tokenizer_mark(hub / "invitations/heir/tokenizer.json") == parents[0]


def test_a_deployment_accounts_global_privacy_at_rate_1():
    study = DeployedStudy("a", tiny({"seed": None, "privacy.protect": ["global"]}), None)
    (event,) = study.prepare({f"site-{index}": 8 for index in range(40)}).guarantees.global_.events
    assert event.sample_rate == 1


def test_a_deployments_summary_names_no_gradient_path_since_each_site_picks_its_own():
    study = DeployedStudy("a", tiny({"seed": None, "simulation.gradients": "opacus"}), None)
    assert summarise(study.prepare({"a": 8}), history=[], scores={}, all_spent=False)["gradients"] is None


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ((*COORDINATOR, "--set", "seed=1"), "takes no seed"),
        ((*COORDINATOR, "--address", "https://hub:1"), "HOST:PORT"),
        ((*COORDINATOR, "--study", "../up"), "cannot name a study"),
        ((*COORDINATOR, "--set", "client.nominal_records=actual"), "true size"),
        ((*COORDINATOR, "--set=data.source=a.csv", "--set=data.clients=", "--set=data.records="), "data.tokenizer"),
        ((*COORDINATOR, "--set=privacy.secure_aggregation=true", "--set=server.cohort="), "set server.cohort"),
        (("deploy", "masking-key", "hub"), "cannot read the masking secret"),
        ((*COORDINATOR, "--evaluation", "absent.txt"), "does not exist"),
        (SITE, "one_row_per_person"),
        ((*SITE, "--record-column", "mrn"), "no column 'mrn'"),
        ((*SITE, "--one-row-per-person", "--delta", 2), "must be below 1"),
        ((*SITE[:2], "hub", *SITE[3:], "--one-row-per-person"), "the folder that the coordinator sent"),
        ((*SITE[:3], "ward", *SITE[4:], "--one-row-per-person"), "exists already"),
        (("deploy", "upgrade", "new"), "has neither"),
        (("deploy", "start"), "no coordinator's folder"),
    ],
)
def test_bad_input_gets_its_cause_and_nothing_is_written(home, fedmeta_in, command, complaint):
    status, _, err = fedmeta_in(home, *command)
    assert status == 2
    assert complaint in err
    assert not (home / "new").exists()


def test_the_page_lists_every_policy_key():
    page, keys = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8"), scenario_keys(Policy)
    elsewhere = ["version", *(f"evaluation.{key}" for key in PersonalizationSettings.model_fields)]
    leaves = [key for key in keys if key not in elsewhere and not key.startswith(("budget", "demand"))]
    page = page.replace(".NAME.", ".")
    assert [key for key in leaves if f"`{key}`" not in page and f"`{key}." not in page] == []


def test_a_site_keeps_how_its_file_was_saved(home, tmp_path, fedmeta_in):
    (tmp_path / "notes.txt").write_text("".join(f"{i}\ta b\n" for i in range(30)), encoding="utf-16")
    site = ("deploy", "site", home / "hub/invitations/study-1", "new", "--data", "notes.txt", *SITE[6:])
    saved = ("--no-header", "--encoding", "utf-16", "--record-column", 1, "--text-column", 2)
    assert 'share the column "1"' in fedmeta_in(tmp_path, *site, *saved).out
    assert 'header = false\nencoding = "utf-16"\n' in (tmp_path / "new/policy.toml").read_text()


def test_a_site_whose_patients_have_several_rows_cannot_call_each_row_a_person(home, tmp_path, fedmeta_in):
    def create(name, *unit):
        invitation = home / "hub/invitations/study-1"
        return fedmeta_in(tmp_path, "deploy", "site", invitation, name, "--data", "notes.csv", *SITE[6:], *unit)

    notes = tmp_path / "notes.csv"
    notes.write_text("subject_id,text\n" + "".join(f"{i},a b\n" for i in range(30)))
    assert "each row is a different person" in create("rows", "--one-row-per-person").out

    notes.write_text(notes.read_text() + "7,b a\n")
    for status, _, err in (create("new", "--one-row-per-person"), fedmeta_in(tmp_path / "rows", "deploy", "serve")):
        assert status == 2
        assert "2 rows share the value '7' in the column 'subject_id'" in err
    assert not (tmp_path / "new").exists()

    unit = f'One record is one person: all rows of "{notes}" that share the column "subject_id".'
    assert unit in create("new", "--record-column", "subject_id").out
    for command in ("statement", "ledger"):
        assert unit in fedmeta_in(tmp_path / "new", "deploy", command).out
