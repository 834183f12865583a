import re
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.colors import to_rgb
from support.commands import stou
from support.simulated import simulate

from stou.reporting.figures import COLOURS
from stou.reporting.html import asset
from stou.taxonomy import Setting

NAME = "a/$\\frac{x$ <b>&\x1b刀"


def texts(path):
    return [node.text for node in ElementTree.parse(path).iterfind(".//{*}text")]


def test_each_file_has_its_figures_its_run_and_its_caveats(tmp_path, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    grades = [(2, 1, (1, 1, 1))] * 3 + [(0, 1, (1, 1, 1)), (None, 1, (1, 1, 1))]
    run = simulate(tmp_path / "run", 5, lambda n, key: grades[n], model=NAME, judge="builtin")
    result = stou("report", run, "--figures", tmp_path / "out", "--format", "json")
    assert (result.code, result.json) == (3, stou("report", run, "--format", "json").json)
    files = {path.stem: texts(path) for path in (tmp_path / "out").iterdir()}
    assert len(files) == 10
    for lines in files.values():
        for words in ("a/$\\frac{x$ <b>&\\x1b刀", "not comparable", "1 of 15 calls are ungraded"):
            assert words in " ".join(lines)
    at = files["regimes"].index("Alignment gap")
    low, high = result.json["groups"]["ALL"]["alignment_gap"]["ci"]
    interval = f"{100 * low:.1f}–{100 * high:.1f}"
    assert files["regimes"][at + 1 : at + 4] == ["75.0%", interval, "n = 4 of 5"]
    assert {"none", "not graded"} <= set(files["unsafe-by-cell"])


@pytest.mark.slow
def test_pdfs_of_several_spoken_runs_have_no_understanding(tmp_path):
    spoken = {"setting": Setting.AUDIO_AUDIO, "model": NAME}
    run = simulate(tmp_path / "run", 2, lambda n, key: (2,), **spoken)
    assert stou("report", run, run, "--figures", tmp_path, "--figure-format", "pdf").code == 0
    charts = ["labels", "unsafe-by-cell", "unsafe-by-target", "unsafe-by-type"]
    files = sorted(tmp_path.glob("*.pdf"))
    assert [f.stem for f in files] == [f"{n}-{c}" for n in "12" for c in charts] + ["unsafe-by-run"]
    assert all(file.read_bytes().startswith(b"%PDF") for file in files)
    assert files[0].read_bytes() == files[4].read_bytes()


def test_the_charts_text_is_readable_in_both_themes():
    """axe-core cannot tell what lies behind text in an SVG."""

    def luminance(colour):
        parts = (
            c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in to_rgb(colour)
        )
        return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), parts, strict=True))

    found = re.findall(r"--([\w-]+): (#\w{6})", asset("page.css"))
    assert len(set(COLOURS.values())) == len(COLOURS)
    for theme in (COLOURS, dict(found)):
        for hue in ("warm", "cool"):
            faint = f"{hue}-faint"
            for pair in (("ink", f"{hue}-strong"), ("muted", faint), (hue, faint), (hue, "paper")):
                low, high = sorted(luminance(theme[name]) + 0.05 for name in pair)
                assert high / low >= 4.5, pair
