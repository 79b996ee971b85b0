"""Traces a run's first weights and its tokenizer to the runs that they came from."""

import secrets
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.public import load_public
from fedmeta.data.settings import DataSettings, is_built_in
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.models.pretrained.families import CONFIG
from fedmeta.models.pretrained.files import TOKENIZER, BaseFiles, files_of
from fedmeta.models.pretrained.identity import Base
from fedmeta.privacy.composition import FREE
from fedmeta.privacy.guarantees import Ancestor, Guarantees, Input, Reason, Units
from fedmeta.privacy.provenance import UNKNOWN, UNPROTECTED, Lineage, Provenance
from fedmeta.report.stored import Summary
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.lineage.identity import LINEAGE, earlier_run_id
from fedmeta.runs.lineage.marks import configuration_mark, id_from_weights, model_mark, tokenizer_mark
from fedmeta.runs.model_file import model_file

_AT_SITES = Units(record="one person", client="one site")

Visited = frozenset[Path]
"""The run folders on the way here. A path in an old scenario may by now lead back to its own run."""


class _Facts(NamedTuple):
    record: str
    deployed: bool
    public_clients: int
    builds_tokenizer: bool = True
    """False if there is none, or if its private words come with a guarantee of their own."""
    base: Base | None = None


def trace(
    data: DataSettings,
    weights: str | None,
    federation: Federation,
    *,
    base: Base | None,
    deployed: bool,
    sets_validation_aside: bool,
) -> Lineage:
    builds_tokenizer = federation.vocabulary is not None and not federation.awaited_words
    facts = _Facts(federation.record_unit, deployed, len(federation.public), builds_tokenizer, base)
    lineage = _lineage(secrets.token_hex(16), data, weights, facts, None, frozenset())
    if federation.is_refused_if_protected and data.tokenizer is None and base is None:
        lineage = lineage.model_copy(update={"tokenizer": UNPROTECTED})
    return lineage.model_copy(update={"sets_validation_aside": sets_validation_aside})


def trace_resumed(folder: RunFolder, scenario: str, fresh: Lineage, *, deployed: bool) -> Lineage:
    """For a run that was begun without a lineage. `scenario` is the one that it began with."""
    facts = _Facts(fresh.record or "", deployed, fresh.public_clients)
    try:
        guarantees = Guarantees.model_validate_json(folder.privacy.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"cannot resume: {folder.privacy} is missing or damaged") from None
    if guarantees.version != 1:
        raise InputError(f"cannot resume: {folder.path / LINEAGE} is missing, so what the run started from is unknown")
    earlier = _earlier_lineage(folder, tomllib.loads(scenario), guarantees, facts, frozenset())
    return earlier.model_copy(update={"units": fresh.units})


def completed(guarantees: Guarantees, folder: RunFolder) -> Guarantees:
    """Version 1 of a finished run's `privacy.json`, with what the rest of its folder tells."""
    found = _finished_run(folder, frozenset()) if guarantees.version == 1 else None
    return found[0].state(guarantees) if found else guarantees


def _lineage(
    id_: str, data: DataSettings, weights: str | None, facts: _Facts, folder: RunFolder | None, visited: Visited
) -> Lineage:
    reasons: list[Reason] = []
    # A coordinator has no file of clients to pick from.
    if data.public_fraction is not None and not is_built_in(data.source) and not facts.deployed:
        reasons.append("public_fraction")
    if facts.base is not None:
        files = files_of(facts.base)
        tokenizer = tokenizer_mark(files.folder / TOKENIZER) or Provenance.of()
        parts = [_as_parent(each, "unpublishable_weights") for each in _marks_of_base(files)]
        parts.append(_as_parent(tokenizer, "unpublishable_tokenizer"))
    elif data.tokenizer is None:
        tokenizer = _of_built_tokenizer(data, facts).with_reasons(*reasons)
        # The run's own statement already counts what its own tokenizer costs.
        parts = [Provenance.of(reasons=tokenizer.reasons)]
    else:
        given = Path(data.tokenizer)
        tokenizer = _of_tokenizer(given if folder is None or given.is_file() else folder.tokenizer, data, visited)
        parts = [_as_parent(tokenizer, "unpublishable_tokenizer")]
    if weights is not None:
        parts.append(_as_parent(provenance_of_weights(model_file(weights), visited), "unpublishable_weights"))
    return Lineage(
        id=id_,
        record=facts.record,
        units=_AT_SITES if facts.deployed else _units_of(data, facts.record),
        public_clients=facts.public_clients,
        inherited=Provenance.merged(parts).with_reasons(*reasons),
        tokenizer=tokenizer,
    )


def _marks_of_base(files: BaseFiles) -> list[Provenance]:
    """One that fedmeta has exported carries what it cost. transformers keeps only the configuration's mark."""
    in_weights = [provenance_of_weights(file, frozenset()) for file in files.weights if model_mark(file)]
    return [*in_weights, *filter(None, [configuration_mark(files.folder / CONFIG)])]


