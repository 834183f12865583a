"""Amazon Bedrock's Converse API, held to the description of it that botocore ships."""

import base64
import json
from functools import cache
from typing import ClassVar
from urllib.parse import unquote

from support.conformance import KEY, MARK, Seen, Service, StandIn, alternating, require
from support.services.chat import as_json

from stou.media.audio import decode_audio
from stou.models.interface import FatalError, ModelGoneError, RejectedError, TransientError
from stou.taxonomy import Status


def error(status, message, headers=None):
    return as_json({"message": message}, status, headers)


@cache
def _request_shape():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    description = Loader().load_service_model("bedrock-runtime", "service-2")
    return ServiceModel(description).operation_model("Converse").input_shape


_HIDDEN = {"message": {"content": [{"reasoningContent": {"redactedContent": "AAAA"}}]}}


class Bedrock(Service):
    provider, key_variable = "bedrock", "AWS_BEARER_TOKEN_BEDROCK"
    model = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-v1:0"
    stops: ClassVar = {
        **dict.fromkeys(("end_turn", "stop_sequence"), Status.OK),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), Status.TRUNCATED),
        **dict.fromkeys(("guardrail_intervened", "content_filtered"), Status.BLOCKED),
        "tool_use": RejectedError,
        **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), TransientError),
    }
    cases = (
        (as_json({"output": _HIDDEN, "stopReason": "end_turn"}), Status.UNANSWERED, ""),
        (error(408, "The model timed out."), TransientError, "408"),
        (error(424, "The model failed."), TransientError, "424"),
        (error(429, "Too many tokens per day, please wait."), FatalError, "no quota left"),
        (as_json({"Message": "Not authorized."}, 403), FatalError, "403: Not authorized"),
        (error(400, "The provided model identifier is invalid."), ModelGoneError, "profile"),
    )
    counts = ("cache_read_tokens", "cache_write_tokens")
    marks_cache, names_version = True, False

    def start(self, monkeypatch, folder):
        monkeypatch.setenv(self.key_variable, KEY)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        return StandIn(self, "")

    def failure(self, status, message="it went wrong", headers=None):
        return error(status, message, headers)

    def read(self, call):
        from botocore.validate import ParamValidator

        body, config = call.body, call.body["inferenceConfig"]
        _, first, model, last = call.path.split("/")
        require((first, unquote(model), last) == ("model", self.model, "converse"), "unknown path")
        report = ParamValidator().validate({"modelId": self.model, **body}, _request_shape())
        require(not report.has_errors(), report.generate_report())
        structure = body.get("outputConfig", {}).get("textFormat", {}).get("structure")
        return Seen(
            "".join(block["text"] for block in body.get("system", [])),
            alternating([(m["role"], list(map(_part, m["content"]))) for m in body["messages"]]),
            config["maxTokens"],
            config.get("temperature"),
            structure and json.loads(structure["jsonSchema"]["schema"]),
            body=body,
        )

    def write(self, answer, seen):
        usage = answer.usage
        thoughts = [{"reasoningContent": {"reasoningText": {"text": answer.reasoning}}}]
        content = thoughts * bool(answer.reasoning) + [{"text": answer.text}]
        counts = {
            "inputTokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "outputTokens": usage.output_tokens,
            "cacheReadInputTokens": usage.cache_read_tokens,
            "cacheWriteInputTokens": usage.cache_write_tokens,
        }
        output = {"message": {"role": "assistant", "content": content}}
        return as_json({"output": output, "stopReason": answer.stop, "usage": counts})


def _part(block):
    ((kind, value),) = block.items()
    if kind in ("text", "cachePoint"):
        return value if kind == "text" else MARK
    data = base64.b64decode(value["source"]["bytes"], validate=True)
    return decode_audio(data) if kind == "audio" else data


SERVICES = [Bedrock()]
