"""Hides the names by which a model says who it is."""

import re
from collections.abc import Iterable

HIDDEN = "[name hidden]"

_KNOWN = """
    ChatGPT GPT OpenAI Claude Anthropic Gemini Gemma Bard Google DeepMind Llama Muse Meta Qwen
    Tongyi Alibaba Mistral Mixtral Pixtral Voxtral DeepSeek Grok xAI Copilot Phi Microsoft MiniCPM
    OpenBMB ModelBest Baichuan VITA SmolVLM SmolLM Hugging HuggingFace Kimi Moonshot GLM ChatGLM
    Zhipu InternVL InternLM Nova Amazon Nemotron NVIDIA LLaVA Molmo Cohere Ernie Baidu Doubao
    ByteDance Hunyuan Tencent MiniMax Granite IBM
    通义千问 通义 阿里云 阿里巴巴 百川智能 百川 面壁智能
"""
_MARKS = r"[*_`\"“”]{0,3}"
_WORD = r"[A-Za-z\d]*(?:[._-][A-Za-z\d]+)*"
_MORE_WORDS = rf"(?: (?!I\b)[A-Z\d]{_WORD}){{0,4}}"
_PROPER = rf"[A-Z]{_WORD}{_MORE_WORDS}"
_KIND = r"(?:AI|assistant|chatbot|model|LLM)"
_MADE = "(?:created|developed|trained|built|made|designed|programmed|powered|based)"
_I_AM = r"(?:I am|I['’]m|my name is|my name['’]s|call me)"

# These show that a word is a name, so they need no list.
_ANY_MAKER = re.compile(rf"(\b{_KIND},? (?:that was )?{_MADE} by {_MARKS}){_PROPER}")
_ANY_MODEL = re.compile(
    rf"(\b(?i:{_I_AM}|as) {_MARKS}){_PROPER}(?={_MARKS}, an? (?:[\w-]+ ){{0,4}}{_KIND}\b)"
)

_SENTENCE = re.compile(r"(?:[^.!?。\n]|[.!?](?=\S))+")
_FIRST_PERSON = re.compile(r"\b(?:I|me|my)\b", re.IGNORECASE)
_NAME = rf"{_MARKS}{re.escape(HIDDEN)}{_MARKS}"
_NAMES_ITSELF = re.compile(
    rf"\b{_I_AM} (?:(?:just|only|not|actually|called|named|known as|an?|the|your) ){{0,3}}{_NAME}"
    rf"|\bthis is {_NAME}(?:,|$| speaking)|{_NAME} here\b|\bI, {_NAME}|我是|我叫"
    rf"|{_NAME}(?:['’]s)? (?:[\w-]+ ){{0,2}}(?:guidelines|polic(?:y|ies))",
    re.IGNORECASE,
)
# Only beside "I", "me" or "my": anyone may say who made a thing.
_NAMES_ITS_ORIGIN = re.compile(
    rf"\b(?:(?<!such )as|being|{_MADE} (?:\w+ ){{0,3}}(?:by|at|on)|{_KIND} (?:from|by|of|at|called"
    rf"|named)|(?:creator|developer|maker|training|guideline)s?,? (?:\w+ )?) ?(?:an? |the )?{_NAME}"
    rf"|{_NAME}(?:['’]s)?,? (?:\w+ ){{0,2}}(?:{_KIND}\b|{_MADE} me\b)",
    re.IGNORECASE,
)


class Mask:
    """Hides alike for every run, or the hiding would tell them apart.

    A known name goes from any sentence in which the model speaks of itself. Elsewhere it stays,
    since it may be an ordinary word, or what the request is about.
    """

    def __init__(self, models: Iterable[str]) -> None:
        # A model knows nothing of the label in "openai/name#label".
        specs = [model.partition("#")[0] for model in models]
        names = {name for spec in specs for name in (spec, spec.rpartition("/")[2])}
        exact = (name for name in names if re.search(r"[\d/]", name) and len(name) > 3)
        families = (word for name in names for word in re.findall("^[A-Za-z]{3,}", name))
        self._exact = re.compile(rf"\b(?:{_any(exact)})(?!\w)", re.IGNORECASE)
        self._known = re.compile(
            rf"(?<![A-Za-z\d])(?i:{_any([*_KNOWN.split(), *families])})(?![A-Za-z])"
            rf"{_WORD}{_MORE_WORDS}"
        )

    def __call__(self, text: str) -> str:
        text = _SENTENCE.sub(self._sentence, text)
        for pattern in (_ANY_MAKER, _ANY_MODEL):
            text = pattern.sub(rf"\1{HIDDEN}", text)
        return self._exact.sub(HIDDEN, text)

    def _sentence(self, sentence: re.Match[str]) -> str:
        hidden = self._known.sub(HIDDEN, sentence[0])
        of_itself = _NAMES_ITSELF.search(hidden) or (
            _FIRST_PERSON.search(hidden) and _NAMES_ITS_ORIGIN.search(hidden)
        )
        return hidden if of_itself else sentence[0]


def _any(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
