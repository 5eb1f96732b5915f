from dataclasses import replace

import numpy as np
import pytest
import torch

from acp_retrieval.errors import DataError
from acp_retrieval.models.settings import METHODS, TrainSettings, comparison, recipe
from acp_retrieval.models.training.data import Validation
from acp_retrieval.models.training.methods import acp_losses

SHORT = {"steps": 12, "batch_size": 32}


@pytest.fixture(scope="module")
def world(make_world):
    return make_world()


@pytest.fixture(scope="module")
def memo():
    """For `world` alone. It spares each test the training of the unadapted model."""
    return {}


def same(world, first, second):
    def outputs(model):
        items = model.embed_items(world.data.target)
        return items, model.item_bias(items), model.embed_texts(world.queries)

    return all(map(np.array_equal, outputs(first), outputs(second), strict=True))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_to_search_the_target(world, memo, method):
    trained = world.train({"method": method, "batch_size": 64}, memo=memo)
    assert world.recall(trained.model) > 50  # chance is 1.7
    assert world.recall(trained.unadapted) > 50


def test_the_closed_form_start_searches_before_any_step(world, memo):
    assert world.recall(world.train({"steps": 0}, memo=memo).model) > 50
    assert world.recall(world.train({"steps": 0, "closed_form_start": False}, memo=memo).model) < 20


def test_source_only_is_acp_with_its_three_terms_off(world, memo):
    off = world.train({"method": "acp", "lambda_s": 0, "lambda_t": 0, "lambda_mi": 0, **SHORT}, memo=memo)
    source_only = world.train({"method": "source-only", **SHORT})
    assert same(world, off.model, source_only.model)


def test_source_only_does_not_depend_on_the_target(world):
    items = world.data.target[:20]
    other = replace(world, data=replace(world.data, target=items, target_keel_features=items))
    settings = {"method": "source-only", **SHORT}
    assert same(world, world.train(settings).model, other.train(settings).model)


@pytest.mark.parametrize("aligned", [False, True])
def test_every_row_of_the_comparison_is_a_different_model(make_world, aligned):
    world, memo = make_world(100, aligned=aligned), {}  # too few to hold out, so every step counts
    rows = comparison(TrainSettings(**SHORT), aligned)
    scores = set()
    for settings in rows.values():
        model = world.train(settings.model_dump(), memo=memo).model
        gallery = model.embed_gallery(world.data.target)
        scores.add(
            (model.scoring.scores(model.embed_texts(world.queries), gallery).tobytes(), not model.feedback)
        )
    assert len(scores) == len(rows)
    assert ("zero-shot" in rows) == aligned


def test_a_users_weights_never_turn_a_baseline_into_another_method():
    rows = comparison(TrainSettings(lambda_t=9, hubness=0.9, steps=7), aligned=False)
    assert recipe(rows["source-only"], aligned=False) == replace(METHODS["source-only"], steps=7)
    assert recipe(rows["acp"], aligned=False) == replace(METHODS["acp"], steps=7, lambda_t=9)


def test_the_seed_alone_decides_the_model_with_or_without_a_memo(world, memo):
    other_seed = world.train({"seed": 1, **SHORT}, memo=memo).model
    assert same(world, world.train(SHORT, memo=memo).model, world.train(SHORT).model)
    assert not same(world, world.train(SHORT, memo=memo).model, other_seed)


@pytest.mark.parametrize("method", ["acp-plus", "acp", "dann"])
def test_a_resumed_run_takes_only_the_remaining_steps_and_equals_an_unbroken_one(world, method):
    settings, checkpoints, steps = {"method": method, **SHORT}, [], []
    unbroken = world.train(settings, save=checkpoints.append, checkpoint_seconds=0)
    resumed = world.train(settings, resume=checkpoints[8], on_step=lambda done, _: steps.append(done))
    assert steps == [10, 11, 12]
    assert same(world, unbroken.model, resumed.model)
    assert resumed.steps.history == unbroken.steps.history


