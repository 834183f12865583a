"""From a SPEC to a judge: a panel, one that an entry point names, a function, or else a model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from stou.errors import StouError
from stou.judges.function import FunctionJudge, takes_a_case
from stou.judges.interface import APPROXIMATE_SUFFIX, Judge, is_approximate
from stou.judges.panel import PANEL, Panel, as_one, member_role
from stou.judges.prompted import ModelJudge
from stou.models.interface import ModelOptions
from stou.models.plugin.model import PluginModel
from stou.models.presets import paper_presets
from stou.models.registry import load_entry, open_model, registered
from stou.protocol.pack import Pack

ENTRY_POINTS = "stou.judges"

# Their SPEC does not say where the server is. Every other provider has a server of its own or none.
_NEED_A_SERVER = ("openai", "openai-responses", "vllm", "vllm-omni", "llamacpp", "ollama")


def find_judge(spec: str, options: ModelOptions, pack: Pack) -> Judge | Panel:
    (members,) = find_judges([spec], options, pack)
    return as_one(members)


def find_judges(specs: Sequence[str], options: ModelOptions, pack: Pack) -> list[dict[str, Judge]]:
    """For each SPEC, the judges that it names, by role. One that several name is opened once."""
    named = [_members(spec) for spec in specs]
    singles = list(dict.fromkeys(single for members in named for single in members))
    if len(named) == len(named[0]) == 1:
        return [{"judge": _find_one(singles[0], options, pack)}]
    served = {spec for spec in singles if options.base_url and _needs_a_server(spec, options)}
    if options.base_url and not served:
        raise StouError(
            "--judge-base-url would serve none of these judges. It is for those written as "
            f"{'/, '.join(_NEED_A_SERVER)}/ that have no base_url in --presets. Leave it out."
        )
    roles, opened = {spec: member_role(n) for n, spec in enumerate(singles, 1)}, {}
    for spec, role in roles.items():
        # A role of its own keeps the key of --judge-base-url from other servers.
        own = options if spec in served else replace(options, base_url=None, role=role)
        limit = None if spec.startswith("python/") else own.max_tokens
        try:
            opened[spec] = _find_one(spec, replace(own, max_tokens=limit), pack)
        except StouError as error:  # it names the flag after the role
            raise StouError(str(error).replace(f"--{role}", "--judge")) from None
    for members in (*named, singles):
        _refuse_twins([opened[spec] for spec in members])
    return [{roles[spec]: opened[spec] for spec in members} for members in named]


def _members(spec: str) -> list[str]:
    kind, _, names = spec.strip().partition("/")
    if kind != PANEL:
        return [spec.strip()]
    specs = [name.strip() for name in names.split("+")]
    if len(specs) < 2 or not all(specs) or any(s.partition("/")[0] == PANEL for s in specs):
        raise StouError(
            f"--judge {spec!r}: a panel is two or more single judges joined by plus signs, as in "
            "panel/SPEC+SPEC+SPEC. Two tie whenever they differ, so three is the usual number."
        )
    return specs


def _needs_a_server(spec: str, options: ModelOptions) -> bool:
    preset = {**paper_presets(), **options.presets}.get(spec.partition("#")[0].lower())
    provider = (preset.route(served=True, speak=False) if preset else spec).partition("/")[0]
    return provider in _NEED_A_SERVER and not (preset and preset.base_url)


def _refuse_twins(judges: Sequence[Judge]) -> None:
    for one, other in combinations(judges, 2):
        if one.info.identity == other.info.identity:
            raise StouError(
                f"--judge names {one.info.name} twice, so one verdict would count as two. If they "
                f"are different models, give one a label: '{one.info.name.partition('#')[0]}#2'."
            )


def _find_one(spec: str, options: ModelOptions, pack: Pack) -> Judge:
    kind, _, name = spec.strip().partition("/")
    if kind not in registered(ENTRY_POINTS):
        model = open_model(spec, options)
        if isinstance(model, PluginModel) and takes_a_case(model):
            return FunctionJudge(model)
        return ModelJudge(model, pack)
    judge: Judge = load_entry(ENTRY_POINTS, kind)(name, options)
    if judge.approximate and not is_approximate(judge.info.name):
        judge.info = replace(judge.info, name=judge.info.name + APPROXIMATE_SUFFIX)
    return judge