def _units_of(data: DataSettings, record_unit: str) -> Units | None:
    if is_built_in(data.source):
        return None
    client = f"column {data.client_identity}{', alike ids merged' if data.merge_alike_clients else ''}"
    if data.record_column is None:
        # A table's row is a line once it is saved as text.
        return Units(record="one row" if record_unit == "one line" else record_unit, client=client)
    spans_clients = data.record_scope == "federation"
    within = "" if spans_clients else f" within {client}"
    return Units(
        record=f"column {data.identity_of(data.record_column)}{within}", client=client, spans_clients=spans_clients
    )


def _as_parent(provenance: Provenance, reason: Reason) -> Provenance:
    """A parent's seed or settings are no fault of the child's own, so one reason stands for them."""
    if not provenance.reasons:
        return provenance
    reasons = (reason, "unknown_origin") if "unknown_origin" in provenance.reasons else (reason,)
    return provenance.model_copy(update={"reasons": reasons})


def _declared_public(key: Input) -> Provenance:
    return Provenance(ancestors=(), reasons=(), declared_public=(key,))


def _of_built_tokenizer(data: DataSettings, facts: _Facts) -> Provenance:
    if facts.builds_tokenizer and data.lacks_public_text:
        return UNPROTECTED
    if not facts.public_clients or data.public is not None:
        return Provenance.of()
    return Provenance.of(Ancestor(trials=1, public_clients=facts.public_clients, **dict(FREE)))


def _of_tokenizer(file: Path, data: DataSettings, visited: Visited) -> Provenance:
    if not file.is_file():
        return UNKNOWN
    if (provenance := tokenizer_mark(file)) is not None:
        return provenance
    folder = RunFolder(file.resolve().parent)
    if file.resolve() == folder.tokenizer and (found := _finished_run(folder, visited)):
        return found[0].tokenizer
    vocabulary = Vocabulary.from_file(file)
    if not vocabulary.splits_at_spaces:  # Only a vocabulary that fedmeta has built has its very rules.
        return _declared_public("data.tokenizer")
    return Provenance.of() if _is_built_from_the_public_corpus(vocabulary, data) else UNKNOWN


def _is_built_from_the_public_corpus(vocabulary: Vocabulary, data: DataSettings) -> bool:
    try:
        built = load_public(data.model_copy(update={"tokenizer": None, "vocabulary": vocabulary.size}), None).vocabulary
    except InputError:  # An earlier run's corpus may be gone.
        return False
    return built is not None and built.to_json() == vocabulary.to_json()


def provenance_of_weights(file: Path, visited: Visited) -> Provenance:
    if not file.is_file():
        return UNKNOWN
    if (mark := model_mark(file)) is None:
        return _declared_public("model.weights")
    if (provenance := mark.provenance) is None:
        folder = RunFolder(file.resolve().parent)
        if file.resolve() != folder.model or not (found := _finished_run(folder, visited)):
            return UNKNOWN
        provenance = found[0].of_model(found[1])
    named = [
        each.model_copy(update={"id": id_from_weights(file)}) if each.noise == "seeded" and not each.id else each
        for each in provenance.ancestors
    ]
    return provenance.model_copy(update={"ancestors": tuple(named)})


def _finished_run(folder: RunFolder, visited: Visited) -> tuple[Lineage, Guarantees] | None:
    """With its own guarantees, from the files beside one that carries nothing. None if they do not tell."""
    if folder.path.resolve() in visited:
        return None
    try:
        guarantees = Guarantees.model_validate_json(folder.privacy.read_bytes())
        scenario = tomllib.loads(folder.scenario.read_text(encoding="utf-8-sig"))
        summary = Summary.model_validate_json(folder.summary.read_bytes())
        facts = _Facts(summary.record, summary.deployed, summary.groups["public"])
        if guarantees.version != 1:  # Such a run marks its files, so this one is not its own.
            return None
        return _earlier_lineage(folder, scenario, guarantees, facts, visited), guarantees
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _earlier_lineage(
    folder: RunFolder, scenario: dict[str, Any], guarantees: Guarantees, facts: _Facts, visited: Visited
) -> Lineage:
    # Not validated, since what was allowed then may be refused now.
    data, weights = DataSettings.model_construct(**scenario["data"]), scenario["model"].get("weights")
    study, evaluation = guarantees.study, scenario["evaluation"]
    id_ = earlier_run_id(folder, in_study=study is not None and study.is_bounded)
    lineage = _lineage(id_, data, weights, facts, folder, visited | {folder.path.resolve()})
    if study and not study.is_free and (evaluation["holdout"], evaluation["group"]) == ("records", "validation"):
        lineage = lineage.with_reasons("uncovered_selection")
    return lineage.model_copy(update={"study": study, "sets_validation_aside": False})