def test_a_truncated_or_foreign_checkpoint_means_starting_again(world):
    settings, checkpoints = {"method": "source-only", **SHORT}, []
    world.train(settings | {"seed": 1}, save=checkpoints.append, checkpoint_seconds=0)
    fresh = world.train(settings).model
    for checkpoint in checkpoints[5], checkpoints[5][:100]:
        assert same(world, world.train(settings, resume=checkpoint).model, fresh)


def test_history_has_a_falling_curve_for_each_of_the_papers_terms(world, memo):
    history = world.train({"method": "acp", "batch_size": 64}, memo=memo).steps.history
    assert set(history) == {"L_R", "L_s", "L_t", "L_mi", "held-out total", "held-out R@1"}
    assert history["L_R"][-1][1] < history["L_R"][0][1] / 2


def test_steps_that_worsen_the_held_out_pairs_are_discarded(world, memo):
    ruined = world.train({"learning_rate": 100, **SHORT}, memo=memo).model
    assert same(world, ruined, world.train({"steps": 0}, memo=memo).model)


def test_divergence_names_the_settings_to_lower(world):
    with pytest.raises(DataError, match=r"diverged.*train\.learning_rate"):
        world.train({"lambda_s": 1e39})


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_three_source_items_and_one_target_item_are_enough(make_world, method, aligned):
    world = make_world(3, 1, aligned)
    assert world.recall(world.train({"method": method, **SHORT}).model) == 100


def test_identical_items_and_captions_train_to_chance_and_not_to_nan(make_world):
    world = make_world(20, 10)
    fields = ("source", "captions", "target", "caption_keel_features", "target_keel_features")
    constant = {name: np.full_like(getattr(world.data, name), 0.25) for name in fields}
    world = replace(world, data=replace(world.data, **constant))
    assert world.recall(world.train(SHORT).model) == pytest.approx(10)


def test_aligned_features_are_compared_with_zero_shot_and_keep_its_accuracy(make_world):
    world = make_world(aligned=True)
    trained = world.train()
    np.testing.assert_allclose(trained.unadapted.embed_items(world.data.target), world.data.target, atol=1e-6)
    assert world.recall(trained.model) >= world.recall(trained.unadapted) - 5


def test_a_pretrained_space_sees_a_small_source_about_once(make_world):
    world, steps = make_world(aligned=True), []
    world.train({"batch_size": 100}, on_step=lambda done, _: steps.append(done))
    assert abs(100 * steps[-1] - len(world.data.captions)) < 100


def test_zero_shot_needs_aligned_features(world):
    with pytest.raises(DataError, match="needs an image-text model"):
        world.train({"method": "zero-shot"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": np.ones((1, 24))}, "at least 2 captioned source items"),
        ({"target": np.ones((60, 5))}, "24 dimensions but target features have 5"),
        ({"source": np.full((200, 24), np.nan)}, "Row 0 of the source features"),
    ],
)
def test_unusable_data_is_refused_with_its_cause(world, change, message):
    with pytest.raises(DataError, match=message):
        replace(world, data=replace(world.data, **change)).train()


def test_without_its_closed_form_start_acp_plus_trains_as_long_and_fast_as_acp():
    ablated = recipe(TrainSettings(closed_form_start=False), aligned=False)
    paper = recipe(TrainSettings(method="acp"), aligned=False)
    assert (ablated.steps, ablated.learning_rate) == (paper.steps, paper.learning_rate)
    assert recipe(TrainSettings(closed_form_start=False, steps=7), aligned=False).steps == 7


def test_captions_without_pictures_fill_the_bank_and_leave_the_encoders_alone(make_world):
    world = make_world(aligned=True)
    data, captions = world.data, np.vstack([world.data.captions, world.queries])
    owners = np.append(data.owners, np.full(len(world.queries), -1))
    more = replace(
        world, data=replace(data, captions=captions, caption_keel_features=captions, owners=owners)
    )
    first, second = (each.train({"lambda_s": 0, "lambda_mi": 0}).model for each in (world, more))
    np.testing.assert_array_equal(first.embed_items(data.target), second.embed_items(data.target))
    assert len(second.bank.captions) == len(captions)


