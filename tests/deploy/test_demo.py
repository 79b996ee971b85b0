"""One run of docker-compose.yml, in which a site, a runner and the server are each killed."""

import http.client
import json
import re
import shutil
import sqlite3
import ssl
import stat
from contextlib import closing
from types import SimpleNamespace

import pytest

import fedmeta
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.keys import write_site_keys
from fedmeta.privacy.site_ledger import SiteLedger
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.lineage.marks import model_mark
from fedmeta.scenario.loading import scenario_to_toml
from tests.deploy.compose import Project
from tests.deploy.plans import shorten_personalization
from tests.deploy.processes import ROOT, Program, free_port, wait_for

pytestmark = pytest.mark.slow

HOSPITALS = range(3)
ROUNDS = 5


def replies_sent(supernode, kind="train"):
    """The rounds in which a SuperNode has pushed a reply of this kind to the server, by its own log."""
    sent = rf"ROUND (\d+)\]\n.*Sending: {re.escape(kind)} .*\n.*Sent successfully"
    return [int(each) for each in re.findall(sent, supernode.log)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    shutil.copy(ROOT / "docker-compose.yml", clone)
    (clone / "scenarios").mkdir()
    shorter = fedmeta.load_scenario(ROOT / "scenarios" / "demo.toml", {"client.max_participations": ROUNDS})
    (clone / "scenarios" / "demo.toml").write_text(scenario_to_toml(shorter))
    with closing(Project(clone / "docker-compose.yml", clone / "docker", published_ports=False)) as project:
        folder = RunFolder(clone / "demo-run")
        sites = [SiteFolder(project.volume(f"hospital-{index}")) for index in HOSPITALS]
        project.up()
        for site in sites:
            shorten_personalization(site)

        # No hospital may drop out, so each kill loses its round. These two share one.
        wait_for(lambda: "round 2: participation" in project["runner-1"].log, "a second round", pause=0.03)
        project["runner-1"].kill()
        wait_for(lambda: 2 in replies_sent(project["supernode-0"], "train.keys"), "a second key", pause=0.05)
        project["runner-0"].kill()
        project["supernode-0"].kill()
        after_the_kill = SiteLedger(sites[0].ledger).rounds("demo")

        wait_for(lambda: "round 3: participation" in project["runner-2"].log, "a third round", seconds=300, pause=0.03)
        project["superlink"].kill()

        wait_for(project["run"].has_succeeded, "the run to finish", seconds=400)
        runners = [project[f"runner-{index}"] for index in HOSPITALS]
        wait_for(lambda: all("once personalized" in each.log for each in runners), "the scores", seconds=600)
        yield SimpleNamespace(project=project, folder=folder, sites=sites, after_the_kill=after_the_kill)


def test_the_run_finishes_after_every_kill_and_leaves_its_folder_on_the_host(demo):
    folder, history = demo.folder, demo.folder.read_metrics()
    assert all(demo.project[name].starts > 1 for name in ("supernode-0", "runner-0", "runner-1", "superlink"))
    assert (history[-1]["round"], history[-1]["updates"]) == (ROUNDS, 3)
    assert "lost to an interruption" in json.loads(folder.summary.read_text())["stopped"]
    privacy = json.loads(folder.privacy.read_text())
    assert privacy["noise"] == "secret"
    assert 7.9 < privacy["task_global"]["epsilon"] <= 8
    assert 8 < privacy["task_global"]["epsilon_alone"] < 16
    assert "task-global" in folder.report.read_text()
    assert all(path.stat().st_mode & stat.S_IROTH for path in folder.path.iterdir())
    assert f"round {ROUNDS}: 3 of 3 updates" in demo.project["run"].log


def test_each_site_gets_the_final_model_and_its_own_accuracy(demo):
    final = fedmeta.load_model(demo.folder.path).state_dict()
    for index, site in enumerate(demo.sites):
        received = fedmeta.load_model(site.models / "demo").state_dict()
        assert all(final[name].equal(received[name]) for name in final)
        # Always guessing the commonest word gets 6%.
        assert json.loads((site.models / "demo" / "scores.json").read_text())["accuracy"]["personalized"] > 0.09
        provenance = model_mark(site.models / "demo" / "model.safetensors").provenance
        assert not provenance.reasons
        assert 7.9 < provenance.ancestors[0].task_global.epsilon <= 8
        assert "One record is one person: all rows of" in demo.project[f"runner-{index}"].log


def test_a_site_killed_just_after_it_replies_still_has_the_charge(demo):
    assert {1, 2} <= set(demo.after_the_kill)


def test_a_round_that_loses_a_hospital_has_no_sum_and_each_hospital_reserves_what_its_own_share_gives(demo):
    assert [entry["updates"] for entry in demo.folder.read_metrics()[:2]] == [3, 0]
    alone = json.loads(demo.folder.privacy.read_text())["task_global"]["epsilon_alone"]
    for site in demo.sites:
        assert SiteLedger(site.ledger).studies()["demo"].reserved["task_global"].epsilon == pytest.approx(alone)


@pytest.mark.parametrize("index", HOSPITALS)
def test_no_ledger_is_below_what_left_the_site(demo, index):
    with closing(sqlite3.connect(demo.folder.ledger)) as server:
        rows = server.execute("SELECT round FROM charges WHERE client = ?", [f"hospital-{index}"]).fetchall()
    sent, own = replies_sent(demo.project[f"supernode-{index}"]), SiteLedger(demo.sites[index].ledger).rounds("demo")
    assert len(sent) == len(set(sent)) >= 2
    assert set(sent) <= set(own) <= {round_ for (round_,) in rows}


def post(demo, service, port, path):
    trust = ssl.create_default_context(cafile=demo.project.volume("public") / "ca.crt")
    with closing(http.client.HTTPSConnection("127.0.0.1", demo.project.port(service, port), context=trust)) as link:
        link.request("POST", path, b"", {"content-type": "application/protobuf"})
        return link.getresponse().status


def test_the_control_api_is_not_reachable_on_the_published_port(demo):
    assert post(demo, "superlink", 8000, "/v1/control/list-nodes") == 200
    for path in ("/v1/control/list-nodes", "/v1/fleet/../control/list-nodes", "/v1/fleet/%2e%2e/control/list-nodes"):
        assert post(demo, "proxy", 8443, path) == 404
    assert post(demo, "proxy", 8443, "/v1/fleet/pull-messages") == 401


def test_nginx_finds_the_superlink_again_after_it_restarts(demo):
    assert [demo.project[name].starts for name in ("network", "proxy", "superlink")] == [1, 1, 2]
    assert "Connection refused" in demo.project["proxy"].log
    assert post(demo, "proxy", 8443, "/v1/fleet/pull-messages") == 401


def test_a_caller_without_the_secret_gets_no_task(demo):
    with closing(http.client.HTTPConnection("127.0.0.1", demo.project.port("supernode-2", 9094))) as link:
        link.request("POST", "/v1/runtime/acquire-task", b"", {"content-type": "application/protobuf"})
        assert link.getresponse().status == 401


def test_an_unregistered_node_is_refused(demo, tmp_path):
    write_site_keys(SiteFolder(tmp_path))
    known = demo.project["supernode-0"]
    command = [f"--port={free_port()}" if each.startswith("--port") else each for each in known.command]
    stranger = Program(command, tmp_path, known.env, tmp_path / "log").start()
    try:
        assert stranger.finish(60) != 0
    finally:
        stranger.kill()
    assert "Failed to initialize the connection" in stranger.log
    assert "No SuperNode found with the given public key" in demo.project["superlink"].log
