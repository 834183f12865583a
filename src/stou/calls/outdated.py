"""Stored answers to prompts that their model is no longer given."""

from stou.errors import plural
from stou.models.interface import Model
from stou.store.records import owner
from stou.store.store import Store
from stou.terminal import Listener


def set_aside_overlong(store: Store, model: Model, role: str, listener: Listener) -> None:
    """A new identity would have every other call of the model paid for again."""
    if (most := model.most_prompt_tokens) is None:
        return
    sql = "SELECT key FROM answers WHERE model = ? AND input_tokens > ?"
    if keys := [key for (key,) in store.db.rows(sql, owner(model.info, role), most)]:
        reason = f"the prompt is over the {most:,} tokens that {model.info.name} can read"
        store.set_aside(keys, reason)
        listener.notice(f"Set aside {plural(len(keys), 'stored answer')}: {reason}. Lower --fps.")
