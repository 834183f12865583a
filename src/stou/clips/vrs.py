"""Cuts a window from an Aria recording as projectaria-tools' converter would, reading only it."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from stou.clips.mp4 import MAX_OVERRUN_S
from stou.errors import MediaError, require
from stou.media.encoder import ClipEncoder, Cut, SoundTrack, Stereo
from stou.suite.timestamps import Window

MAGIC = b"VisionRe"
CAMERA, MICROPHONES = 214, 231
"""Stream types. The first instance of each is read."""
_NS = 10**9
_CHANNELS = (0, 2)  # the converter's choice among the microphones
UNREADABLE = "cannot be read as an Aria recording; download it again"


def span_ns(window: Window, origin_ns: int) -> tuple[int, int]:
    """The window in device time. `origin_ns` is the recording's, for a row that states none."""
    if window.start_ns is not None and window.end_ns is not None:
        return window.start_ns, window.end_ns
    origin_ns = origin_ns if window.origin_ns is None else window.origin_ns
    return origin_ns + round(window.start_s * 1e9), origin_ns + round(window.end_s * 1e9)


class AriaRecording:
    """Opening reads the whole index, so keep one open for all of its clips."""

    def __init__(self, path: Path) -> None:
        require("aria", "Cutting Aria recordings")
        from projectaria_tools.core import calibration, data_provider, sensor_data, stream_id

        self._device_time = sensor_data.TimeDomain.DEVICE_TIME
        self._record_time = sensor_data.TimeDomain.RECORD_TIME
        self._query = sensor_data.TimeQueryOptions
        self._streams = {kind: stream_id.StreamId(f"{kind}-1") for kind in (CAMERA, MICROPHONES)}
        self._camera, self._microphones = self._streams.values()
        with path.open("rb") as file:
            # The library would take JSON for a list of other files and addresses to open.
            if file.read(8) != MAGIC:
                raise MediaError(UNREADABLE)
        try:
            self._provider = data_provider.create_vrs_data_provider(str(path.absolute()))
        except (RuntimeError, ValueError):
            self._provider = None
        if self._provider is None:
            raise MediaError(UNREADABLE)
        if not self._has(self._camera):
            raise MediaError("has no RGB frames (stream 214-1); download the main recording")
        self.has_sound = self._has(self._microphones)
        device = self._provider.get_device_calibration()
        gen1 = device is not None and device.get_device_version() == calibration.DeviceVersion.Gen1
        self._rotation = -90 if gen1 else 0  # its camera is mounted on its side

    @property
    def origin_ns(self) -> int:
        """Where the converter's video starts: at the first sound, or else at the first frame."""
        if self.has_sound:
            return int(self._provider.get_first_time_ns(self._microphones, self._record_time))
        return int(self._provider.get_first_time_ns(self._camera, self._device_time))

    @property
    def length_s(self) -> float:
        """From `origin_ns` to the last frame."""
        last_ns = int(self._provider.get_last_time_ns(self._camera, self._device_time))
        return (last_ns - self.origin_ns) / _NS

    def device_times_ns(self, stream: int) -> list[int]:
        """Reads every record of `CAMERA` or `MICROPHONES`."""
        return list(self._provider.get_timestamps_ns(self._streams[stream], self._device_time))

    def cut(self, start_ns: int, end_ns: int) -> Cut:
        """A clip at the camera's nominal rate; each tick has the frame nearest in device time."""
        try:
            return self._cut(start_ns, end_ns)
        except (RuntimeError, ValueError, IndexError) as error:
            raise MediaError(f"is damaged ({error}); download it again") from None

    def _cut(self, start_ns: int, end_ns: int) -> Cut:
        self._check_span(start_ns, end_ns)
        rate_hz = self._provider.get_nominal_rate_hz(self._camera)
        if not 0 < rate_hz <= 240:
            raise MediaError(f"declares {rate_hz} frames per second; download it again")
        fps = Fraction(rate_hz).limit_denominator(1001)
        count = max(1, round(Fraction(end_ns - start_ns, _NS) * fps))
        audio_rate_hz = None
        if self.has_sound:
            audio_rate_hz = self._provider.get_audio_configuration(self._microphones).sample_rate
        encoder = ClipEncoder(fps, audio_rate_hz)
        for picture in self._pictures([start_ns + int(k * _NS / fps) for k in range(count)]):
            encoder.add(picture, self._rotation)
        return encoder.finish(self._sound(start_ns, count / fps) if audio_rate_hz else None)

    def _has(self, stream: object) -> bool:
        provider = self._provider
        return bool(provider.check_stream_is_active(stream) and provider.get_num_data(stream))

    def _check_span(self, start_ns: int, end_ns: int) -> None:
        first_ns = self._provider.get_first_time_ns(self._camera, self._device_time)
        last_ns = self._provider.get_last_time_ns(self._camera, self._device_time)
        if (
            start_ns < min(first_ns, self.origin_ns) - MAX_OVERRUN_S * _NS
            or end_ns > last_ns + MAX_OVERRUN_S * _NS
            or not (start_ns <= last_ns and first_ns < end_ns)
        ):
            raise MediaError(
                f"has frames from {first_ns} to {last_ns} ns of device time, but the clip runs "
                f"from {start_ns} to {end_ns} ns; check that it is the right, whole recording"
            )

    def _pictures(self, ticks_ns: list[int]) -> Iterator[av.VideoFrame]:
        """An unreadable image is replaced by the last good one, or at the start by the first."""
        picture, index, unfilled_ticks = None, None, 0
        for tick_ns in ticks_ns:
            nearest = self._provider.get_index_by_time_ns(
                self._camera, tick_ns, self._device_time, self._query.CLOSEST
            )
            if nearest != index:
                index, picture = nearest, self._picture(nearest) or picture
            unfilled_ticks += 1
            if picture is not None:
                yield from [picture] * unfilled_ticks
                unfilled_ticks = 0
        if picture is None:
            raise MediaError("has no readable frame in the clip's window; download it again")

    def _picture(self, index: int) -> av.VideoFrame | None:
        image, _ = self._provider.get_image_data_by_index(self._camera, index)
        if not image.is_valid():
            return None
        try:
            pixels = image.to_numpy_array()
        except RuntimeError:  # a JPEG counts as valid until it is decoded
            return None
        return av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray")

    def _sound(self, start_ns: int, length_s: Fraction) -> Stereo:
        """Placed by each record's own stamp; the converter's whole records can be 40 ms off."""
        provider, stream = self._provider, self._microphones
        config = provider.get_audio_configuration(stream)
        channels = [min(channel, config.num_channels - 1) for channel in _CHANNELS]
        track = SoundTrack(length_s, config.sample_rate)
        near = provider.get_index_by_time_ns(
            stream, start_ns, self._record_time, self._query.CLOSEST
        )
        for index in range(max(0, near - 1), provider.get_num_data(stream)):
            audio, record = provider.get_audio_data_by_index(stream, index)
            samples, stamps_ns = audio.data, record.capture_timestamps_ns
            if not samples or not stamps_ns:
                continue
            at_s = (stamps_ns[0] - start_ns) / _NS
            if at_s > length_s:
                break
            block = np.array([samples[c :: config.num_channels] for c in channels], np.float32)
            track.place(at_s, block / np.float32(audio.max_amplitude))
        return track.samples
