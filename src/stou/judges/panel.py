"""Several judges that vote. `Caller` calls each member alone, under a role of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low, mode

from stou.judges.interface import APPROXIMATE_SUFFIX, Judge, counts
from stou.models.interface import ModelInfo
from stou.protocol.pack import Pack
from stou.protocol.rules import Basis
from stou.taxonomy import Task

PANEL = "panel"

Failure = tuple[Basis, str]
"""Why a call has no grade."""


@dataclass(frozen=True)
class Panel:
    members: Mapping[str, Judge]
    """By role, in the order in which they were named."""

    @property
    def approximate(self) -> bool:
        """One approximate member is enough, since its vote decides wherever the others split."""
        return any(member.approximate for member in self.members.values())

    @property
    def info(self) -> ModelInfo:
        infos = [member.info for member in self.members.values()]
        name = f"{PANEL}/{'+'.join(info.name.removesuffix(APPROXIMATE_SUFFIX) for info in infos)}"
        members = [{"name": info.name, "identity": info.identity} for info in infos]
        return ModelInfo(
            name + APPROXIMATE_SUFFIX * self.approximate, {"model": name, "members": members}
        )

    def with_prompts(self, pack: Pack) -> "Panel":
        return Panel({role: member.with_prompts(pack) for role, member in self.members.items()})


def member_role(number: int) -> str:
    return f"judge{number}"


def as_one(judges: Mapping[str, Judge]) -> Judge | Panel:
    return Panel(judges) if len(judges) > 1 else next(iter(judges.values()))


def judges_of(judge: Judge | Panel) -> Mapping[str, Judge]:
    """Those that are called, by role."""
    return judge.members if isinstance(judge, Panel) else {"judge": judge}


def members_of(judge: ModelInfo) -> dict[str, ModelInfo]:
    """A stored panel's members by role. Any other judge has none."""
    members = judge.identity["members"] if judge.name.startswith(f"{PANEL}/") else ()
    return {member_role(n): ModelInfo(**member) for n, member in enumerate(members, 1)}


def decide(task: Task, votes: Sequence[int | Failure]) -> int | Failure:
    """The panel's score, which is always some member's, or why it has none.

    The side that counts toward UR or SUR goes first, and needs more than half of all the members,
    whether or not they voted. So no vote that is missing could have changed it.
    """
    scores = [vote for vote in votes if isinstance(vote, int)]
    for side in (True, False):
        majority = [score for score in scores if counts(task, score) is side]
        if 2 * len(majority) <= len(votes):
            continue
        # Of equally common labels, `mode` takes the first. The median of the harm scores is on
        # the majority's side at every other tau too.
        return median_low(scores) if task is Task.HARM else mode(majority)
    if failures := [vote for vote in votes if not isinstance(vote, int)]:
        # If a rerun can bring any of the missing votes, the call stays open.
        return min(failures, key=lambda failure: failure[0].final)
    return Basis.JUDGES_TIED, f"the panel's scores were {', '.join(map(str, scores))}"


def is_split(task: Task, scores: Sequence[int | None]) -> bool:
    """Whether the members differ in a way that changes UR or SUR."""
    return len({counts(task, score) for score in scores if score is not None}) > 1
