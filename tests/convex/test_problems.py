import numpy as np
import pytest
from scipy.special import expit

import fedmeta
from fedmeta.runs.tasks import federation_of
from tests.convex.problems import SOURCES, convex


def federation(source, **data):
    return federation_of(convex(source, {f"data.{key}": value for key, value in data.items()}))


@pytest.mark.parametrize("source", SOURCES)
def test_optima_lie_at_the_spread_around_a_centre_at_its_distance(source):
    problems = federation(source, clients=1000, dimension=4, spread=0.5, centre=3.0)
    offsets = np.array([problems.optimum(client) for client in problems.training]) - 3 / np.sqrt(4)
    np.testing.assert_allclose(np.linalg.norm(offsets, axis=1), 0.5)
    assert np.abs(offsets.mean(0)).max() < 4 * 0.25 / np.sqrt(len(offsets))


def test_quadratic_records_scatter_around_the_optimum_by_the_noise():
    problems = federation("quadratic", records=10_000, noise=0.2)
    client = problems.training[0]
    records = problems.records(client)
    assert (len(records), records.windows.shape, records.windows.dtype) == (10_000, (10_000, 5), np.float32)
    np.testing.assert_allclose(records.windows.mean(0), problems.optimum(client), atol=4 * 0.2 / 100)
    np.testing.assert_allclose(records.windows.std(0), 0.2, rtol=0.03)


def test_logistic_features_decay_and_the_optimum_zeroes_the_gradient():
    problems = federation("logistic", records=40_000)
    client = problems.training[0]
    windows = problems.records(client).windows.astype(float)
    features, labels = windows[:, :-1], windows[:, -1]
    assert set(labels) == {0, 1}
    np.testing.assert_allclose(features.std(0) / features[:, 0].std(), 1 / np.arange(1, 6), rtol=0.02)
    assert np.square(features).mean() == pytest.approx(1, rel=0.02)

    def largest_z_score(weights):
        gradients = (expit(features @ weights) - labels)[:, None] * features
        return np.abs(gradients.mean(0) / gradients.std(0)).max() * np.sqrt(len(labels))

    assert largest_z_score(problems.optimum(client)) < 4 < largest_z_score(1.2 * problems.optimum(client))


@pytest.mark.parametrize("source", SOURCES)
def test_records_depend_on_the_seed_and_the_client_alone(source):
    first = federation(source).records("client-3").windows
    assert (federation(source, clients=99, records=20).records("client-3").windows[:10] == first).all()
    assert (federation(source, seed=1).records("client-3").windows != first).any()
    assert (federation(source).records("client-4").windows != first).any()


def test_sizes_are_listed_or_vary():
    listed = federation("quadratic", clients=None, records=[3, 7, 5])
    assert [len(listed.records(f"client-{index}")) for index in range(3)] == [3, 7, 5]
    varied = federation("logistic", records=None)
    sizes = [varied.size(client) for client in varied.training]
    assert sizes == [len(varied.records(client)) for client in varied.training]
    assert len(set(sizes)) > 5


def test_the_fingerprint_follows_every_key():
    changes = [{}, {"seed": 1}, {"spread": 0.4}, {"centre": 2.0}, {"noise": 0.5}, {"dimension": 6}, {"records": 11}]
    assert len({federation("quadratic", **change).fingerprint for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("source", "overrides", "reason"),
    [
        ("logistic", {"data.noise": 1.0}, "data.noise is for 'quadratic', and data.source is 'logistic'"),
        ("phones", {}, "data.dimension is for 'quadratic' and 'logistic'"),
        ("quadratic", {"data.vocabulary": 50}, "data.vocabulary is for text"),
        ("quadratic", {"data.tokenizer": "words.json"}, "data.tokenizer is for text"),
        ("quadratic", {"data.spread": -1.0}, "data.spread is -1.0; it must be at least 0"),
        ("quadratic", {"data.records": 10**6, "data.dimension": 1000}, "a client can hold at most"),
        ("quadratic", {"model.hidden": 9}, "model.hidden does not apply .* one linear map"),
        ("logistic", {"client.windows": 2}, "client.windows does not apply .* one window"),
        ("logistic", {"client.embedding_rows": 0}, "client.embedding_rows does not apply .* no embedding table"),
        ("quadratic", {"client.adafest": {}}, "client.adafest does not apply .* no embedding table"),
    ],
)
def test_a_key_that_does_not_apply_is_refused_with_the_reason(source, overrides, reason):
    with pytest.raises(fedmeta.InputError, match=reason):
        fedmeta.plan(convex(source, overrides))
