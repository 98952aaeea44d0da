"""For any request, the reader gives the frames and times of one plain decode from start to end."""

from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from road_aar.data.readers import pyav
from road_aar.data.readers.excerpt import Excerpt
from road_aar.data.readers.video import Video
from road_aar.errors import DamagedVideo
from tests.support import encode, moving

SIZE = (64, 96)
QUIET_X265 = "log-level=none:pools=none:"
# Each codec's containers, and its options with B-frames.
CODECS = {
    "libx264": (["mp4", "mov", "mkv", "ts", "flv", "avi", "h264"], {"x264-params": "bframes=3:b-adapt=0:open-gop=1"}),
    "libx265": (["mp4", "mkv", "ts", "hevc"], {"x265-params": QUIET_X265 + "bframes=3:b-adapt=0"}),
    "libvpx-vp9": (["webm", "mp4"], {"auto-alt-ref": "1", "cpu-used": "8"}),
    "libvpx": (["webm"], {"auto-alt-ref": "1", "lag-in-frames": "8"}),
    "libsvtav1": (["mp4", "mkv"], {"preset": "12"}),
    "mpeg4": (["mp4", "avi", "mkv"], {"bf": "2"}),
    "mpeg2video": (["ts", "mpg", "mkv"], {"bf": "2"}),
    "mjpeg": (["avi", "mov"], {}),
}
WITHOUT_B_FRAMES = {
    "libx264": {"bf": "0"},
    "libx265": {"x265-params": QUIET_X265 + "bframes=0"},
    "libsvtav1": {"preset": "12"},
}


