import numpy as np

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.retriever import zero_shot

WIDTH = 64


def clip(rng, frames):
    """A scene, and noisy frames of it."""
    scene = unit(rng.normal(size=(1, WIDTH)))
    return scene, unit(scene + 0.06 * rng.normal(size=(frames, WIDTH))).astype(np.float32)


def videos(*frames):
    means = unit(np.array([own.mean(axis=0) for own in frames]))
    return zero_shot(WIDTH).embed_gallery(means, np.vstack(frames), np.array([len(own) for own in frames]))


def test_a_frame_in_its_context_is_nearer_to_its_scene():
    scene, frames = clip(np.random.default_rng(0), 8)
    assert (videos(frames).frames @ scene.T > frames @ scene.T + 0.02).all()


def test_a_short_clip_inside_a_long_video_scores_as_it_does_alone_and_is_located():
    rng, scoring = np.random.default_rng(0), zero_shot(WIDTH).scoring
    (scene, short), (_, before), (_, after) = (clip(rng, frames) for frames in (2, 12, 16))
    gallery = videos(short, np.vstack([before, short, after]))
    alone, inside = scoring.scores(scene, gallery)[0]
    assert abs(inside - alone) < 1e-5
    assert scoring.best_frames(scene[0], gallery)[1] in (12, 13)
