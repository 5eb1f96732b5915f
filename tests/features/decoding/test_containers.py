import pytest

from acp_retrieval.features.decoding import containers
from acp_retrieval.features.decoding.footage import open_footage
from acp_retrieval.features.decoding.pieces import Probe
from acp_retrieval.features.decoding.pool import first_timestamp, probe
from acp_retrieval.features.files import MediaFile
from tests.features.media import frames_seen, numbered, write_video

CODECS = {"ts": "libx264", "m2ts": "libx264", "vob": "mpeg2video"}
WRAP = 2**33 / 90_000  # seconds, after which an MPEG clock is back at zero


def recording(path, *parts):
    """Parts of two seconds at 25 frames a second, joined byte for byte. Each is a start and its options."""
    content = b""
    for index, (start, options) in enumerate(parts):
        size = options.pop("size", (64, 48))
        frames = [numbered(number, size) for number in range(50 * index, 50 * index + 50)]
        muxer = {"output_ts_offset": str(start)} | options
        content += write_video(path, frames, 25, CODECS[path.suffix[1:]], muxer=muxer).read_bytes()
    path.write_bytes(content)
    return path


def assert_plays_through(path, parts):
    assert list(probe([MediaFile.at(path)])) == [
        Probe(video=True, duration=pytest.approx(2 * parts, abs=0.1))
    ]
    assert frames_seen(path) == pytest.approx([12 + 25 * n for n in range(2 * parts)], abs=2)


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(
    "starts",
    [(1, 1), (500, 1), (1, 2), (1, 120), (1, 1, 50_000)],
    ids=["restart", "back", "slip", "jump", "both"],
)
def test_a_recording_plays_through_whatever_its_clock_does(tmp_path, suffix, starts):
    path = recording(tmp_path / f"tape.{suffix}", *((start, {}) for start in starts))
    assert_plays_through(path, len(starts))


def test_a_clock_may_wrap_around(tmp_path):
    assert_plays_through(recording(tmp_path / "tape.ts", (WRAP - 1, {})), 1)


@pytest.mark.parametrize("change", [{"size": (96, 64)}, {"mpegts_start_pid": "900"}])
def test_joined_recordings_may_differ_in_size_and_stream_number(tmp_path, change):
    assert_plays_through(recording(tmp_path / "tape.ts", (1, {}), (1, change)), 2)


def test_a_hole_of_zeros_in_a_recording_is_passed_over(tmp_path):
    content = recording(tmp_path / "tape.ts", (1, {}), (60, {})).read_bytes()
    join = content.index(content[:3], len(content) // 2 - 5 * 188)
    (tmp_path / "tape.ts").write_bytes(content[:join] + bytes(188 * 1000) + content[join:])
    assert_plays_through(tmp_path / "tape.ts", 2)


def test_a_slide_show_has_no_jumps(tmp_path):
    path = write_video(tmp_path / "slides.ts", 6, times=[0, 5, 10, 15, 20, 25], options={"bf": "0"})
    assert frames_seen(path, 0, 20, max_frames=4) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("starts", "read_whole"), [((1, 3, 5), False), ((1, 3, 1), True), ((1, 90, 92), True)]
)
def test_a_large_recording_is_read_whole_only_if_samples_of_its_clock_disagree(
    tmp_path, monkeypatch, starts, read_whole
):
    path = recording(tmp_path / "large.ts", *((start, {"muxrate": "16000000"}) for start in starts))
    monkeypatch.setattr(containers, "_SAMPLED_ABOVE_BYTES", 0)
    monkeypatch.setattr(containers, "_SAMPLE_BYTES", 1 << 20)
    reads, runs = [], containers._runs
    monkeypatch.setattr(containers, "_runs", lambda *arguments: reads.append(arguments) or runs(*arguments))
    with open_footage(MediaFile.at(path), lambda: None) as video:
        assert video.duration == pytest.approx(6, abs=0.1)
    assert bool(reads) == read_whole


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_the_first_timestamp_is_where_a_player_starts(tmp_path, suffix):
    path = write_video(
        tmp_path / f"late.{suffix}", 5, times=[30 + n / 10 for n in range(5)], options={"bf": "0"}
    )
    assert first_timestamp(MediaFile.at(path)) == pytest.approx(30)
    assert first_timestamp(MediaFile.at(tmp_path / "gone.mp4")) == 0
