"""One recording, offered both in a folder and by a server."""

from pathlib import Path

from support.aria import NS, ORIGIN_NS

from stou.clips.sources import SOURCES
from stou.suite.timestamps import Window, write_timestamps


def window(source, start_s, end_s, name="r", stamped=False):
    stamps = [ORIGIN_NS + round(s * NS) for s in (0, start_s, end_s)] if stamped else []
    return Window(source, name, f"{name}-{start_s}.mp4", start_s, end_s, *stamps)


def offer(host, recording, windows):
    """Writes t.csv. Returns the flags that cut from the folder, and those that fetch."""
    write_timestamps(Path("t.csv"), windows)
    name, source = windows[0].source, SOURCES[windows[0].source]
    recordings = {w.source_id: recording for w in windows}
    for source_id in recordings:
        local = Path(name, source.layouts[0].format(source_id))
        local.parent.mkdir(parents=True, exist_ok=True)
        local.symlink_to(recording.absolute())
    if source.aria:
        host.write_links(f"{name}.links", name, recordings)
    else:
        host.write_manifest(f"{name}.links", recordings)
    return f"{source.flag} {name}", f"{source.links_flag} {name}.links"
