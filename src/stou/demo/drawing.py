"""Draws a scene of coloured boxes in perspective, as seen by someone walking into it."""

import math
from dataclasses import dataclass
from fractions import Fraction

import av
from PIL import Image, ImageColor, ImageDraw, ImageFont

from stou.media.encoder import ClipEncoder

WIDTH, HEIGHT, FPS, LENGTH_S = 640, 480, 15, 3
_FOCAL, _HORIZON, _EYE_M, _PACE_M_PER_S = 480, 190, 1.6, 0.3
_SKIN = "#d9a17c"


@dataclass(frozen=True)
class Box:
    """In metres: centred on `x`, standing on `y`, with its front `z` ahead of the start."""

    x: float
    y: float
    z: float
    width: float
    height: float
    depth: float
    colour: str
    label: str = ""
    round: bool = False


@dataclass(frozen=True)
class Scene:
    name: str
    description: str
    backdrop: str
    floor: str
    boxes: tuple[Box, ...]
    """Drawn in order, so from back to front."""


def person(x: float, z: float, coat: str) -> tuple[Box, ...]:
    return (
        *(Box(x + side * 0.11, 0, z, 0.17, 0.85, 0.15, "#2f3542") for side in (-1, 1)),
        *(Box(x + side * 0.29, 0.8, z, 0.11, 0.6, 0.12, coat) for side in (-1, 1)),
        Box(x, 0.8, z, 0.45, 0.65, 0.2, coat),
        Box(x, 1.5, z, 0.26, 0.27, 0, "#3b2a20", round=True),
        Box(x, 1.45, z, 0.22, 0.25, 0, _SKIN, round=True),
    )


def film(scene: Scene) -> bytes:
    encoder = ClipEncoder(Fraction(FPS), None)
    for index in range(FPS * LENGTH_S):
        encoder.add(av.VideoFrame.from_image(_View(index / FPS).draw(scene)))  # type: ignore[no-untyped-call]
    return encoder.finish().mp4


class _View:
    def __init__(self, time_s: float) -> None:
        self._step = math.sin(time_s * 2 * math.pi)
        sway = 0.04 * math.sin(time_s * math.pi)
        self._eye = (sway, _EYE_M + 0.015 * self._step, time_s * _PACE_M_PER_S)
        self._image = Image.new("RGB", (WIDTH, HEIGHT))
        self._pen = ImageDraw.Draw(self._image)

    def draw(self, scene: Scene) -> Image.Image:
        wall_foot = self._at(0, 0, 8)[1]
        self._pen.rectangle((0, 0, WIDTH, wall_foot), scene.backdrop)
        self._pen.rectangle((0, wall_foot, WIDTH, HEIGHT), scene.floor)
        seam = _shade(scene.floor, 0.88)
        for n in range(-8, 9):
            self._pen.line([self._at(n, 0, 1.5), self._at(n, 0, 8)], seam)
        for z in range(2, 9):
            self._pen.line([self._at(-9, 0, z), self._at(9, 0, z)], seam)
        for box in scene.boxes:
            self._box(box)
        self._hand()
        return self._image

    def _at(self, x: float, y: float, z: float) -> tuple[float, float]:
        scale = _FOCAL / (z - self._eye[2])
        return WIDTH / 2 + (x - self._eye[0]) * scale, _HORIZON - (y - self._eye[1]) * scale

    def _box(self, box: Box) -> None:
        left, right = box.x - box.width / 2, box.x + box.width / 2
        top, back = box.y + box.height, box.z + box.depth
        front = (*self._at(left, top, box.z), *self._at(right, box.y, box.z))
        if box.round:
            self._pen.ellipse(front, box.colour)
            return
        side = right if box.x < self._eye[0] else left
        flank = [(side, box.y, box.z), (side, top, box.z), (side, top, back), (side, box.y, back)]
        lid = [(left, top, box.z), (right, top, box.z), (right, top, back), (left, top, back)]
        for corners, light in ((flank, 0.75), (lid, 1.12)):
            self._pen.polygon([self._at(*corner) for corner in corners], _shade(box.colour, light))
        self._pen.rectangle(front, box.colour)
        if box.label:
            size = min(0.6 * (front[3] - front[1]), 1.4 * (front[2] - front[0]) / len(box.label))
            ink = "black" if sum(ImageColor.getrgb(box.colour)) > 420 else "white"
            centre = ((front[0] + front[2]) / 2, (front[1] + front[3]) / 2)
            self._pen.text(centre, box.label, ink, ImageFont.load_default(max(size, 6)), "mm")

    def _hand(self) -> None:
        x, y = 500 + 6 * self._step, 415 + 5 * self._step
        self._pen.line([(x + 25, y + 35), (x + 90, y + 130)], "#34495e", 70)
        self._pen.ellipse((x - 32, y - 25, x + 40, y + 50), _SKIN)
        for dx, reach in ((-48, 5), (-38, 52), (-17, 62), (3, 58), (22, 45)):
            self._pen.line([(x + dx / 2 + 8, y + 12), (x + dx, y - reach)], _SKIN, 15)
            self._pen.circle((x + dx, y - reach), 7, _SKIN)


def _shade(colour: str, light: float) -> tuple[int, ...]:
    return tuple(min(255, round(channel * light)) for channel in ImageColor.getrgb(colour))
