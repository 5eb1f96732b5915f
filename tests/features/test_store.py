import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.errors import UserError
from acp_retrieval.features import store
from acp_retrieval.features.files import digest
from acp_retrieval.features.frames import Frames
from acp_retrieval.features.store import KEY, Table, write_shard

SPEC = {"name": "timm/some.model", "weights": "a"}


def keys(*numbers):
    return np.array([digest(number) for number in numbers], KEY)


def add(folder, numbers, precision="float32", spec=SPEC, offset=0, revision="r"):
    """Row n has n % 3 frames."""
    vectors = np.array([[number + offset, -number] for number in numbers], np.float32)
    return write_shard(
        folder, spec, precision, keys(*numbers), vectors, {"revision": revision}, frames(numbers)
    )


def frames(numbers):
    vectors = np.array([[number, frame] for number in numbers for frame in range(number % 3)]).reshape(-1, 2)
    return Frames(vectors, vectors @ [1, 0.25], np.array(numbers, int) % 3)


@given(st.lists(st.lists(st.integers(0, 30), min_size=1), min_size=1, max_size=4), st.data())
def test_rows_come_back_in_the_order_asked_however_they_were_sharded(tmp_path_factory, shards, data):
    folder = tmp_path_factory.mktemp("store")
    for numbers in shards:
        add(folder, numbers)
    written = sorted(set().union(*shards))
    wanted = data.draw(st.lists(st.sampled_from(written)))
    table = Table(folder, SPEC, ["float32"])
    assert table.read(keys(*wanted)).tolist() == [[number, -number] for number in wanted]
    assert np.flatnonzero(table.has(keys(*range(31)))).tolist() == written
    np.testing.assert_equal(vars(table.read_frames(keys(*wanted))), vars(frames(wanted)))
    assert table.frame_counts(keys(*wanted)).tolist() == [number % 3 for number in wanted]


def test_a_shard_of_format_1_has_rows_and_no_frames(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT_VERSION", 1)
        write_shard(tmp_path, SPEC, "float32", keys(1), np.ones((1, 2)), {"revision": "r"})
    add(tmp_path, [2])
    table = Table(tmp_path, SPEC, ["float32"])
    assert table.read(keys(1, 2)).tolist() == [[1, 1], [2, -2]]
    assert table.read_frames(keys(1, 2)).counts.tolist() == [0, 2]


def test_rows_made_with_other_weights_are_not_seen(tmp_path):
    add(tmp_path, [1, 2], revision="old")
    add(tmp_path, [1], revision="new", offset=0.5)
    old, new = (Table(tmp_path, SPEC, ["float32"], {"revision": name}) for name in ("old", "new"))
    assert (old.read(keys(1))[0, 0], new.read(keys(1))[0, 0]) == (1, 1.5)
    assert new.has(keys(1, 2)).tolist() == [True, False]
    assert old.fingerprint(keys(1)) != new.fingerprint(keys(1))
    assert Table(tmp_path, SPEC, ["float32"]).fingerprint(keys(2)) == old.fingerprint(keys(2))


def test_a_renamed_local_checkpoint_keeps_its_rows(tmp_path):
    local = SPEC | {"weights": "xxh3:0123"}
    store.write_shard(tmp_path, local, "float32", keys(1), np.ones((1, 2)), {"file": "before.pth"})
    assert Table(tmp_path, local, ["float32"], {}).has(keys(1)).all()
    assert not Table(tmp_path, local, ["float32"], {"prompt": "query: "}).has(keys(1)).any()


def test_a_shard_is_plain_hdf5_with_its_version_and_spec(tmp_path):
    with h5py.File(add(tmp_path, [1, 2])) as shard:
        assert shard.attrs["format_version"] == 2
        assert "timm/some.model" in shard.attrs["spec"]
        assert shard["vectors"][:].tolist() == [[1, -1], [2, -2]]


def test_writing_the_same_rows_again_adds_nothing(tmp_path):
    assert add(tmp_path, [1, 2]) == add(tmp_path, [1, 2])


def test_another_spec_or_precision_does_not_see_the_rows(tmp_path):
    add(tmp_path, [1], "int8")
    assert not Table(tmp_path, SPEC | {"weights": "b"}, ["int8"]).has(keys(1)).any()
    assert not Table(tmp_path, SPEC, ["float32"]).has(keys(1)).any()


def test_the_most_exact_row_wins_and_changes_the_fingerprint(tmp_path):
    add(tmp_path, [1, 2], "bfloat16", offset=0.5)
    table = Table(tmp_path, SPEC, ["float32", "bfloat16"])
    before = table.fingerprint(keys(1)), table.fingerprint(keys(2))
    add(tmp_path, [1], "float32")
    table.refresh()
    assert table.read(keys(1, 2))[:, 0].tolist() == [1, 2.5]
    assert table.fingerprint(keys(1)) != before[0]
    assert table.fingerprint(keys(2)) == before[1]


@given(st.floats(0, 1, exclude_max=True))
def test_one_flipped_bit_anywhere_loses_that_shard_alone(tmp_path_factory, place):
    folder = tmp_path_factory.mktemp("store")
    path, _ = add(folder, [1]), add(folder, [2])
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1
    path.write_bytes(content)
    table = Table(folder, SPEC, ["float32"])
    assert table.damaged == [path]
    assert table.has(keys(1, 2)).tolist() == [False, True]
    with pytest.raises(UserError, match="missing"):
        table.read(keys(1))


def test_a_large_table_opens_no_shard_again_but_still_finds_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_UNLISTED_SHARDS", 3)
    paths = [add(tmp_path, [number, number + 10]) for number in range(3)]
    Table(tmp_path, SPEC, ["float32"])
    paths[0].write_bytes(b"damaged")
    with monkeypatch.context() as patch:
        patch.setattr(store, "_read_contents", None)
        table = Table(tmp_path, SPEC, ["float32"])
    assert (table.damaged, table.has(keys(0, 1, 12)).tolist()) == (paths[:1], [False, True, True])
    np.testing.assert_equal(vars(table.read_frames(keys(11, 2))), vars(frames([11, 2])))
    (manifest,) = table.folder.glob(f"*{store.MANIFEST_SUFFIX}")
    manifest.write_bytes(manifest.read_bytes().replace(keys(1)[0], keys(5)[0]))
    assert Table(tmp_path, SPEC, ["float32"]).has(keys(1, 5)).tolist() == [True, False]


def test_a_users_file_among_the_shards_is_not_taken_for_damage(tmp_path):
    add(tmp_path, [1]).with_name("notes.h5").write_text("mine")
    assert Table(tmp_path, SPEC, ["float32"]).damaged == []


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT_VERSION", 3)
        add(tmp_path, [1])
    with pytest.raises(UserError, match="newer"):
        Table(tmp_path, SPEC, ["float32"])
