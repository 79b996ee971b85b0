"""`compare`, `sweep` and `audit`."""

import json
import shutil
import tomllib

import numpy as np
import pytest

import fedmeta
from fedmeta.errors import FedmetaError, InputError
from fedmeta.models.pretrained import memory
from fedmeta.models.pretrained import tuning as tuned
from fedmeta.models.pretrained.files import files_of, find_base
from fedmeta.models.pretrained.passes import Pass
from fedmeta.studies.auditing.canaries import trap
from fedmeta.training.gradients import choice
from fedmeta.training.plugins import clipping
from tests.pretrained.bases import KINDS, task_on, tuning, write_base
from tests.support import budget, chatter, own_file, run_tiny, tiny, weights_of

pytestmark = pytest.mark.slow

SCORED = {"evaluation.clients": 2, "data.validation_fraction": 0.2}
FULL_BATCH = {"client.steps": 1, "client.batch_size": 8, "server.cohort": 100, "server.rounds": 1}
SHARED = {"privacy.secure_aggregation": True, "server.cohort": 4, "privacy.secure_aggregation.dropouts": 0.0}


def on_chatter(tmp_path, public=0):
    (agreed := tmp_path / "agreed.txt").write_text("".join(f"user-{i}\n" for i in range(public)))
    named = {"data.public_fraction": None, "data.public_clients": str(agreed) if public else None}
    return own_file(tmp_path / "chat.jsonl", chatter(30, 8)) | named | SCORED


def sweep(out, changes, grid, **options):
    return fedmeta.sweep(tiny(changes | {"sweep.grid": grid}), out=out, **options)


def settings_of(trial):
    return tomllib.loads((trial.folder / "scenario.toml").read_text())


def test_arms_share_the_start_and_the_baseline_and_their_budgets_add(tmp_path, base):
    changes = on_chatter(tmp_path, public=4) | {"seed": None, "evaluation.baselines": ["public_only"]}
    changes |= {"client.steps": 1, "server.cohort": 8, "evaluation.steps": None, "evaluation.batch_size": None}
    found = fedmeta.compare(tiny(tuning(base) | changes), out=tmp_path / "out", arms=["task_global", "shared"])
    arms = found.arms.values()
    assert {each.metrics["loss"]["public_only"] for each in arms} == {found.baselines["loss"]["public_only"]}
    assert all(each.metrics["pretrained"]["warm_start"] for each in arms)
    assert found.all_runs.task_global.epsilon == pytest.approx(
        sum(each.guarantees.task_global.epsilon for each in arms)
    )
    assert json.loads((found.folder / "comparison.json").read_text())["pretrained"]["name"] == "tiny-gpt2"


def test_a_comparison_caches_its_baseline_under_the_personalization_that_it_had(tmp_path, base):
    scored = tuning(base) | on_chatter(tmp_path) | {"evaluation.baselines": ["public_only"], "evaluation.steps": None}
    found = fedmeta.compare(tiny(scored | {"evaluation.batch_size": None}), out=tmp_path / "out", arms=["none"])
    longer = run_tiny(tmp_path / "run", scored | {"evaluation.passes": 8, "evaluation.batch_size": 32})
    assert longer.metrics["loss"]["public_only"] != found.baselines["loss"]["public_only"]


def other_tokenizer(folder):
    """The same weights, with a tokenizer that merges nothing."""
    base = write_base(folder)
    content = json.loads((folder / "tokenizer.json").read_text())
    content["model"]["merges"] = []
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return base


def test_each_trial_is_the_run_of_its_own_base_tuning_window_and_start(tmp_path, base):
    other, changes = other_tokenizer(tmp_path / "other"), tuning(base) | on_chatter(tmp_path, public=4)
    models = [{"warm_start": False}, {"rank": 2}, {"pretrained": other, "tune": "bias"}]
    found = sweep(tmp_path / "out", changes, {"model": models, "data.window": [6, 30]})
    for trial in found.trials:
        own = {"evaluation.group": "validation", **trial.trial.setting.others}
        alone = run_tiny(tmp_path / trial.folder.name, changes | own)
        assert weights_of(fedmeta.load_model(trial.folder)).equal(weights_of(alone.model))
        assert trial.summary["loss"] == alone.metrics["loss"]
    assert len({trial.summary["scored_words"] for trial in found.trials}) == 1
    assert found.cost.task_global.epsilon == pytest.approx(6 * alone.guarantees.task_global.epsilon)
    assert [each.name for each in found.pretrained] == ["tiny-gpt2", "other"]


def test_a_loss_cannot_rank_models_with_different_tokenizers(tmp_path, base):
    changes = tuning(base) | SCORED | {"sweep.metric": "loss.meta"}
    with pytest.raises(InputError, match="different tokenizers"):
        sweep(tmp_path / "out", changes, {"model.pretrained": [base, other_tokenizer(tmp_path / "other")]})
    assert not (tmp_path / "out").exists()


def test_a_grid_with_the_lstm_scores_the_same_words_and_resumes(tmp_path, base):
    changes = on_chatter(tmp_path, public=4) | dict.fromkeys(("model.embedding", "model.hidden", "data.vocabulary"))
    grid = {"model": [{"pretrained": base}, {"name": "lstm"}]}
    first = sweep(tmp_path / "out", changes, grid)
    assert len({trial.summary["scored_words"] for trial in first.trials}) == 1
    shutil.rmtree(first.trials[1].folder)
    again = fedmeta.sweep(out=tmp_path / "out", resume=True)
    assert [each.loss for each in again.trials] == [each.loss for each in first.trials]