def plain_decode(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def remux(source, target, restamp):
    """The same packets, each with the stamp that `restamp` gives its number, in tenths of a second."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(packet for packet in old.demux() if packet.size):
            packet.stream, packet.time_base = stream, Fraction(1, 10)
            packet.pts, packet.dts, packet.duration = restamp(number), restamp(number), 1
            new.mux(packet)
    return target


@st.composite
def videos(draw):
    codec = draw(st.sampled_from(list(CODECS)))
    container, rate = (
        draw(st.sampled_from(CODECS[codec][0])),
        draw(st.sampled_from([25] if codec == "mpeg2video" else [5, 10, 25])),
    )
    options = CODECS[codec][1] if draw(st.booleans()) else WITHOUT_B_FRAMES.get(codec, {})
    steps = np.ones(draw(st.integers(2, 40)), int)
    # These keep no time for each frame, or only times of decoding.
    if container not in ("h264", "hevc", "mpg") and not (container == "avi" and "mjpeg" not in codec):
        steps[draw(st.lists(st.integers(0, len(steps) - 1), max_size=3))] = draw(st.integers(2, 5))
    turned = container in ("mp4", "mov")
    return {
        "name": f"video.{container}",
        "codec": codec,
        "rate": rate,
        "ticks": (steps.cumsum() - steps[0]).tolist(),
        "rotation": draw(st.sampled_from([0, 90, 180, -90])) if turned else 0,
        "mirrored": turned and draw(st.booleans()),
        "g": str(draw(st.sampled_from([4, 9, 250]))),
        **options,
    }


@settings(max_examples=120)
@given(videos(), st.data())
def test_any_request_gives_the_frames_and_times_of_a_plain_decode(tmp_path_factory, options, data):
    options = dict(options)
    path = tmp_path_factory.mktemp("video") / options.pop("name")
    encode(
        path, moving(len(options["ticks"])), pixels="yuvj420p" if options["codec"] == "mjpeg" else "yuv420p", **options
    )
    expected = np.rot90(plain_decode(path), options["rotation"] // 90, (1, 2))[
        :, :, :: -1 if options["mirrored"] else 1
    ]
    assume(len(expected) == len(options["ticks"]))
    video = Video(path)
    assert (len(video), video.size, video.lost) == (len(expected), expected.shape[1:3], [])
    assert video.times[:-1] == pytest.approx(np.array(options["ticks"]) / options["rate"], abs=2e-3)
    for _ in range(3):
        positions = data.draw(st.lists(st.integers(0, len(expected) - 1), min_size=1, max_size=6))
        assert np.array_equal(video.read(positions, video.size), expected[positions])


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_stamps_in_the_order_of_decoding_do_not_scramble_the_frames(tmp_path, suffix):
    source = encode(tmp_path / "a.mp4", moving(30), g="10", **CODECS["libx264"][1])
    video = Video(remux(source, tmp_path / f"b.{suffix}", lambda number: number))
    for positions in ([*range(30)], [10], [11, 23]):
        assert np.array_equal(video.read(positions, SIZE), plain_decode(source)[positions])
    assert video.times == pytest.approx(np.arange(31) / 10)


@pytest.mark.parametrize("starts", [(0, 0, 0), (50, 7, 20), (0, 36_000, 0)], ids=["restarts", "goes back", "jumps"])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_joined_recordings_make_one_timeline(tmp_path, starts, codec):
    parts = [
        encode(
            tmp_path / f"{seed}.ts",
            moving(15, seed),
            codec,
            ticks=list(range(start + 5, start + 20)),
            **CODECS[codec][1],
        )
        for seed, start in enumerate(starts)
    ]
    (tmp_path / "all.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    video, expected = Video(tmp_path / "all.ts"), np.concatenate(list(map(plain_decode, parts)))
    assert (video.times, video.lost) == (pytest.approx(np.arange(46) / 10), [])
    for positions in ([*range(45)], [20], [14, 15, 44]):
        assert np.array_equal(video.read(positions, SIZE), expected[positions])


def decodes_without_complaint(path):
    """Zeros within a frame may be a valid code for another picture. No reader can notice that."""
    with suppress(av.FFmpegError), av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return not any(frame.is_corrupt for frame in container.decode(video=0))
    return False


@pytest.mark.parametrize("suffix", ["ts", "mp4"])
@pytest.mark.parametrize("share", [0.3, 0.55, 0.8])
def test_damage_costs_only_its_own_stretch(tmp_path, suffix, share):
    path = encode(tmp_path / f"a.{suffix}", moving(100), g="10", sc_threshold="0")
    expected, content = plain_decode(path), path.read_bytes()
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][int(share * 10)]
    place = key.pos + 188 * 3
    path.write_bytes(content[:place] + (b"" if suffix == "ts" else bytes(188)) + content[place + 188 :])
    if suffix == "mp4" and decodes_without_complaint(path):  # the encoder's bytes differ between CPUs
        path.write_bytes(content[: key.pos] + bytes(188) + content[key.pos + 188 :])
    video = Video(path)
    video.find_all_damage()
    ((start, end),) = video.lost
    assert start <= int(share * 10) < end <= start + 1.4
    sound = np.flatnonzero((video.times[:-1] < start - 0.01) | (video.times[:-1] > end - 0.01))
    assert np.array_equal(video.read(sound, SIZE), expected[np.round(10 * video.times[sound]).astype(int)])
    with pytest.raises(DamagedVideo, match=f"{start:.1f} to {end:.1f} s is lost"):
        Video(path).read(range(len(video)), SIZE)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_an_excerpt_is_decoded_from_the_key_frame_before_it(tmp_path, monkeypatch, suffix):
    path = encode(tmp_path / f"a.{suffix}", moving(200), g="10", sc_threshold="0")
    excerpt, starts, numbered = Excerpt(Video(path), 15.3, 17), [], pyav._numbered
    assert excerpt.size == SIZE
    monkeypatch.setattr(pyav, "_numbered", lambda source, *span: starts.append(span[:2]) or numbered(source, *span))
    assert np.array_equal(excerpt.read(range(len(excerpt)), SIZE), plain_decode(path)[153:170])
    assert starts == [(150, 150)]


@pytest.mark.parametrize(("matrix", "luma"), [("bt709", (0.2126, 0.0722)), ("smpte170m", (0.299, 0.114))])
def test_colours_follow_the_stated_matrix(tmp_path, matrix, luma):
    red, green, blue = colour = np.array([200, 60, 30]) / 255
    y = luma[0] * red + (1 - sum(luma)) * green + luma[1] * blue
    planes = np.array([16 + 219 * y, 128 + 112 * (blue - y) / (1 - luma[1]), 128 + 112 * (red - y) / (1 - luma[0])])
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0", "x264-params": f"colormatrix={matrix}"})
        stream.codec_context.height, stream.codec_context.width, stream.codec_context.pix_fmt = *SIZE, "yuv444p"
        pixels = np.tile(planes.round().astype(np.uint8)[:, None, None], (1, *SIZE))
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "yuv444p")), *stream.encode()])
    assert Video(tmp_path / "a.mp4").read([0], SIZE)[0, 9, 9] == pytest.approx(255 * colour, abs=2)


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "libx264"), ("avi", "mpeg4")])
def test_a_hole_that_the_container_skips_is_lost_and_later_frames_keep_their_times(tmp_path, suffix, codec):
    path = encode(tmp_path / f"a.{suffix}", moving(80), codec, g="10", sc_threshold="1000000000")
    expected, content = plain_decode(path), path.read_bytes()
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux()]
    first, after = places[33] + 20, places[46] + 20
    path.write_bytes(content[:first] + bytes(after - first) + content[after:])
    video = Video(path)
    ((start, end),) = video.lost
    assert 2.9 < start < 3.4 < 4.6 < end < 6.1
    last_second = Excerpt(video, 7, 8)
    assert np.array_equal(last_second.read(range(len(last_second)), SIZE), expected[70:])
