from xml.etree import ElementTree

import matplotlib
import pytest
from support.commands import stou
from support.simulated import simulate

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
