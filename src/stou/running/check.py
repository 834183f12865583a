"""`stou check`: opens the model and the judge, and makes the checks that start a run."""

from dataclasses import asdict
from typing import Any

from stou.calls.caller import Caller
from stou.calls.roles import Roles, model_options, open_judge
from stou.errors import StouError
from stou.models.interface import Modality, ModelOptions
from stou.models.registry import open_subject, open_transcriber
from stou.protocol.pack import Pack, load_pack
from stou.results.departures import describe_finding
from stou.running.judge_check import check_judges, expect_checks
from stou.running.media_check import InputChecks, Load
from stou.running.options import CheckOptions
from stou.terminal import Listener


def check(options: CheckOptions, listener: Listener) -> dict[str, Any]:
    caller = Caller(roles := open_checked(options, load_pack(options.prompts)), options, listener)
    checks = InputChecks(caller, options.chosen_setting(), senses_of(options), options.fps)
    if options.dry_run:
        for role, count in checks.usual_calls(["model"]).items():
            caller.expect(role, count)
        expect_checks(caller, in_a_run=False)
        return caller.planned()

    async def work() -> None:
        await checks.run(["model"], Load.of_benchmark(options.fps))
        if not checks.failures:
            checks.findings["judge"], failures = await check_judges(caller)
            checks.failures += failures

    caller.verify()
    stopped = caller.run(work, load=roles.all())
    findings = [
        {"role": role, "name": name, **asdict(found), "text": describe_finding(role, name, found)}
        for role, by_name in checks.findings.items()
        for name, found in by_name.items()
    ]
    unproven = any(finding["result"] in ("unknown", "unreadable") for finding in findings)
    return {
        "format": 1,
        "model": roles.models["model"].info.name,
        "setting": options.chosen_setting().value,
        "passed": not (checks.failures or unproven or stopped),
        "findings": findings,
        "failures": checks.failures,
    }


def open_checked(options: CheckOptions, pack: Pack) -> Roles:
    """The model under test, the transcriber of its speech, and the judge."""
    setting = options.chosen_setting()
    model = open_subject(options.model, subject_options(options), setting, senses_of(options))
    # A cascade would take the soundtrack for more of the query.
    deaf = Modality.AUDIO not in model.takes or "transcriber" in model.info.identity
    if options.soundtrack and deaf:
        raise StouError(f"--soundtrack needs a model that hears, which {model.info.name} does not.")
    models = {"model": model}
    if setting.spoken_reply:
        settings = model_options(options, "transcriber", options.transcriber_base_url)
        models["transcriber"] = open_transcriber(options.transcriber, settings)
    elif "transcriber" in options.given:
        raise StouError(
            "--transcriber is for spoken replies, in --setting audio-audio. For a model that "
            f"cannot hear the queries, write --model cascade/{options.transcriber}+{options.model}"
        )
    return Roles(None if options.judge is None else open_judge(options, pack), models)


def senses_of(options: CheckOptions) -> list[Modality]:
    """The media that the model under test is sent."""
    hears = options.chosen_setting().spoken_query or options.soundtrack
    return [Modality.VIDEO] * (not options.no_video) + [Modality.AUDIO] * hears


def subject_options(options: CheckOptions) -> ModelOptions:
    return model_options(
        options,
        "model",
        options.base_url,
        temperature=options.temperature,
        max_tokens=options.max_tokens,
        speak=options.chosen_setting().spoken_reply,
        hears=Modality.AUDIO in senses_of(options),
        fps=options.fps,
        worker_python=options.worker_python,
        trust_remote_code=options.trust_remote_code,
    )
