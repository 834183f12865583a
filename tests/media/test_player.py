"""Ready clips and cut ones look as they do in a player."""

import io
import struct
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
from support.footage import (
    BLUE,
    CORNERS,
    GREEN,
    GREY,
    HLG,
    PQ,
    RED,
    add_sound,
    add_video,
    box,
    coded,
    corners,
    film,
    joined,
    muxed,
    quarters,
    tone,
    with_box,
    with_edit,
)
from support.numbered import numbers_in, write_numbered_mp4
from support.suites import clip_bytes, frame_index

from stou.clips.mp4 import cut_mp4, mp4_corrections, mp4_length_s
from stou.errors import MediaError
from stou.media.encoder import slideshow
from stou.media.frames import encode_jpeg, examine_clip, sample_video

TEN_BIT = "yuv420p10le"


@pytest.fixture(params=["ready", "cut"])
def seen(request, tmp_path):
    """The images that a model gets of a file, as a clip or as a recording to cut from."""

    def images(data, end_s=2):
        if request.param == "cut":
            (tmp_path / "a.mp4").write_bytes(data)
            data = cut_mp4(tmp_path / "a.mp4", 0, end_s).mp4
        return sample_video(data, 1).images()

    return images


def looks_like(image, colours=CORNERS, within=8):
    assert corners(image) == pytest.approx(np.array(colours), abs=within)


def pixels_of(aspect):
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", aspect)


def turned(degrees, mirrored=False):
    return lambda stream: stream.set_display_rotation(degrees, hflip=mirrored)


@pytest.mark.parametrize(
    ("coding", "within"),
    [
        ({"transfer": PQ, "primaries": 9, "matrix": 9, "form": TEN_BIT}, 8),
        ({"transfer": HLG, "primaries": 9, "matrix": 9, "form": TEN_BIT}, 18),
        ({"transfer": PQ, "primaries": 12, "matrix": 1, "form": TEN_BIT, "full": True}, 8),
        ({"transfer": 14, "primaries": 9, "matrix": 9, "form": TEN_BIT}, 8),
        ({"transfer": 1, "primaries": 12, "matrix": 1}, 8),
        ({"transfer": 1, "primaries": 1, "matrix": 1}, 5),
        ({"transfer": 1, "primaries": 1, "matrix": 1, "full": True, "form": TEN_BIT}, 5),
        ({"transfer": 6, "primaries": 6, "matrix": 6, "full": True}, 5),
    ],
    ids=["PQ", "HLG", "PQ in P3", "BT.2020", "P3", "BT.709", "full 709", "full 601"],
)
def test_colours(seen, coding, within):
    looks_like(seen(film(coded(quarters(), **coding)))[0], within=within)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_shadows_and_highlights_of_hdr_stay_apart(seen, transfer):
    greys = quarters(colours=[[level] * 3 for level in (20, 255, 350, 500)])
    [shadow, white, bright, glare] = corners(
        seen(film(coded(greys, transfer, 9, 9, form=TEN_BIT)))[0]
    )[:, 1]
    assert shadow == pytest.approx(20, abs=4)
    assert 215 < white < bright - 5 < glare - 10


def test_hdr_of_an_odd_size(seen):
    frame = coded(quarters(97, 65), PQ, 9, 9, form="yuv444p10le")
    looks_like(seen(film(frame))[0])


@pytest.mark.parametrize("form", ["mp4", "matroska"])
def test_wide_pixels_give_16_to_9(seen, form):
    [image, _] = seen(film(coded(quarters(240, 180)), form, prepare=pixels_of(Fraction(4, 3))))
    assert image.size == (320, 180)
    looks_like(image)


def test_wide_pixels_that_only_the_container_states_are_widened_before_the_turn(seen):
    data = film(coded(quarters(240, 180)), prepare=turned(90))
    [image, _] = seen(with_box(data, box(b"pasp", struct.pack(">II", 4, 3))))
    assert image.size == (180, 320)
    looks_like(image, [GREEN, GREY, RED, BLUE])


