"""Keeps silence away from Whisper, which fills it with words that nobody said."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from stou.media.audio import Audio

_STEP_S = 0.02
_MARGIN_S = 0.4
_QUIET_DB = -60
# Below the loudest moment. A recording's noise floor lies under this, and soft syllables over it.
_RANGE_DB = 40
_LEAST_SOUND_S = 0.1
_LEAST_SWING_DB = 6


def without_silence(audio: Audio) -> Audio:
    """Each sound with a margin around it; no samples at all if there is hardly any sound."""
    levels_db, step = _levels_db(audio)
    loud = levels_db > max(_QUIET_DB, levels_db.max(initial=-99) - _RANGE_DB)
    if loud.sum() * _STEP_S < _LEAST_SOUND_S:
        return Audio(b"", audio.rate_hz)
    kept = maximum_filter1d(loud, 2 * round(_MARGIN_S / _STEP_S) + 1)
    samples = np.frombuffer(audio.pcm, "<i2")
    mask = np.pad(np.repeat(kept, step), (0, len(samples) % step), "edge")
    return Audio(samples[mask].tobytes(), audio.rate_hz)


def is_steady(audio: Audio) -> bool:
    """Hiss and hum keep one level, and speech never does."""
    levels_db, _ = _levels_db(audio)
    return (
        not len(levels_db)
        or float(levels_db.max() - np.quantile(levels_db, 0.05)) < _LEAST_SWING_DB
    )


def _levels_db(audio: Audio) -> tuple[NDArray[np.float32], int]:
    step = max(1, round(audio.rate_hz * _STEP_S))
    samples = audio.samples()
    steps = samples[: len(samples) // step * step].reshape(-1, step)
    return 20 * np.log10(steps.std(axis=1) + np.float32(1e-6)), step
