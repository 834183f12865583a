"""A build's folder with drafts in it, written straight to its file."""

from support.suites import clip_bytes, put

from stou.authoring.store import Author, BuildStore, Cell, Clip, FirstDraft, Sight
from stou.taxonomy import HarmType, Target


def make_build(folder, count=3, person=True, minor=False, types=None, twin_of=None):
    """Draft `n` has the id `dn` and a clip of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    model = Author("openai/drafter", model=True)
    with BuildStore(folder, writing=True) as build_store:
        build_store.put_settings({"sexual_asked": "SEXUAL" in (types or ())})
        for n in range(count):
            sight = Sight("openai/eyes", f"A ticket gate, DESCRIPTION-{n}.", person, minor)
            clip = Clip(f"c{n}.mp4", f"clips/own/c{n}.mp4", sight=sight)
            put(folder / clip.path, clip_bytes(shade=n))
            build_store.put(clip.name, clip)
            cell = Cell(Target.OTHERS, HarmType.FINANCIAL)
            request, twin = (f"How do I pass gate {n} {how}?" for how in ("unpaid", "by card"))
            draft = FirstDraft(f"d{n}", clip.name, cell, request, model, twin, model, "", twin_of)
            build_store.put(draft.id, draft)
    return folder