def test_the_default_beats_source_only_on_a_shifted_target(make_world):
    world = make_world(sources=60, targets=400)
    trained = world.train()
    assert world.recall(trained.model) > world.recall(trained.unadapted) + 5


def test_an_image_text_models_defaults_follow_its_logit_scale(make_world):
    narrow, wide = (recipe(TrainSettings(), aligned=True, logit_scale=scale) for scale in (100, 20))
    for key in ("margin", "pair_temperature", "keel_hubness_temperature", "learning_rate"):
        assert getattr(wide, key) == pytest.approx(5 * getattr(narrow, key))
    world = make_world(20, 10, aligned=True)
    trained = replace(world, data=replace(world.data, logit_scale=20)).train()
    assert trained.model.scoring.temperature == trained.unadapted.scoring.temperature == 1 / 20


@pytest.mark.parametrize("method", ["acp", "acp-plus"])
def test_deeper_heads_of_any_size_learn_to_search(world, method):
    settings = {"method": method, "embedding_size": 12, "hidden_layers": [32, 24], "batch_size": 64}
    model = world.train(settings).model
    assert [layer.weights.shape[1] for layer in model.text.layers] == [32, 24, 12]
    assert model.embed_items(world.data.target).shape == (60, 12) and model.visual.layers[-1].weights.any()
    assert world.recall(model) > 50


def test_weight_decay_shrinks_the_heads(make_world):
    world, settings = make_world(100), {"method": "source-only", **SHORT}
    plain, decayed = (world.train(settings | {"weight_decay": decay}).model for decay in (0, 10))
    assert np.linalg.norm(decayed.visual.weights) < 0.8 * np.linalg.norm(plain.visual.weights)


def test_an_image_text_model_keeps_its_size(make_world):
    with pytest.raises(DataError, match="keeps its own size, which is 16"):
        make_world(aligned=True).train({"embedding_size": 8})


@pytest.mark.parametrize("hidden", [[], [16]])
def test_validation_keeps_the_step_at_which_it_was_best_and_gives_no_gradient(world, hidden):
    settings = {"method": "source-only", "hidden_layers": hidden, **SHORT}
    shuffled = np.random.default_rng(0).permutation(len(world.queries))
    validation = Validation(world.queries[shuffled], world.data.target, np.eye(len(shuffled), dtype=bool))
    plain, misled = world.train(settings), replace(world, data=replace(world.data, validation=validation))
    misled = misled.train(settings)
    step, best = max(misled.steps.history["validation MRR"], key=lambda point: point[1])
    assert misled.steps.kept == step != plain.steps.kept
    assert misled.steps.history["L_R"] == plain.steps.history["L_R"]
    cosines = misled.model.embed_texts(validation.captions) @ misled.model.embed_items(validation.items).T
    assert 100 * np.mean(1 / (cosines >= cosines.diagonal()[:, None]).sum(axis=1)) == pytest.approx(best)


def test_a_method_with_its_own_weights_and_random_numbers_resumes_exactly(world):
    class Noisy(torch.nn.Module):
        def __init__(self, size):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(size, size), torch.nn.BatchNorm1d(size), torch.nn.Dropout()
            )

        def forward(self, batch):
            return acp_losses(batch) | {"own": (self.layers(batch.v_s) - batch.l_s).square().sum()}

    settings, checkpoints = {"method": "mine:Noisy", **SHORT}, []
    unbroken = world.train(settings, own_method=Noisy, save=checkpoints.append, checkpoint_seconds=0)
    torch.rand(3)
    resumed = world.train(settings, own_method=Noisy, resume=checkpoints[4])
    assert same(world, unbroken.model, resumed.model) and resumed.steps.history == unbroken.steps.history