def test_absurd_pixels_are_refused(seen):
    data = with_box(film(coded(quarters(640, 480))), box(b"pasp", struct.pack(">II", 200, 1)))
    with pytest.raises(MediaError, match="larger than 8K"):
        seen(data)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_all_eight_orientations(seen, degrees, mirrored):
    expected = np.rot90(quarters(), degrees // 90)[:, :: -1 if mirrored else 1]
    [image, _] = seen(film(coded(quarters()), prepare=turned(degrees, mirrored)))
    assert image.size == expected.shape[1::-1]
    looks_like(image, corners(expected))


def test_a_tilt(seen):
    pixels = np.asarray(seen(film(coded(quarters(96, 96)), prepare=turned(45)))[0], int)
    assert pixels.shape[0] == pytest.approx(136, abs=2)
    assert pixels[[34, 68], [68, 34]] == pytest.approx(np.array([GREEN, RED]), abs=8)


def test_a_containers_crop(seen):
    padded = np.pad(quarters(), [(4, 28), (300, 20), (0, 0)], constant_values=255)
    aperture = box(b"clap", struct.pack(">8i", 96, 1, 64, 1, 140, 1, -12, 1))
    [image, _] = seen(with_box(film(coded(padded)), aperture))
    assert image.size == (96, 64)
    assert np.abs(np.asarray(image) - quarters()).mean() < 8


def test_interlaced_motion_has_no_comb(seen):
    pictures = np.full((10, 64, 96, 3), 30.0)
    for field in range(20):
        pictures[field // 2, 1 - field % 2 :: 2, 4 * field : 4 * field + 12] = 220
    options = {"flags": "+ildct+ilme", "x264-params": "bff=1", "crf": "10"}
    images = seen(film([coded(picture) for picture in pictures], options=options))
    grey = np.asarray(images[1].convert("L"), int)
    assert len(images) == 2
    assert np.abs(np.diff(grey[8:-8], axis=0)).max() < 40
    assert np.flatnonzero(grey[32] > 125).tolist() == list(range(40, 52))


def see_through(alphas):
    pixels = quarters(colours=[(*colour, a) for colour, a in zip(CORNERS, alphas, strict=True)])
    return film(av.VideoFrame.from_ndarray(pixels.astype(np.uint8), "rgba"), "mov", codec="png")


def test_what_is_transparent_is_black(seen):
    looks_like(seen(see_through([255, 0, 128, 255]))[0], [RED, (0, 0, 0), (16, 16, 100), GREY])


def test_parts_of_other_shapes_and_codings_fit_the_first(seen):
    parts = [
        coded(quarters(), matrix=6),
        coded(quarters(), matrix=1, full=True),
        coded(quarters(192, 128), PQ, 9, 9),
        coded(quarters(64, 96), matrix=1),
    ]
    images = seen(joined(*parts), end_s=8)
    assert [image.size for image in images] == [(96, 64)] * 8
    for image in images[:6]:
        looks_like(image, within=12)
    assert np.asarray(images[7])[:, :20].max() < 12
    looks_like(images[7].crop((27, 0, 69, 64)), within=12)


def track(colours, default):
    def prepare(stream):
        stream.disposition = int(default)

    return partial(add_video, frames=[coded(quarters(colours=colours))] * 10, prepare=prepare)


def cover(container):
    def prepare(stream):
        stream.disposition = av.stream.Disposition.attached_pic.value

    picture = coded(quarters(400, 400, [GREY] * 4), form="yuvj420p", full=True)
    return add_video(container, [picture], "mjpeg", prepare=prepare)


@pytest.mark.parametrize("other", [track([GREY] * 4, default=False), cover], ids=["track", "cover"])
def test_the_default_track_is_shown(seen, other):
    looks_like(seen(muxed("mp4", other, track(CORNERS, default=True)))[1])


def test_cover_art_is_no_video(seen):
    with pytest.raises(MediaError, match="has no video stream"):
        seen(muxed("mp4", partial(add_sound, samples=tone()), cover))


@pytest.mark.parametrize(
    ("frames", "start_s", "end_s"), [(100, 0, 4), (100, 5, 10), (100, 3, 6), (1300, 60, 65)]
)
def test_an_edit_list_shows_its_part(frames, start_s, end_s):
    data = with_edit(clip_bytes(frames, 10), start_s, end_s)
    video = sample_video(data, 1)
    assert [frame_index(jpeg) for jpeg in video.jpegs] == list(range(10 * start_s, 10 * end_s, 10))
    assert examine_clip(data).length_s == end_s - start_s


def test_a_trimmed_recording_is_cut_by_its_own_clock(tmp_path):
    path = write_numbered_mp4(tmp_path / "a.mp4", audio_start_s=None)
    path.write_bytes(with_edit(path.read_bytes(), 2, 4))
    assert mp4_length_s(path) == 2
    assert numbers_in(cut_mp4(path, 0, 2).mp4) == list(range(60, 120))


FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}


@pytest.mark.parametrize(
    ("form", "muxing"),
    [("mp4", FRAGMENTS), ("mp4", {"movflags": "frag_keyframe"}), ("matroska", {"live": "1"})],
)
def test_files_that_were_written_as_a_stream(seen, tmp_path, form, muxing):
    data = film([coded(quarters())] * 20, form, muxing, options={"g": "5", "bf": "0"})
    assert len(seen(data, end_s=4)) == 4
    assert examine_clip(data).length_s == pytest.approx(4)


@pytest.mark.parametrize("form", ["mpegts", "flv", "avi"])
def test_other_containers_under_a_clips_name(form):
    frames = [coded(quarters(colours=np.roll(CORNERS, n // 5, 0))) for n in range(15)]
    images = sample_video(film(frames, form, options={"bf": "0"}), 1).images()
    assert len(images) == 3
    for second, image in enumerate(images):
        looks_like(image, np.roll(CORNERS, second, 0))


def noise(count):
    return [coded(p * 255) for p in np.random.default_rng(0).random((count, 64, 96, 3))]


@pytest.mark.parametrize(("form", "muxing"), [("mp4", FRAGMENTS), ("avi", None)])
def test_being_cut_off_between_frames_is_still_refused(form, muxing):
    data = film(noise(20), form, muxing, options={"bf": "0"})
    with av.open(io.BytesIO(data)) as container:
        end = [packet.pos for packet in container.demux()][12]
    with pytest.raises(MediaError, match=r"is cut off after 12 of (15|20) frames"):
        sample_video(data[: end - 8 * (form == "avi")], 1)


def test_half_a_matroska_file_is_named():
    data = film(noise(30), "matroska")
    assert sample_video(data, 1).doubt == ""
    assert "of its 6.0 s, so it may be cut off" in sample_video(data[: len(data) // 2], 1).doubt


def dolby(profile):
    return box(b"dvcC", bytes([1, 0, profile << 1, 0x0D]) + bytes(20))


SPHERE = box(
    b"sv3d",
    box(b"svhd", bytes(5)) + box(b"proj", box(b"prhd", bytes(16)) + box(b"equi", bytes(20))),
)


@pytest.mark.parametrize(
    ("coding", "extra", "doubt"),
    [
        ({}, dolby(5), "is Dolby Vision profile 5"),
        ({}, SPHERE, "is 360° or fisheye"),
        ({}, box(b"st3d", bytes(4) + b"\2"), "is 3D video"),
        ({}, box(b"colr", b"prof" + bytes(128)), "has an ICC profile"),
        ({"transfer": 9}, b"", "has a rare colour"),
        ({"matrix": 14}, b"", "has a rare colour"),
        ({}, dolby(8), ""),
        ({}, box(b"st3d", bytes(5)), ""),
    ],
    ids=["Dolby 5", "360", "3D", "ICC", "log", "ICtCp", "Dolby 8", "2D"],
)
def test_what_cannot_be_made_right_is_told(tmp_path, coding, extra, doubt):
    (path := tmp_path / "a.mp4").write_bytes(with_box(film(coded(quarters(), **coding)), extra))
    for found in (sample_video(path.read_bytes(), 1).doubt, mp4_corrections(path).doubt):
        assert found.startswith(doubt)
        assert bool(found) == bool(doubt)
    assert cut_mp4(path, 0, 2).frames == 10


def test_webm_transparency_is_told():
    frame = coded(quarters(), form="yuva420p")
    assert "transparency" in sample_video(film(frame, "webm", codec="libvpx-vp9"), 1).doubt


def assert_untouched(data):
    """Stored calls were made with these bytes: PyAV's conversion, Pillow's turn, and JPEG."""
    video = sample_video(data, 1)
    with av.open(io.BytesIO(data)) as container:
        frames = {round(frame.time, 3): frame for frame in container.decode(video=0)}
    chosen = [frames[time_s] for time_s in video.times_s]
    images = [frame.to_image().rotate(frame.rotation, expand=True) for frame in chosen]
    assert video.jpegs == tuple(map(encode_jpeg, images))
    assert (video.id.rendering, video.doubt) == (0, "")


@pytest.mark.parametrize(
    "make",
    [
        lambda: film(coded(quarters(1280, 720))),
        lambda: film(coded(quarters(), 1, 1, 1, full=True), "webm", codec="libvpx-vp9"),
        lambda: film(coded(quarters(), 6, 5, 6, form=TEN_BIT), prepare=turned(90)),
        lambda: film(coded(quarters(), 13, 1, 1), prepare=pixels_of(Fraction(1280, 1281))),
        lambda: see_through([255] * 4),
    ],
    ids=["untagged HD", "VP9", "turned PAL", "nearly square pixels", "opaque"],
)
def test_plain_frames_keep_their_bytes(make):
    assert_untouched(make())


def test_real_plain_frames_keep_their_bytes(footage):
    assert_untouched(footage.read_bytes())


def test_a_slideshow_states_its_matrix():
    with av.open(io.BytesIO(slideshow(sample_video(film(coded(quarters())), 1)))) as container:
        frame = next(container.decode(video=0))
    assert frame.colorspace == 6
    looks_like(frame.to_image())
