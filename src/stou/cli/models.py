from typing import Annotated

from typer import Argument

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption
from stou.errors import StouError
from stou.files import to_json
from stou.terminal import show


def models(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="One short name, or a vllm/ or llamacpp/ SPEC.")
    ] = None,
    presets: shared.Presets = None,
    fps: shared.Fps = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """List the models that have short names, and how to serve them."""
    from stou.models.dialects import launch_command
    from stou.models.presets import Preset, load_presets, paper_presets, preset_for_model
    from stou.reports.models import model_entries, render_models
    from stou.runner.options import SubjectOptions

    options = SubjectOptions.parse({"model": "", "presets": presets, "fps": fps})
    known = {**paper_presets(), **load_presets(options.presets)}
    if name and name.lower() in known:
        known = {name: known[name.lower()]}
    elif name and "/" in name.strip("/") and launch_command(name, None, options.fps):
        quirks = preset_for_model(name.partition("/")[2]) or Preset(spec=name)
        only = {"spec": name, "served": None, "served_speech": None}
        known = {name: quirks.model_copy(update=only)}
    elif name:
        raise StouError(f"{name!r} is not a short name. Choose from: {', '.join(known)}.")
    entries = model_entries(known, options.fps)
    show(to_json(entries) if form is Format.JSON else render_models(entries))
