from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.previews import BoundedFolder


@given(sizes=st.lists(st.integers(1, 100), min_size=1, max_size=12))
def test_the_folder_stays_within_its_size_and_holds_the_newest(tmp_path_factory, sizes):
    path = tmp_path_factory.mktemp("kept")
    folder = BoundedFolder(path, 100)
    for number, size in enumerate(sizes):
        folder.write(digest(number), bytes(size))
        assert sum(file.stat().st_size for file in path.iterdir()) <= 100
        assert folder.read(digest(number)) == bytes(size)


def test_the_least_recently_used_file_goes_even_after_a_restart_and_other_files_stay(tmp_path):
    (tmp_path / "mine.jpg").write_bytes(bytes(500))
    for name in "abc":
        BoundedFolder(tmp_path, 100).write(digest(name), bytes(30))
    folder = BoundedFolder(tmp_path, 100)
    folder.read(digest("a"))
    folder.write(digest("d"), bytes(30))
    assert [name for name in "abcd" if folder.find(digest(name))] == ["a", "c", "d"]
    assert (tmp_path / "mine.jpg").exists()
    assert folder.find("mine.jpg") is None
