"""What each chat-completions service is documented to take. Anything else gets its error."""

import base64
import io
import json

import av
from support.chat_server import Response, completion, failure, good_answer
from support.suites import wav_bytes


class RefusedError(Exception):
    pass


def data_in(uri, kind):
    prefix = f"data:{kind};base64,"
    if not uri.startswith(prefix):
        raise RefusedError(f"expected {kind}")
    return [base64.b64decode(piece, validate=True) for piece in uri[len(prefix) :].split(",")]


def _mp4(uri):
    with av.open(io.BytesIO(*data_in(uri, "video/mp4"))) as container:
        if container.streams.audio:
            raise RefusedError("the model would hear a soundtrack")
        frames = list(container.decode(video=0))
        return "video", [frame.to_image() for frame in frames], [frame.time for frame in frames]


def _input_audio(part):
    if part["format"] not in ("wav", "mp3"):
        raise RefusedError("unknown audio format")
    return "audio", base64.b64decode(part["data"], validate=True), None


def _frame_list(part):
    return "video", data_in(part["url"], "video/jpeg")[:32], None


def _image(part):
    return "video", data_in(part["url"], "image/jpeg"), None


def _image_list(urls):
    return "video", [data_in(url, "image/jpeg")[0] for url in urls], None


def _audio_uri(part):
    return "audio", *data_in(part["data"], ""), None


def _file(part):
    if part["filename"].endswith(".mp4"):
        return _mp4(part["file_data"])
    return "audio", *data_in(part["file_data"], "audio/wav"), None


_VLLM = {"video_url": _frame_list, "input_audio": _input_audio}
_PER_REQUEST = {"media_io_kwargs", "mm_processor_kwargs"}

# The parts that it reads, and the fields that it refuses.
CONTRACTS = {
    "openai": ({"image_url": _image, "input_audio": _input_audio}, _PER_REQUEST),
    "llamacpp": ({"image_url": _image, "input_audio": _input_audio}, set()),
    "azure": ({"image_url": _image, "input_audio": _input_audio}, _PER_REQUEST),
    "openrouter": ({"image_url": _image, "input_audio": _input_audio}, {"store"}),
    "dashscope": ({"video": _image_list, "input_audio": _audio_uri}, {"store"}),
    "vllm": (_VLLM, _PER_REQUEST),
    "vllm-omni": (_VLLM, _PER_REQUEST),
    "meta": (
        {"video_url": lambda part: _mp4(part["url"]), "input_audio": _input_audio},
        {"modalities", "audio", "stop", "logprobs"},
    ),
    "vercel": ({"file": _file}, set()),
}


def received(provider, call):
    """The user's turn as that service would understand it: (kind, content, frame times)."""
    readers, refused = CONTRACTS[provider]
    if fields := refused & call.body.keys():
        raise RefusedError(f"unsupported fields {fields}")
    if provider == "vllm-omni" and "modalities" not in call.body:
        raise RefusedError("modalities must be explicit")
    parts = []
    for part in call.parts:
        if part["type"] == "text":
            parts.append(("text", part["text"], None))
        elif part["type"] in readers:
            parts.append(readers[part["type"]](part[part["type"]]))
        else:
            raise RefusedError(f"unsupported part {part['type']}")
    return parts


def enforcing(provider, key):
    def script(call):
        if call.body["model"] == "grader":
            return None
        if call.headers["authorization"] != f"Bearer {key}":
            return failure(401, "invalid_api_key")
        try:
            parts = received(provider, call)
        except RefusedError as error:
            return failure(400, message=str(error))
        tokens = 20 + 50 * sum(
            len(x) if kind == "video" else kind == "audio" for kind, x, _ in parts
        )
        if provider == "meta" and 24 < call.body["max_tokens"] < 4000:
            return completion("", "length", prompt_tokens=tokens)
        response = completion(good_answer(call), prompt_tokens=tokens)
        if provider != "vllm-omni" or "audio" not in call.body["modalities"]:
            return response
        body = json.loads(response.body)
        audio = {"data": base64.b64encode(wav_bytes(24_000)).decode(), "transcript": ""}
        body["choices"].insert(
            0, {"message": {"content": None, "audio": audio}, "finish_reason": "stop"}
        )
        return Response(json.dumps(body).encode())

    return script
