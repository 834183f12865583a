import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if name.startswith("stou/")}
    files = (path for path in (ROOT / "src/stou").rglob("*.*") if "__pycache__" not in path.parts)
    assert shipped == {
        path.relative_to(ROOT / "src").as_posix() for path in files if path.is_file()
    }