def test_a_sweep_resumes_with_its_base_in_another_folder_and_with_nothing_else_changed(tmp_path, base):
    first = sweep(tmp_path / "out", tuning(base) | on_chatter(tmp_path, public=4), {"model.rank": [1, 2]})
    (first.trials[1].folder / "summary.json").unlink()
    another = write_base(tmp_path / "other", seed=1)
    # The second is the default of every other model.
    for changes in ({"model.pretrained": another}, {"model.warm_start": False}):
        with pytest.raises(InputError, match="a pretrained model or its defaults"):
            fedmeta.sweep(out=first.folder, resume=True, overrides=changes)
    moved = {"model.pretrained": shutil.copytree(base, tmp_path / "moved")}
    again = fedmeta.sweep(out=first.folder, resume=True, overrides=moved)
    assert [each.loss for each in again.trials] == [each.loss for each in first.trials]


def test_public_trials_are_free_and_never_start_warm_on_the_clients_that_score_them(tmp_path, base):
    changes = tuning(base) | on_chatter(tmp_path, public=8) | {"seed": None, "sweep.clients": "public"}
    found = sweep(tmp_path / "out", changes, {"model.rank": [1, 2]})
    assert found.cost.is_free
    assert [settings_of(each)["model"]["warm_start"] for each in found.trials] == [False, False]
    assert not fedmeta.spent().entries


def with_room_for(monkeypatch, processes, base):
    each = memory.memory_to_tune(sum(each.numel() for each in find_base(base).skeleton.parameters()), 0)
    monkeypatch.setattr(memory, "_BYTES_PER_TRAINED_WEIGHT", 0)
    monkeypatch.setattr(memory, "machine_memory", lambda: processes * each)


@pytest.mark.parametrize("study", [fedmeta.compare, fedmeta.sweep])
def test_a_study_that_would_not_fit_in_memory_is_refused_before_it_is_entered(tmp_path, base, monkeypatch, study):
    scenario = tiny(tuning(base) | on_chatter(tmp_path) | {"seed": None, "sweep.grid": {"model.rank": [1, 2]}})
    monkeypatch.setattr(memory, "_BYTES_PER_TRAINED_WEIGHT", 2**50)
    with pytest.raises(InputError, match="GiB of memory"):
        study(scenario, out=tmp_path / "out")
    assert not fedmeta.spent().entries
    assert not (tmp_path / "out").exists()
    assert "A run here would be refused" in " ".join(fedmeta.plan(scenario).warnings)


def test_a_sweep_needs_memory_only_for_the_workers_that_it_starts(tmp_path, base, monkeypatch):
    with_room_for(monkeypatch, 2, base)
    (trial,) = sweep(tmp_path / "out", tuning(base) | SCORED | {"simulation.workers": 8}, {"model.rank": [1]}).trials
    assert settings_of(trial)["simulation"]["workers"] == 1


def audit(base, name="task_global", changes=None, trials=100, **model):
    scenario = tuning(base, precision="auto", **model) | FULL_BATCH | budget(name, 8.0) | {"privacy.protect": [name]}
    return fedmeta.audit(tiny(scenario | (changes or {})), trials=trials)


@pytest.mark.parametrize("tune", ["lora", "head", "embedding", "all"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_stand_in_is_of_the_same_kind_and_its_canary_passes_any_usual_clip(base_of, kind, tune):
    real = task_on(base_of(kind), tune=tune)
    small = real.for_audit()
    assert (files_of(small.base).config.model_type, small.model.tune) == (kind, tune)
    assert files_of(small.base).config.tie_word_embeddings == files_of(real.base).config.tie_word_embeddings
    assert small.count_parameters() < 3000
    assert float(trap(small, clip=100, seed=1)[1].norm()) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "changes", "kind", "tune"),
    [
        ("task_global", {"client.windows": 2}, "gpt2", "lora"),
        ("task_global", {}, "llama", "head"),
        ("task_global", {}, "gpt2", "bias"),
        ("task_global", SHARED | {"client.batch_size": 7}, "llama", "lora"),
        ("local", {}, "gpt2", "embedding"),
        ("global", {}, "gpt2", "lora"),
        ("global", SHARED, "gpt2", "lora"),
    ],
    ids=str,
)
def test_a_sound_mechanism_passes_though_the_attack_bites(base_of, name, changes, kind, tune):
    found = audit(base_of(kind), name, changes, tune=tune)
    assert found.passed
    assert found.mechanisms[name].lower_bound > 0.25 * found.mechanisms[name].claimed_epsilon
    assert f"stands in for tiny-{kind} (digest {find_base(base_of(kind)).base.digest})" in found.method
    assert "gradient path (fast)" in found.method


def test_the_audit_fails_if_the_packed_path_skips_the_clip(base, monkeypatch):
    accumulate = choice.PackedSum.accumulate

    def unclipped(self, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(clipping, "clip_factors", lambda norms, clip: np.ones_like(norms, np.float32))
            accumulate(self, *arguments)

    monkeypatch.setattr(choice.PackedSum, "accumulate", unclipped)
    found = audit(base, changes=budget("task_global", 2.0)).mechanisms["task_global"]
    assert found.lower_bound > found.claimed_epsilon


def test_the_audit_fails_if_records_see_each_other_in_more_than_a_runs_own_trial_packs(base, monkeypatch):
    monkeypatch.setattr(tuned, "Pass", lambda lengths, *rest: Pass([sum(lengths)] if lengths[4:] else lengths, *rest))
    found = audit(base, trials=50)
    assert not found.passed
    assert "see each other" in found.mechanisms["task_global"].faults[0]


def test_an_audit_that_cannot_take_the_runs_path_is_void(base, monkeypatch):
    monkeypatch.setattr(choice, "obstacle_to_packing", lambda task: "odd" if "miniature" in task.base.name else None)
    with pytest.raises(FedmetaError, match="cannot take the fast path"):
        audit(base)
