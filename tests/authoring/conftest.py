import pytest
from support.building import Workshop


@pytest.fixture
def shop(tmp_path, server, cut_in_process):
    return Workshop(tmp_path, server)
