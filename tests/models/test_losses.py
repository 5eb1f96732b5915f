"""Each loss against a small case worked out without it."""

from math import exp, log

import pytest
import torch
from sklearn.metrics import mutual_info_score

from acp_retrieval.models.losses import (
    contrastive_loss,
    coral_loss,
    dann_loss,
    keel_loss,
    mmd_loss,
    mutual_information,
    ranking_loss,
)

AXES = torch.eye(2)
TEXTS = torch.tensor([[0.8, 0.6], [1.0, 0.0]])  # against AXES, s = [[0.8, 1], [0.6, 0]]


def test_ranking_loss_adds_the_hinges_of_both_directions():
    first_pair = (0.1 + 1 - 0.8) + 0  # its other hinge, 0.1 + 0.6 - 0.8, is negative
    second_pair = (0.1 + 0.6 - 0) + (0.1 + 1 - 0)
    assert ranking_loss(AXES, TEXTS, 0.1).item() == pytest.approx((first_pair + second_pair) / 2)


def test_ranking_loss_is_zero_once_the_margin_is_met():
    assert ranking_loss(AXES, AXES, 0.9).item() == 0


def test_contrastive_loss_averages_four_two_way_choices():
    leads = [0.8 - 1, 0 - 0.6, 0.8 - 0.6, 0 - 1]
    expected = sum(log(1 + exp(-lead / 0.5)) for lead in leads) / 4
    assert contrastive_loss(AXES, TEXTS, 0.5).item() == pytest.approx(expected)


def test_keel_loss_is_the_divergence_from_keels_to_prototypes():
    keels, prototypes = torch.tensor([[0.5, 0.5], [0.2, 0.8]]), torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    expected = (0.5 * log(0.5 / 0.9) + 0.5 * log(0.5 / 0.1) + 0) / 2
    assert keel_loss(keels.log(), prototypes.log()).item() == pytest.approx(expected)


def test_mutual_information_of_hard_assignments_matches_scikit_learn():
    y, a = [0, 0, 1, 1, 2, 2, 2], [0, 0, 0, 1, 1, 1, 0]
    found = mutual_information(torch.eye(3)[y], torch.eye(2)[a])
    assert found.item() == pytest.approx(mutual_info_score(y, a), abs=1e-6)


def test_mutual_information_of_soft_assignments_uses_their_joint_table():
    found = mutual_information(AXES, torch.tensor([[0.8, 0.2], [0.2, 0.8]]))
    assert found.item() == pytest.approx(0.8 * log(0.4 / 0.25) + 0.2 * log(0.1 / 0.25), abs=1e-6)


def test_coral_loss_compares_covariances_and_ignores_means():
    source, target = torch.tensor([[1.0, 0], [-1, 0]]), torch.tensor([[5.0, 2], [5, 0]])
    assert coral_loss(source, target).item() == pytest.approx(2**2 + 2**2)


def test_mmd_between_two_points_follows_from_their_kernel():
    kernel = (exp(-4) + exp(-2) + exp(-1)) / 3
    assert mmd_loss(AXES[:1], AXES[1:]).item() == pytest.approx(2 - 2 * kernel)


def test_dann_trains_the_critic_and_reverses_the_gradient_of_the_embeddings():
    source, weight = torch.tensor([[1.0]], requires_grad=True), torch.tensor(2.0, requires_grad=True)
    loss = dann_loss(source, torch.tensor([[0.0]]), lambda rows: weight * rows)
    loss.backward()
    mistaken = 1 / (1 + exp(-2))
    assert loss.item() == pytest.approx((log(1 + exp(2)) + log(2)) / 2)
    assert weight.grad.item() == pytest.approx(mistaken / 2)
    assert source.grad.item() == pytest.approx(-mistaken)
