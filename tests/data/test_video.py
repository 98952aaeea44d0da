import numpy as np
import pytest

from road_aar.data.discovery import find_clips
from road_aar.data.readers.base import frame_positions_at
from road_aar.data.readers.video import Video
from road_aar.errors import UserError
from tests.support import encode

SIZE = (64, 96)
POSITIONS = [0, 1, 17, 18, 33, 58, 59]


def numbered(count=60):
    """The top half shows the frame's number in binary. The bottom left quarter is white."""
    frames = np.zeros((count, *SIZE, 3), np.uint8)
    frames[:, :32] = 255 * (np.arange(count)[:, None] >> np.arange(6) & 1).repeat(16, 1)[:, None, :, None]
    frames[:, 32:, :48] = 255
    return frames


def numbers(frames):
    assert (frames[:, 48, 20] > 200).all() and (frames[:, 48, 70] < 50).all()  # the right way up
    return ((frames[:, 16, 8::16, 0] > 127) @ (1 << np.arange(6))).tolist()


FILES = {
    "a.mp4": {},
    "hevc.mov": {"codec": "libx265", "x265-params": "log-level=none"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mp4": {"codec": "libsvtav1"},
    "dash.ts": {},
    "old.avi": {"codec": "mpeg4"},
    "b-frames.avi": {},
    "raw.h264": {},
    "groups.mkv": {"g": "12", "x264-params": "open-gop=1"},
    "Straße 交差点 10:30.MP4": {},
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_right_frames_at_the_right_times(name, tmp_path):
    video = Video(encode(tmp_path / name, numbered(), **FILES[name]))
    assert (len(video), video.size) == (60, SIZE)
    assert numbers(video.read(POSITIONS, SIZE)) == POSITIONS
    assert video.times == pytest.approx(np.arange(61) / 10, abs=1e-3)


@pytest.mark.parametrize("reader", ["pyav", "decord"])
@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotated_video_is_set_upright(reader, degrees, tmp_path):
    pytest.importorskip("av" if reader == "pyav" else reader)
    video = Video(encode(tmp_path / "a.mp4", np.rot90(numbered(), -degrees // 90, (1, 2)), rotation=degrees), reader)
    assert video.size == SIZE
    assert numbers(video.read(POSITIONS, SIZE)) == POSITIONS


def test_pixels_that_are_not_square_are_not_distorted(tmp_path):
    video = Video(encode(tmp_path / "a.mp4", numbered()[:, :, ::2], stretch=2))
    assert np.abs(video.read(POSITIONS, SIZE).astype(int) - numbered()[POSITIONS]).mean() < 8


def test_a_variable_rate_is_followed(tmp_path):
    stamps = [*range(0, 1000, 25), *range(1000, 5000, 200)]
    video = Video(encode(tmp_path / "a.mp4", numbered(), stamps=stamps))
    assert numbers(video.read(frame_positions_at(video, np.array([0.5, 1.0, 1.19, 3.0])), SIZE)) == [20, 40, 40, 50]


def test_a_recording_may_begin_between_key_frames(tmp_path):
    path = encode(tmp_path / "a.ts", numbered(), g="20", sc_threshold="0")
    path.write_bytes(path.read_bytes()[188 * 12 :])
    video = Video(path)
    assert numbers(video.read(range(len(video)), SIZE)) == list(range(20, 60))


@pytest.mark.parametrize("name", ["a.mp4", "vp9.webm", "hevc.mov"])
def test_both_readers_give_the_same_frames(name, tmp_path):
    pytest.importorskip("decord")
    frames = (numbered() * np.array([0.9, 0.5, 0.2])).astype(np.uint8)
    path = encode(tmp_path / name, frames, **FILES[name])
    first, second = (Video(path, reader).read(POSITIONS, SIZE).astype(int) for reader in ("pyav", "decord"))
    assert np.abs(first - second).max() <= 2


def test_decord_names_the_way_on_for_a_file_that_it_refuses(tmp_path):
    pytest.importorskip("decord")
    with pytest.raises(UserError, match="--reader pyav"):
        Video(encode(tmp_path / "av1.mp4", numbered(), "libsvtav1"), "decord").read([0], SIZE)


@pytest.mark.parametrize("share", [0, 0.6, 0.97])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("index-first.mp4", {"container": {"movflags": "faststart"}}), ("a.mkv", {}), ("a.avi", {})],
)
def test_a_video_that_is_cut_short_is_named(cli, refused, trained, name, options, share, tmp_path):
    path = encode(tmp_path / name, np.random.default_rng(0).integers(0, 256, (60, *SIZE, 3), np.uint8), **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert f"{name} is cut short" in refused("recognize", trained, path)


def test_a_playlist_is_not_followed(tmp_path):
    encode(tmp_path / "other.mp4", numbered())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UserError, match="not a video"):
        Video(tmp_path / "list.mp4")


def test_a_folder_is_searched_past_thumbnails_hidden_files_and_loops(tmp_path):
    for name in ("day 1/b.MOV", "day 1/IMG_001.jpg", "a.ts", "._a.mp4", "notes.txt", "frames/1.jpg", "frames/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "day 1/loop").symlink_to(tmp_path)
    assert [clip.path for clip in find_clips(tmp_path)] == [
        tmp_path / name for name in ("a.ts", "day 1/b.MOV", "frames")
    ]
