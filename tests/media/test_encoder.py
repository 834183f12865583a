from fractions import Fraction

import av
import numpy as np
from support.numbered import numbered_picture, numbers_in, pictures_in

from stou.media.encoder import ClipEncoder, SoundTrack


def test_pictures_of_changing_size_and_format_all_take_the_firsts():
    encoder = ClipEncoder(Fraction(30), audio_rate_hz=None)
    kinds = [(144, 64, "yuv420p10le"), (288, 128, "yuv420p"), (145, 65, "yuv444p")]
    for index, (width, height, pixel_format) in enumerate(kinds):
        picture = av.VideoFrame.from_ndarray(numbered_picture(index, width, height), "rgb24")
        encoder.add(picture.reformat(format=pixel_format))
    clip = encoder.finish().mp4
    assert numbers_in(clip) == [0, 1, 2]
    assert {picture.shape for picture in pictures_in(clip)} == {(64, 144, 3)}


def test_sound_blocks_join_despite_jitter_but_real_gaps_stay_silent():
    track = SoundTrack(Fraction(1), rate_hz=1000)
    for value, at_s in enumerate([-0.1, 0.102, 0.5, 0.9], 1):
        track.place(at_s, np.full((2, 200), value, np.float32))
    expected = np.repeat([1, 2, 0, 3, 0, 4], [100, 200, 200, 200, 200, 100])
    assert (track.samples == expected).all()
