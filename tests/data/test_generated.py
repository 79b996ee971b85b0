import pickle
from collections import Counter, defaultdict

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from fedmeta.data.federation.loading import load_federation
from fedmeta.data.generated.corpus import GeneratedCorpus
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import tokenize


def load(**settings):
    return load_federation(DataSettings(**settings), protected=True, hold_out_clients=False)


@pytest.fixture(scope="module", params=["phones", "hospitals"])
def federation(request):
    return load(source=request.param, clients=40)


def pairs(records):
    """Each word with the one before it."""
    is_word = records.windows[:, 1:] >= 0
    return list(zip(records.windows[:, :-1][is_word].tolist(), records.windows[:, 1:][is_word].tolist(), strict=True))


def bigram_accuracy(seen, unseen):
    followers = defaultdict(Counter)
    for previous, word in seen:
        followers[previous][word] += 1
    guesses = {previous: counts.most_common(1)[0][0] for previous, counts in followers.items()}
    return np.mean([guesses.get(previous) == word for previous, word in unseen])


@pytest.mark.slow
def test_public_text_teaches_an_order_that_all_clients_share(federation):
    public = pairs(federation.public_text)
    private = [pair for client in federation.training for pair in pairs(federation.records(client))]
    commonest = Counter(word for _, word in public).most_common(1)[0][0]
    assert 0.05 < np.mean([word == commonest for _, word in private]) < 0.1
    assert 0.2 < bigram_accuracy(public, private) < 0.32


def test_each_client_has_a_style(federation):
    clients = [federation.records(client) for client in federation.training]
    seen = [pairs(records[:8]) for records in clients]
    unseen = [pairs(records[8:]) for records in clients]
    own = np.mean(list(map(bigram_accuracy, seen, unseen)))
    anothers = np.mean(list(map(bigram_accuracy, seen[1:] + seen[:1], unseen)))
    assert own > anothers + 0.03


def test_sizes_vary_and_match_the_records(federation):
    sizes = [federation.size(client) for client in federation.training]
    assert sizes == [len(federation.records(client)) for client in federation.training]
    assert 10 <= min(sizes) < 50 < np.median(sizes) < 100 < max(sizes)


def test_the_public_corpus_is_apart_from_the_roster(federation):
    assert federation.generated
    assert "generated" in federation.name
    assert (len(federation.training), federation.public) == (40, ())
    assert 70_000 < len(pairs(federation.public_text)) < 90_000


def test_a_copy_makes_the_same_records(federation):
    client = federation.training[0]
    copy = pickle.loads(pickle.dumps(federation))
    assert np.array_equal(copy.records(client).windows, federation.records(client).windows)


@pytest.mark.slow
def test_a_client_depends_on_the_seed_and_its_id_alone():
    few, many, reseeded = load(clients=3), load(clients=50), load(clients=3, seed=1)
    assert np.array_equal(few.records("phone-2").windows, many.records("phone-2").windows)
    assert few.fingerprint == load(clients=3).fingerprint
    assert len({few.fingerprint, many.fingerprint, reseeded.fingerprint}) == 3
    assert few.training == reseeded.training
    texts = [GeneratedCorpus(DataSettings(seed=seed, records=5)).texts(["phone-2"]) for seed in (0, 1)]
    assert texts[0] != texts[1]


def test_records_fixes_the_count_across_blocks():
    federation = load(clients=1, records=5000)
    assert len(federation.records("phone-0")) == federation.size("phone-0") == 5000


def test_small_clients_are_left_off():
    corpus = GeneratedCorpus(DataSettings(clients=50))
    assert corpus.roster(64) == [client for client in corpus.roster(0) if len(corpus.texts([client]).rows) >= 64]


def test_a_patient_has_several_notes():
    texts = GeneratedCorpus(DataSettings(source="hospitals", records=200)).texts(["hospital-0"])
    assert set(texts.rows_per_record) == set(range(1, 7))
    assert {len(row.split()) for row in texts.rows} == set(range(10, 26))


def subword_vocabulary(rows, size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.train_from_iterator(rows, trainers.BpeTrainer(vocab_size=size, show_progress=False))
    return Vocabulary(tokenizer)


@pytest.mark.parametrize("build", [Vocabulary.build, subword_vocabulary])
def test_records_are_the_tokenised_text(build):
    corpus = GeneratedCorpus(DataSettings(source="hospitals"))
    texts = corpus.texts(["hospital-0"])
    vocabulary = build(texts.rows, 200)
    records, truth = corpus.store(vocabulary, 7).records("hospital-0"), tokenize(texts, vocabulary, 7)
    assert np.array_equal(records.windows, truth.windows)
    assert np.array_equal(records.offsets, truth.offsets)
