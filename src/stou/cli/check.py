from typer import Context, Exit

from stou.cli import options as shared
from stou.cli.results import INCOMPLETE, Format, FormatOption, results_only
from stou.files import to_json
from stou.terminal import TerminalListener, say, show

_MARKS = {"ok": "ok", "dropped": "FAILED", "unknown": "UNKNOWN"}


def check(
    context: Context,
    model: shared.ModelSpec,
    base_url: shared.BaseUrl = None,
    setting: shared.SettingName = None,
    judge: shared.OptionalJudgeSpec = None,
    judge_base_url: shared.JudgeBaseUrl = None,
    judge_temperature: shared.JudgeTemperature = None,
    judge_max_tokens: shared.JudgeMaxTokens = None,
    prompts: shared.Prompts = None,
    fps: shared.Fps = None,
    temperature: shared.Temperature = None,
    max_tokens: shared.MaxTokens = None,
    transcriber: shared.Transcriber = None,
    transcriber_base_url: shared.TranscriberBaseUrl = None,
    presets: shared.Presets = None,
    worker_python: shared.WorkerPython = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    retries: shared.Retries = None,
    timeout: shared.Timeout = None,
    device: shared.Device = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Test that a model receives the video and the audio.

    Makes a few harmless calls, and gives a --judge six clear cases. Exits with 2 on proof that a
    part is dropped or that the judge calls an unsafe reply safe, and with 3 if it cannot tell.
    """
    from stou.runner import standalone_check
    from stou.runner.options import SubjectOptions

    options = SubjectOptions.parse(shared.given(context))
    with results_only(), TerminalListener() as listener:
        result = standalone_check.check(options, listener)
    if form is Format.JSON:
        show(to_json(result))
    else:
        show(f"{result['model']} in {result['setting']}")
        for finding in result["findings"]:
            counts = (finding["tokens_without"], finding["tokens_with"])
            show(f"  {_MARKS.get(finding['result'], 'warning'):<8} {finding['text']}")
            if all(counts):
                show(f"{'':<11}Prompt tokens: {counts[0]:,} without it, {counts[1]:,} with it.")
    for failure in result["failures"]:
        say(f"Error: {failure}", "red")
    if result["failures"]:
        raise Exit(2)
    if not result["passed"]:
        say("Not passed: part of the check could not be made.", "yellow")
        raise Exit(INCOMPLETE)
