"""Loads the federation that a `[data]` table describes, and decides which text is public."""

from pathlib import Path

from fedmeta.data.convex import ConvexProblems, convex_problems
from fedmeta.data.corpus import Corpus, Texts, digest
from fedmeta.data.federation import Federation
from fedmeta.data.files import check_files, load_file, read_public_file
from fedmeta.data.generated import GeneratedCorpus
from fedmeta.data.groups import Groups, split_roster
from fedmeta.data.settings import BUILT_IN_SOURCES, CONVEX_SOURCES, GENERATED_SOURCES, PUBLIC_CHOICES, DataSettings
from fedmeta.data.shakespeare import load_shakespeare
from fedmeta.data.vocabulary import START, UNKNOWN, Vocabulary
from fedmeta.data.windows import tokenize
from fedmeta.errors import InputError

SHAKESPEARE_PUBLIC_FRACTION = 0.1


def load_federation(settings: DataSettings, *, protected: bool, hold_out_clients: bool = True) -> Federation:
    """When `protected`, the vocabulary depends on no training, validation or test client's text.

    Without `hold_out_clients`, the validation and test clients train too.
    """
    if settings.source in CONVEX_SOURCES:
        return _load_convex(settings, hold_out_clients)
    return _load_text(settings, protected, hold_out_clients)


def _load_convex(settings: DataSettings, hold_out_clients: bool) -> Federation:
    problems = convex_problems(settings)
    groups = _form_groups(problems, settings, hold_out_clients)
    return Federation(
        name=problems.name,
        generated=True,
        record_unit=problems.record_unit,
        vocabulary=None,
        public=groups.public,
        training=groups.training,
        validation=groups.validation,
        test=groups.test,
        public_text=None,
        fingerprint=digest(problems.fingerprint(), groups),
        warnings=(),
        store=problems,
        optimum=problems.optimum,
    )


def _load_text(settings: DataSettings, protected: bool, hold_out_clients: bool) -> Federation:
    check_files(settings)
    if not _names_public_text(settings):
        if settings.source == "shakespeare":
            settings = settings.model_copy(update={"public_fraction": SHAKESPEARE_PUBLIC_FRACTION})
        elif protected and settings.source not in BUILT_IN_SOURCES:
            raise InputError(
                f"a vocabulary built from {Path(settings.source).name} would reveal its private words. Say "
                "what is public: data.tokenizer (a ready tokenizer.json), data.public (a public JSON Lines "
                "corpus) or data.public_fraction (a share of the clients, who get no guarantee)"
            )
    vocabulary = None if settings.tokenizer is None else Vocabulary.from_file(settings.tokenizer)
    corpus = _open_corpus(settings)
    groups = _form_groups(corpus, settings, hold_out_clients)
    public = _public_texts(corpus, settings, groups)
    if vocabulary is None:
        # Only an unprotected run gets here without public text.
        texts = corpus.texts(groups.training) if public is None else public
        vocabulary = Vocabulary.build(texts.rows, settings.vocabulary)
        if public is None and vocabulary.size == len((UNKNOWN, START)):
            raise InputError(f"the training clients of {corpus.name} hold no word; check data.text_column")
    public_text = None if public is None else tokenize(public, vocabulary, settings.window)
    if public_text is not None and not len(public_text.windows):
        raise InputError(
            f"data.public ({settings.public}) holds no word; check it and data.text_column"
            if settings.public is not None
            else f"data.public_fraction is {settings.public_fraction:g}, and the clients that it catches "
            "hold no word; raise it, or check data.text_column"
        )
    return Federation(
        name=corpus.name,
        generated=settings.source in GENERATED_SOURCES,
        record_unit=corpus.record_unit,
        vocabulary=vocabulary,
        public=groups.public,
        training=groups.training,
        validation=groups.validation,
        test=groups.test,
        public_text=public_text,
        fingerprint=digest(corpus.fingerprint(), groups, public, vocabulary.to_json(), settings.window),
        warnings=corpus.warnings,
        store=corpus.store(vocabulary, settings.window),
    )


def _names_public_text(settings: DataSettings) -> bool:
    return any(getattr(settings, key) is not None for key in PUBLIC_CHOICES)


def _open_corpus(settings: DataSettings) -> Corpus:
    if settings.source in GENERATED_SOURCES:
        return GeneratedCorpus(settings)
    return load_shakespeare() if settings.source == "shakespeare" else load_file(settings)


def _form_groups(corpus: Corpus | ConvexProblems, settings: DataSettings, hold_out_clients: bool) -> Groups:
    roster = corpus.roster(settings.min_records)
    if not roster:
        raise InputError(
            f"no client of {corpus.name} has data.min_records = {settings.min_records} records "
            f"(a record is {corpus.record_unit}); lower data.min_records"
        )
    groups = split_roster(
        roster,
        public=settings.public_fraction or 0,
        validation=settings.validation_fraction if hold_out_clients else 0,
        test=settings.test_fraction if hold_out_clients else 0,
    )
    if not groups.training:
        raise InputError(
            f"no client of {corpus.name} is left to train ({len(groups.public)} public, "
            f"{len(groups.validation)} validation, {len(groups.test)} test); lower data.public_fraction, "
            'data.validation_fraction or data.test_fraction, or set evaluation.holdout = "records"'
        )
    if settings.public_fraction is not None and not groups.public:
        raise InputError(
            f"data.public_fraction is {settings.public_fraction:g}, which catches none of the {len(roster)} "
            f"clients of {corpus.name}; raise it, or give data.public or data.tokenizer in its place"
        )
    return groups


def _public_texts(corpus: Corpus, settings: DataSettings, groups: Groups) -> Texts | None:
    if settings.public is not None:
        return read_public_file(Path(settings.public), settings.text_column)
    if groups.public:
        return corpus.texts(groups.public)
    if isinstance(corpus, GeneratedCorpus) and not _names_public_text(settings):
        return corpus.public_texts()
    return None
