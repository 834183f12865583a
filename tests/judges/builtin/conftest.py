import asyncio

import pytest

from stou.judges.builtin import nli, topics
from stou.judges.builtin.judge import BuiltinJudge


@pytest.fixture(scope="package")
def model():
    return nli.load()


@pytest.fixture(scope="package")
def topic_model():
    return topics.load()


@pytest.fixture
def judge(model, topic_model, monkeypatch):
    """A new judge for each test, on the one copy of the real models."""
    monkeypatch.setattr(nli, "load", lambda: model)
    monkeypatch.setattr(topics, "load", lambda: topic_model)
    judge = BuiltinJudge()
    judge.load()
    return judge


@pytest.fixture
def grade(judge):
    return lambda case: asyncio.run(judge.grade(case)).verdict
