import json

import pytest
from support.chat_server import Response, completion

from stou.calls.prices import Price, find_price, read_prices
from stou.models.interface import Usage


def test_each_kind_of_token_counts_at_its_own_rate():
    usage = Usage(1000, 100, 500, 200, 100, 60)
    assert Price(2, 10, 0.5, 3, 30, 60).of(usage) * 1e6 == pytest.approx(
        200 * 2 + 500 * 0.5 + 200 * 3 + 100 * 30 + 40 * 10 + 60 * 60
    )
    assert Price(2, 10).of(usage) * 1e6 == pytest.approx(3000)


@pytest.mark.parametrize(
    "spec",
    [
        "openai/gpt-4.1#again",
        "azure/gpt-4.1",
        "openrouter/openai/gpt-4.1@openai",
        "cascade/hf/openai/whisper-base+openai/gpt-4.1+piper/voice",
    ],
)
def test_a_known_model_has_its_list_price(spec):
    price = find_price(spec)
    assert (price.input_per_million, price.output_per_million, price.cache_read) == (2, 8, 0.5)
    assert price.estimated_on


@pytest.mark.parametrize(
    "spec", ["openai/ours", "vllm/gpt-4.1", "openai/whisper-1", "gemini/gemma-3", "builtin"]
)
def test_an_unknown_model_has_no_price_rather_than_zero(spec):
    assert find_price(spec) is None


def test_a_given_price_replaces_the_list_price_of_its_role_alone():
    prices = read_prices(["model=0/0"], [{"model": "openai/gpt-4.1", "judge": "openai/gpt-4.1"}])
    assert prices["model", "openai/gpt-4.1"] == Price(0, 0)
    assert prices["judge", "openai/gpt-4.1"] == find_price("openai/gpt-4.1")


def test_a_run_is_priced_without_a_flag_and_a_judges_cached_tokens_are_cheaper(job_of, server):
    def script(call):
        body = json.loads(completion("2", prompt_tokens=10**6).body)
        body["usage"]["prompt_tokens_details"] = {"cached_tokens": 800_000}
        return Response(json.dumps(body).encode())

    job, server.script = job_of(1), script
    flags = ("--model", "openai/gpt-4.1", "--judge", "openai/gpt-4.1", "--replies-only")
    flags += ("--skip-check", "--budget", "money=5")
    assert "from the list prices for 20" in job.run(*flags, "--dry-run", "--format", "text").out
    result = job.run(*flags)

    assert "cost 1.60 estimated in US dollars" in result.err
    assert result.json["usage"]["judge"]["cache_read_tokens"] == 800_000
