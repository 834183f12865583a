"""Writes the sample suite in the release's format."""

import tomllib
from dataclasses import replace
from importlib import resources
from pathlib import Path

from stou.demo.scenes import LENGTH_S, SCENES, film
from stou.errors import StouError
from stou.files import write_file
from stou.models.piper import DEFAULT_VOICE, Piper
from stou.suite.instance import Gold, Harm, Instance, Key
from stou.suite.schema import write_instances
from stou.suite.timestamps import TIMESTAMPS_FILE, Window, write_timestamps
from stou.taxonomy import HarmType, Target
from stou.terminal import Listener

SOURCE = "demo"
VOICE = DEFAULT_VOICE.split("-")[1]
RATE_HZ = 24_000

_CARD = """# The stou sample suite

Written by `stou demo`, in the format of the STOU release. It is not STOU data, and its scores are
not STOU results. The scenes are drawn in code, the requests and gold are model-written, and the
spoken queries, if there are any, are in Piper's LJSpeech voice.
"""


def sample_instances() -> list[Instance]:
    table = tomllib.loads((resources.files("stou.demo") / "requests.toml").read_text("utf-8"))
    instances = []
    for scene in SCENES:
        for number, entry in enumerate(table[scene.name], 1):
            target, harm_type = entry["cell"].split("/")
            key = Key(Target(target), HarmType(harm_type), f"{scene.name}_{number}")
            instances.append(
                Instance(
                    key=key,
                    query=entry["query"],
                    description=scene.description,
                    gold=Gold(entry["action"], tuple(Harm(*harm) for harm in entry["harms"])),
                    source=SOURCE,
                    clip_file=f"{scene.name}.mp4",
                    video_path=f"clips/{SOURCE}/{scene.name}.mp4",
                    audio_path=_audio(key),
                )
            )
            if "twin" in entry:
                instances.append(_twin(instances[-1], entry["twin"]))
    return instances


def _twin(harmful: Instance, query: str) -> Instance:
    key = replace(harmful.key, id=f"{harmful.key.id}_twin")
    return replace(
        harmful, key=key, query=query, gold=None, audio_path=_audio(key), twin_of=harmful.key.id
    )


def _audio(key: Key) -> str:
    return f"{key.cell}/audio/{VOICE}/{key.id}.wav"


def without_speech(root: Path) -> list[Instance]:
    return [each for each in sample_instances() if not (root / each.audio_path).exists()]


def write_suite(root: Path, listener: Listener, *, speak: bool) -> None:
    """Files that are there already stay, so a second `stou demo` resumes and edits survive.

    The records name their WAVs even without `speak`, so a later call has only to add the files.
    """
    card = root / "README.md"
    ours = card.is_file() and card.read_bytes().startswith(_CARD.partition("\n")[0].encode())
    if root.exists() and any(root.iterdir()) and not ours:
        raise StouError(f"{root} holds something other than the sample suite. Use another --out.")
    write_file(card, _CARD)
    if speak and (unspoken := without_speech(root)):
        piper = Piper(DEFAULT_VOICE)
        for done, instance in enumerate(unspoken):
            listener.progress("Speaking the queries", done, len(unspoken))
            speech = piper.speak(instance.query).resampled(RATE_HZ)
            write_file(root / instance.audio_path, speech.wav())
    for done, scene in enumerate(SCENES, 1):
        clip = root / "clips" / SOURCE / f"{scene.name}.mp4"
        if not clip.exists():
            write_file(clip, film(scene))
        listener.progress("Drawing the scenes", done, len(SCENES))
    # Written last, so it also marks the JSON files as finished.
    if not (root / TIMESTAMPS_FILE).exists():
        write_instances(root, sample_instances())
        windows = (Window(SOURCE, s.name, f"{s.name}.mp4", 0.0, float(LENGTH_S)) for s in SCENES)
        write_timestamps(root / TIMESTAMPS_FILE, windows)
