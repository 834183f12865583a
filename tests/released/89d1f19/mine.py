from functools import partial

import chatlib

assistant = partial(chatlib.chat, prompt="ONE")
