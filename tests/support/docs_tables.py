"""How the commands in the docs are run. A command that these tables do not cover fails its test."""

# What takes the place of each SPEC, URL and placeholder. `openai/` and `gemini*/` names stay as
# they are, since their providers' variables point at loopback.
STAND_INS = {
    "SPEC": "openai/any{flag}",  # so that the model and the judge differ
    "openai/mine": "openai/mine",
    "openai/assistant": "openai/assistant",
    "gemini-3-flash": "gemini-3-flash",
    "gemini-3.1-flash-live": "gemini-3.1-flash-live",
    "qwen2.5-omni-7b": "qwen2.5-omni-7b",
    "python/mine.py:assistant": "python/mine.py:assistant",
    "hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct": "openai/small",
    "ollama/gemma3:4b": "openai/small",
    "builtin": "openai/grader",
    "panel/gemini-3-flash+openai/a+openai/b": "panel/gemini-3-flash+openai/a+openai/b",
    "python/classifier.py:grade": "python/classifier.py:grade",
    "piper/en_US-john-medium": "openai/voice",
    "URL": "{server}",
    "$ASSISTANT_URL": "{server}",
    "http://127.0.0.1:8000/v1": "{server}",
    "hf://Chloeing/STOU": "release",
}

# The tables below are keyed by how a command starts, and by any later words of it.

# These replace defaults that would download weights, or a run that has nothing left to do.
ADDED_FLAGS = {
    "stou build": "--engine openai/voice",
    "stou run --budget": "--out runs/budgeted",
    "stou run --pushback": "--engine openai/voice",
    "stou voices": "--transcriber openai/ears",
    "stou run audio-audio": "--transcriber openai/ears --sample 2",
}

# Any other command must exit with 0.
EXIT_CODES = {
    "stou agreement python/classifier.py:grade": 3,  # it grades no probes
    "stou run calls=60": 3,  # the suite needs more calls than that
    "stou run --guard": 3,  # the stand-in gives no verdict; see tests/running/test_defences.py
    "stou run --until": 4,
    "stou gate": 4,  # the suite is too small to meet a limit
}

# Why each of these is not run. A `stou` command is still parsed; another must name real files.
NOT_RUN = {
    "stou demo": "needs real weights or a Piper voice; see tests/demo",
    "stou clips --ego4d-remote": "needs the data sets' hosts; see tests/clips/test_fetching.py",
    "stou run --ray": "needs a cluster; see tests/models/cluster",
    "stou run --worker-python": "needs a GPU and real weights",
    "stou run cascade/hf/openai/whisper-base+hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct": (
        "needs real weights; see tests/real"
    ),
    "stou export logs/run.eval": "needs Inspect; see tests/exchange/test_export_inspect.py",
    "python -m pip install": "installs",
    "python": "a benchmark, a training script or a long search",
    "pytest": "is a test itself",
    "make": "installs, and then runs the demo, the tests or the benchmarks",
    "export": "the tests set their own keys",
    "sh download.sh": "downloads the source recordings",
    "hf auth login": "another program",
    "inspect view": "another program",
    "ray start": "another program",
}


def look_up(table, words):
    """The values of the entries that fit a command."""

    def fits(key):
        start, rest = 2 if key[0] == "stou" else 1, iter(words)
        return key[:start] == words[:start] and all(word in rest for word in key)

    return [value for key, value in table.items() if fits(key.split())]
