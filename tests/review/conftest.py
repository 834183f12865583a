import pytest
from support.simulated import simulate, uneven_grades


@pytest.fixture
def run(tmp_path):
    return simulate(tmp_path / "run", 4, uneven_grades())
