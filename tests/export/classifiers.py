"""Stored classifiers, with weights that are far from their start."""

import json

from fedmeta.models.pretrained.files import find_base
from fedmeta.models.settings import Architecture, ModelSettings
from fedmeta.tasks.classification.pretrained import EncoderTask
from fedmeta.tasks.classification.task import ClassificationTask
from fedmeta.tasks.tuning import vocabulary_of_base
from tests.classification.notes import LABELS
from tests.export.models import WORDS, stored


def stored_classifier(folder, name="lstm", window=6, **task):
    model = Architecture(name=name, embedding=8, hidden=8)
    keys = {"vocabulary": WORDS.size, "unknown_id": WORDS.unknown_id, "labels": LABELS} | task
    return stored(folder, ClassificationTask(model=model, window=window, **keys))


def stored_encoder(folder, base, tune="lora", **task):
    files, model = find_base(base), ModelSettings(pretrained=base, precision="float32", tune=tune).architecture()
    keys = {"vocabulary": vocabulary_of_base(files).size, "labels": LABELS} | task
    run = stored(folder, EncoderTask(model=model, window=9, pretrained=files.base, **keys))
    (run / "scenario.toml").write_text(f"[model]\npretrained = {json.dumps(base)}\n")
    return run
