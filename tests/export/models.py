"""Stored models to export, and a reader who has no fedmeta."""

import json
import re
import subprocess
import sys

import torch

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.models.settings import Architecture
from fedmeta.privacy.guarantees import Ancestor, Total, Units
from fedmeta.privacy.provenance import Provenance
from fedmeta.runs.model_file import save_model
from fedmeta.tasks.next_word.task import NextWordTask

WORDS = Vocabulary.from_words(["see", "you", "soon", "red", "cat"])


def ancestor(epsilon=2.0, **changes):
    task_global = Total(epsilon=epsilon, delta=1e-6, neighbours="record_added_or_removed")
    units = Units(record="one row", client="column client")
    return Ancestor(**{"trials": 1, "record": "one row", "units": units, "task_global": task_global} | changes)


PRIVATE = Provenance.of(ancestor(id="first"))


def built_in(window=5, **model):
    architecture = Architecture(embedding=8, hidden=8, **model)
    return NextWordTask(model=architecture, vocabulary=WORDS.size, window=window, unknown_id=WORDS.unknown_id)


def stored(folder, task, provenance=PRIVATE):
    """As a site keeps it, with no privacy.json. Every trained value is far from its start."""
    folder.mkdir()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = task.build_model()
        for parameter in module.parameters():
            parameter.data += 0.5 * torch.randn_like(parameter)
    save_model(folder / "model.safetensors", task, module, provenance)
    (folder / "tokenizer.json").write_text((task.words if task.base else WORDS).to_saved_json())
    return folder


def logits_by_the_card(folder, base=""):
    """Runs the card's example, which reads "see you"."""
    (example,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    example = example.replace("/path/to/the/pretrained/model", base)
    program = f"import sys\nsys.modules['fedmeta'] = None\n{example}\nprint(logits.tolist())"
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return torch.tensor(json.loads(done.stdout.splitlines()[-1]))
