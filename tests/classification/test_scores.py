import pytest
import torch
from scipy.stats import mannwhitneyu
from torch.nn import functional

from fedmeta.tasks.classification.scores import confusion, count_labels, label_figures
from fedmeta.tasks.task import added


def auc(scores, truth):
    return mannwhitneyu(scores[truth], scores[~truth]).statistic / (int(truth.sum()) * int((~truth).sum()))


def f1(said, truth):
    precision, recall = truth[said].float().mean(), said[truth].float().mean()
    return float(2 * precision * recall / (precision + recall))


@pytest.mark.parametrize("multiple", [False, True])
def test_the_counts_of_clients_add_up_to_the_figures_of_all_rows(multiple):
    random = torch.Generator().manual_seed(0)
    codes = torch.randint(8 if multiple else 3, (300,), generator=random)
    truth = (codes[:, None] >> torch.arange(3) & 1).bool() if multiple else functional.one_hot(codes).bool()
    logits = torch.randn(300, 3, generator=random) + truth - 0.5
    chances, said = (logits.sigmoid(), logits > 0) if multiple else (logits.softmax(1), logits == logits.amax(1, True))
    counts = added(
        count_labels(*each, multiple=multiple) for each in zip(logits.split(70), codes.split(70), strict=True)
    )
    loss = (
        functional.binary_cross_entropy(chances, truth.float()) if multiple else functional.cross_entropy(logits, codes)
    )
    assert label_figures(counts, 3) == pytest.approx(
        {
            "accuracy": float((said == truth).all(1).float().mean()),
            "macro_f1": sum(map(f1, said.T, truth.T)) / 3,
            "auc": sum(map(auc, chances.T, truth.T)) / 3,
            "loss": float(loss),
        },
        abs=2e-4,
    )


def test_a_class_that_a_site_lacks_is_left_out_of_its_means():
    logits = torch.tensor([[2.0, 0, -9], [0, 2, -9], [3, 0, -9]])
    counts = added([count_labels(logits, torch.tensor([0, 1, 1]), multiple=False)])
    assert confusion(counts, 3, multiple=False) == [[1, 0, 0], [1, 1, 0], [0, 0, 0]]
    assert label_figures(counts, 3)["macro_f1"] == pytest.approx(2 / 3)
    assert label_figures(counts, 3)["auc"] == pytest.approx(0.5)


def test_one_class_alone_has_no_auc_and_a_diverged_model_no_score():
    one = added([count_labels(torch.zeros(4, 2), torch.zeros(4), multiple=False)])
    assert label_figures(one, 2)["auc"] is None
    diverged = added([count_labels(torch.full((4, 2), torch.nan), torch.zeros(4), multiple=False)])
    assert set(label_figures(diverged, 2).values()) == {None}
