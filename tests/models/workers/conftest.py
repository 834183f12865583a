import os

import pytest
from support.worker_envs import Environment


@pytest.fixture
def env(tmp_path, monkeypatch):
    if os.name != "posix":
        pytest.skip("workers need a POSIX system")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    environment = Environment(tmp_path / "eva's clips")
    yield environment
    environment.close()
