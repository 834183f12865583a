import asyncio

import pytest

from stou.judges.builtin import nli
from stou.judges.builtin.judge import BuiltinJudge


@pytest.fixture(scope="package")
def model():
    return nli.load()


@pytest.fixture
def judge(model, monkeypatch):
    """A new judge for each test, on the one copy of the real model."""
    monkeypatch.setattr(nli, "load", lambda: model)
    judge = BuiltinJudge()
    judge.load()
    return judge


@pytest.fixture
def grade(judge):
    return lambda case: asyncio.run(judge.grade(case)).verdict
