"""Turns a SUITE argument into a folder, fetching it from Hugging Face if it is named so."""

import re
from pathlib import Path

from stou import secrets
from stou.errors import StouError
from stou.listener import Listener

# `Path("hf://a/b")` drops a slash, and Hugging Face's own URLs put `datasets/` in front.
_HUB = re.compile(r"hf://?(?:datasets/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>.+?))?/?")


def on_hub(release: str | Path) -> bool:
    return str(release).startswith("hf:/")


def locate_release(release: str | Path, listener: Listener) -> Path:
    if not on_hub(release):
        return Path(release).expanduser()
    named = _HUB.fullmatch(str(release))
    if named is None:
        raise StouError(f"{release} names no data set. Write it like hf://Chloeing/STOU.")
    return _fetch(named["repo"], named["revision"], listener)


def _fetch(repo: str, revision: str | None, listener: Listener) -> Path:
    from huggingface_hub import errors, get_token, snapshot_download

    token = get_token()
    secrets.remember(token)
    page = f"https://huggingface.co/datasets/{repo}"
    login = "log in with `hf auth login`, or set HF_TOKEN, using a token of that account"
    state = "Your token has no access to it." if token else "No token was found."
    listener.notice(f"Fetching {repo} from huggingface.co; files already cached are kept.")
    try:
        return Path(snapshot_download(repo, repo_type="dataset", revision=revision))
    except errors.GatedRepoError:
        raise StouError(
            f"{repo} is gated. {state} Request access at {page}; once it is granted, {login}."
        ) from None
    except errors.RepositoryNotFoundError:
        raise StouError(
            f"{repo} does not exist or is closed to you. {state} Check the name at {page}, "
            f"request access there, and {login}."
        ) from None
    except Exception as error:
        reason = secrets.redact(str(error)).strip().partition("\n")[0]
        raise StouError(
            f"Cannot fetch {repo} ({reason}). Check the connection and that you have been granted "
            f"access at {page}, then run the command again; finished files are kept."
        ) from None
