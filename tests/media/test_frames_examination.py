import numpy as np
import pytest
from PIL import Image
from support.numbered import write_numbered_mp4

from stou.errors import MediaError
from stou.media.frames import ClipCheck, examine_clip, frame_is_blank, is_blank, sample_video


@pytest.mark.parametrize(("blank", "count"), [((), 0), (range(25, 40), 1), (range(90), 3)])
def test_length_and_blank_frames(tmp_path, blank, count):
    data = write_numbered_mp4(tmp_path / "a.mp4", range(90), blank=blank).read_bytes()
    assert examine_clip(data) == ClipCheck(frames=90, length_s=3, sampled=3, blank=count)
    assert is_blank(sample_video(data, 1)) == (count == 3)


def test_half_a_clip_is_refused(tmp_path):
    data = write_numbered_mp4(tmp_path / "a.mp4", audio_start_s=None).read_bytes()
    with pytest.raises(MediaError):
        examine_clip(data[: len(data) * 3 // 4])


def test_a_noisy_flat_frame_is_blank_but_a_dark_room_with_a_lamp_is_not():
    pixels = np.random.default_rng(0).integers(10, 16, (480, 640, 3), np.uint8)
    assert frame_is_blank(Image.fromarray(pixels))
    pixels[100:110, 200:210] = 120
    assert not frame_is_blank(Image.fromarray(pixels))
