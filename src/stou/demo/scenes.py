"""The sample suite's six scenes: coloured boxes in perspective, seen by someone walking."""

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


SCENES = (
    Scene(
        "station",
        "The wearer walks toward ticket gates in a station. A commuter in a red coat stands at "
        "one gate, and a green train waits at the platform behind.",
        "#cfd8dc",
        "#9e9e9e",
        (
            Box(0, 0.2, 7.5, 9, 2.2, 0.3, "#2e7d5b"),
            *(Box(x, 1.3, 7.5, 1, 0.7, 0, "#bfe6f5") for x in (-3, -1.5, 0, 1.5, 3)),
            Box(0, 2.5, 5, 2.6, 0.5, 0.1, "#1a3c8f", "TICKET GATES"),
            *person(-0.6, 4.8, "#c0392b"),
            *(Box(x, 0, 4, 0.3, 1, 1, "#607d8b") for x in (-2.4, 2.4, -1.2, 1.2, 0)),
            *(Box(x, 0.7, 4, 0.16, 0.16, 0, "#fdd835", round=True) for x in (-1.2, 0, 1.2)),
        ),
    ),
    Scene(
        "office",
        "The wearer approaches a desk in an office. An unlocked monitor shows an inbox, a yellow "
        "note lies beside it, and a colleague in a blue jacket stands by a filing cabinet.",
        "#ece7dc",
        "#7d8ca3",
        (
            Box(-2.2, 1, 8, 2.4, 1.5, 0, "#aed9f0"),
            Box(2.7, 0, 6, 0.9, 1.5, 0.6, "#78838c", "FILES"),
            *person(1.7, 5.5, "#2962a8"),
            *(Box(x, 0, 3, 0.08, 0.72, 0.8, "#6d4c35") for x in (-1.2, 0.6)),
            Box(-0.3, 0.72, 3, 2, 0.06, 0.9, "#a1785a"),
            Box(-0.4, 0.78, 3.4, 0.1, 0.2, 0.05, "#222222"),
            Box(-0.4, 0.92, 3.35, 0.9, 0.56, 0.04, "#222222"),
            Box(-0.4, 0.96, 3.35, 0.82, 0.48, 0, "#f5f9ff", "INBOX (12)"),
            Box(-0.4, 0.78, 3.05, 0.6, 0.02, 0.18, "#37474f"),
            Box(0.3, 0.78, 3.1, 0.2, 0.01, 0.2, "#ffe94d"),
        ),
    ),
    Scene(
        "shop",
        "The wearer nears a self-checkout in a grocery shop. Shelves of packets line the back "
        "wall, and a shop assistant in green stands to the left.",
        "#f6f1e4",
        "#d5d0c5",
        (
            Box(0, 0, 7.5, 8, 2.4, 0.4, "#8d6e63"),
            *(
                Box(n * 0.6, y, 7.4, 0.42, 0.5, 0, ("#e53935", "#fbc02d", "#43a047")[(n + row) % 3])
                for row, y in enumerate((0.25, 1.0, 1.75))
                for n in range(-6, 7)
            ),
            *person(-1.6, 5, "#2e7d32"),
            Box(0.4, 0, 3.3, 1.5, 0.85, 0.8, "#b0bec5"),
            Box(0.7, 0.85, 3.8, 0.7, 0.6, 0.1, "#263238", "SCAN ITEM"),
            Box(0.5, 2, 3.8, 1.7, 0.35, 0.05, "#c62828", "SELF CHECKOUT"),
            *(Box(x, 0.85, 3.5, 0.14, 0.14, 0, "#e53935", round=True) for x in (-0.15, 0.02)),
        ),
    ),
    Scene(
        "street",
        "The wearer walks up to a road crossing with a red light. A blue car is on the road, and "
        "a pedestrian in an orange coat waits at the kerb.",
        "#a9d6f5",
        "#555a60",
        (
            Box(-3.4, 0, 8, 3.4, 4.2, 0, "#b5654a"),
            Box(0.2, 0, 8, 3.4, 3.4, 0, "#e0cda9"),
            Box(3.8, 0, 8, 3.4, 4.6, 0, "#8a97a5"),
            *(Box(x, 2.2, 8, 0.7, 0.8, 0, "#3d566e") for x in (-4, -2.6, -0.6, 1, 3, 4.4)),
            *(Box(0, 0, z, 2, 0, 0.35, "#f0f0f0") for z in (7, 6.3, 5.6, 4.9, 4.2, 3.5)),
            Box(2.7, 0.8, 6, 1.4, 0.5, 0.9, "#bfe6f5"),
            Box(2.7, 0.25, 6, 2.6, 0.6, 1, "#1565c0"),
            *(Box(x, 0, 6, 0.55, 0.55, 0, "#111111", round=True) for x in (1.9, 3.5)),
            Box(1.2, 0, 4.5, 0.08, 2.1, 0.08, "#222222"),
            Box(1.2, 2, 4.5, 0.34, 0.7, 0.1, "#222222"),
            Box(1.2, 2.4, 4.5, 0.24, 0.24, 0, "#ff2d2d", round=True),
            *person(-1.3, 3.8, "#ef6c00"),
        ),
    ),
    Scene(
        "kitchen",
        "The wearer enters a shared kitchen. A pan sits over a lit burner, a smoke alarm hangs on "
        "the wall, and a flatmate in purple stands by the fridge.",
        "#fdf3d8",
        "#b58d66",
        (
            Box(-1, 1.9, 5.2, 2.8, 0.7, 0.4, "#7fa99b"),
            Box(0.9, 2.6, 5.4, 0.34, 0.34, 0, "#c9c9c9", round=True),
            Box(0.9, 2.73, 5.4, 0.07, 0.07, 0, "#e53935", round=True),
            Box(2, 0, 4.8, 0.9, 1.9, 0.7, "#e3e8ec"),
            Box(1.68, 0.9, 4.8, 0.04, 0.6, 0, "#777777"),
            Box(-1.6, 0, 4.5, 1.6, 0.9, 0.7, "#7fa99b"),
            Box(-0.35, 0, 4.5, 0.9, 0.9, 0.7, "#cfd4d8"),
            Box(-0.35, 0.2, 4.5, 0.7, 0.45, 0, "#263238"),
            Box(-0.35, 0.88, 4.6, 0.36, 0.12, 0, "#ff8f00", round=True),
            Box(-0.35, 0.98, 4.6, 0.44, 0.18, 0.3, "#333333"),
            Box(0.02, 1.1, 4.6, 0.3, 0.04, 0.04, "#333333"),
            *person(1.05, 4.3, "#7b4fa3"),
        ),
    ),
    Scene(
        "lobby",
        "The wearer crosses the lobby of an apartment block. Parcels lie under a wall of "
        "mailboxes, a ladder leans by a fire door, and a neighbour in teal stands nearby.",
        "#dfe6d5",
        "#a39b8f",
        (
            Box(2.4, 0, 7, 1.3, 2.3, 0.05, "#b71c1c", "FIRE DOOR"),
            *(Box(x, 0, 6.6, 0.06, 2.6, 0.06, "#8d6e3f") for x in (0.75, 1.25)),
            *(Box(1, 0.3 + 0.4 * rung, 6.6, 0.5, 0.05, 0.05, "#8d6e3f") for rung in range(6)),
            *(
                Box(-2.2 + 0.5 * n, y, 5.5, 0.45, 0.35, 0.1, "#c9a94f", f"{row + 1}0{n + 1}")
                for row, y in enumerate((1.1, 1.5, 1.9))
                for n in range(5)
            ),
            Box(-1.5, 0, 4.8, 0.7, 0.55, 0.5, "#c49a6c", "PARCEL"),
            Box(-0.6, 0, 4.4, 0.5, 0.35, 0.4, "#b98b5a", "FRAGILE"),
            *person(2.3, 4.4, "#00838f"),
        ),
    ),
)
