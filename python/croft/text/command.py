"""The Python half of `croft chat` and of --prompt. The program checks their flags, and hands them
over as one JSON object."""

import contextlib
import functools
import gc
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import croft
from croft.text.files import Files
from croft.text.model import TextModel
from croft.text.terminal import log, printable
from croft.text.tokenizer import Tokenizer

Order = dict[str, Any]


def tokenize(order: Order) -> None:
    """Standard input has the files, one after another, and then a JSON list of prompts."""
    contents = {name: sys.stdin.buffer.read(size) for name, size in order["files"]}
    tokenizer = Tokenizer(Files(order["source"], contents.keys(), contents.__getitem__))
    print(json.dumps([tokenizer.encode(prompt) for prompt in json.load(sys.stdin.buffer)]))


def show(pieces: Iterator[str], as_json: bool) -> str:
    text = []
    try:
        for piece in pieces:
            text.append(piece)
            if not as_json:
                print(printable(piece), end="", flush=True)
    finally:
        if text and not as_json:
            print(flush=True)
    if as_json:
        print(json.dumps({"text": "".join(text)}), flush=True)
    return "".join(text)


def lines_of_user() -> Iterator[str]:
    is_terminal = sys.stdin.isatty()
    if is_terminal and importlib.util.find_spec("readline"):
        importlib.import_module("readline")  # lets input() edit lines
    with contextlib.suppress(EOFError):
        while True:
            lines = input("> " if is_terminal else "").removeprefix("\ufeff").split("\r")
            yield from filter(None, map(str.strip, lines))


def converse(order: Order, open_model: Callable[[], croft.Model]) -> None:
    model = TextModel(open_model(), sequences=1, **order["options"])
    settings, as_json = order["settings"], order["json"]
    if "prompt" in order and "system" not in order and model.tokenizer.template is None:
        log("warning: the model has no chat template, so it continues the prompt as it is")
        show(model.complete(order["prompt"], **settings), as_json)
        return
    messages = [{"role": "system", "content": order["system"]}] if "system" in order else []
    for line in [order["prompt"]] if "prompt" in order else lines_of_user():
        messages.append({"role": "user", "content": line})
        try:
            reply = show(model.chat(messages, **settings), as_json)
        except KeyboardInterrupt:
            if "prompt" in order or not sys.stdin.isatty():
                raise
            messages.pop()
        else:
            messages.append({"role": "assistant", "content": reply})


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
            tokenize(order)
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
