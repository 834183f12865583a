"""Readies a checkpoint's own Python files for transformers."""

import os
import shutil
from pathlib import Path


def staged(weights: str) -> str:
    """The path to load. Call this before transformers is imported.

    transformers copies the code to a cache, as a package named after the folder. A dot in that
    name breaks the import, files imported at second hand are left out, and two checkpoints in
    folders of one name would share their code. So each worker gets a full cache of its own.
    """
    link = Path("weights").absolute()
    link.symlink_to(weights)
    cache = Path("modules").absolute()
    package = cache / "transformers_modules" / link.name
    package.mkdir(parents=True)
    for path in link.glob("*.py"):
        shutil.copyfile(path, package / path.name)
    os.environ["HF_MODULES_CACHE"] = str(cache)
    return str(link)
