"""The Python half of `croft chat` and of --prompt. The program checks their flags, and hands them
over as one JSON object."""

import functools
import gc
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import croft
from croft.text.conversation import Conversation, answer_lines, answer_person, show
from croft.text.files import Files
from croft.text.model import TextModel
from croft.text.reply import Reply
from croft.text.terminal import log, printable
from croft.text.tokenizer import Tokenizer

Order = dict[str, Any]


def continuation(tokenizer: Tokenizer, prompt: list[int], new_tokens: list[int]) -> str:
    reply = Reply(tokenizer, before=prompt)
    return "".join(map(reply.take, new_tokens)) + reply.take(None, last=True)


def use_tokenizer(order: Order) -> None:
    """Standard input has the files, one after another, and then a JSON list: of texts to encode,
    or of the prompts and new tokens to decode."""
    contents = {name: sys.stdin.buffer.read(size) for name, size in order["files"]}
    tokenizer = Tokenizer(Files(order["source"], contents.keys(), contents.__getitem__))
    listed = json.load(sys.stdin.buffer)
    if order["task"] == "encode":
        print(json.dumps([tokenizer.encode(prompt) for prompt in listed]))
    else:
        print("\n\n".join(printable(continuation(tokenizer, *pair)) for pair in listed))


def converse(order: Order, open_model: Callable[[], croft.Model]) -> None:
    model = TextModel(open_model(), sequences=1, **order["options"])
    settings, as_json = order["settings"], order["json"]
    if "prompt" in order and "system" not in order and model.tokenizer.template is None:
        log("warning: the model has no chat template, so it continues the prompt as it is")
        show(model.complete(order["prompt"], **settings), as_json)
        return
    model.tokenizer.check_template()  # before anyone types
    conversation = Conversation(model, order.get("system"), settings, as_json)
    if "prompt" in order:
        conversation.answer(order["prompt"])
    elif sys.stdin.isatty():
        answer_person(conversation)
    else:
        answer_lines(conversation)


def listen(order: Order, open_model: Callable[[], croft.Model]) -> None:
    if not importlib.util.find_spec("aiohttp"):
        raise croft.NotFoundError("--listen needs aiohttp, which the extra croft[text] installs")
    import asyncio

    from croft.text import server
    from croft.text.following import Follower

    def ready(url: str) -> None:
        print(json.dumps({"url": url}) if order["json"] else f"listening on {url}", flush=True)

    key = os.environ.get(server.KEY_VARIABLE)
    with server.bind(order["listen"], key) as listener:
        follower = Follower(open_model, order["options"])
        routes = server.Server(follower, key, order["settings"])
        asyncio.run(server.serve(listener, routes, follower, ready))


def main(word: str) -> int:
    """Returns the exit status."""
    order = json.loads(word)
    gc.freeze()  # so that reading a vocabulary does not search the modules for garbage
    try:
        if "files" in order:
            use_tokenizer(order)
        else:
            # The program does all the pulling.
            device = croft.Device(order["device"], threads=order["threads"], farm="")
            open_model = functools.partial(croft.Model, device, order["source"], order["function"])
            (listen if "listen" in order else converse)(order, open_model)
    except croft.Error as failure:
        log(f"error: {failure}")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 1
    return 0
