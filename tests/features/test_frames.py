import numpy as np

from acp_retrieval.features.frames import Frames


def at(*items):
    times = np.array([time for item in items for time in item], float)
    return Frames(np.zeros((len(times), 1)), times, np.array(list(map(len, items))))


def test_each_frame_takes_the_nearest_clip_of_its_own_item():
    frames, clips = at([np.nan] * 2, [0.5, 4, 99], [0.1, 8]), at([], [1, 6], [90])
    assert clips.nearest_to(frames).tolist() == [-1, -1, 0, 1, 1, 2, 2]


def test_crops_pair_in_their_order():
    crops = at([np.nan] * 3, [2.0], [np.nan] * 3)
    assert crops.nearest_to(crops).tolist() == list(range(7))
