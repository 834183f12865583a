import pytest
from support.building import Workshop


@pytest.fixture
def shop(tmp_path, server, monkeypatch):
    """Clips are cut in this process, since each worker takes a second to start."""

    def in_process(work, tasks, workers):
        yield from map(work, tasks)

    for module in ("stou.authoring.sampling", "stou.clips.job"):
        monkeypatch.setattr(f"{module}.run_tasks", in_process)
    return Workshop(tmp_path, server)
