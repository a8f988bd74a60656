"""OpenAI's chat, completions, embeddings and models routes, on aiohttp."""

import asyncio
import base64
import hmac
import ipaddress
import json
import signal
import socket
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from aiohttp import web

import croft
from croft.text import protocol
from croft.text.batcher import Batcher, Job
from croft.text.following import Follower, Served
from croft.text.model import TextModel
from croft.text.reply import Reply
from croft.text.terminal import log

KEY_VARIABLE = "CROFT_API_KEY"
MAX_BODY_BYTES = 8 << 20
MAX_REQUESTS = 256
MAX_EMBEDDINGS = 2048
COMPLETION_TOKENS = 16  # the API's default for /v1/completions
SHUTDOWN_SECONDS = 30

Json = dict[str, Any]


def failure_reply(failure: Exception) -> tuple[int, Json]:
    if isinstance(failure, web.HTTPException):
        status, message = failure.status, failure.text or failure.reason
    else:
        status, message = 400 if isinstance(failure, croft.InvalidError) else 500, str(failure)
    if status == 500:
        log(f"error: {failure!r}")
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "context_length_exceeded" if isinstance(failure, croft.ContextFullError) else None
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_path(request: web.Request) -> None:
    """The usual causes are a base_url without /v1, and OpenAI's newer /v1/responses."""
    if isinstance(request.match_info.http_exception, web.HTTPNotFound):
        paths = ", ".join(resource.canonical for resource in request.app.router.resources())
        raise web.HTTPNotFound(text=f"this server has no {request.path}, only {paths}")


async def read_body(request: web.Request) -> Json:
    try:
        return protocol.check_supported(json.loads(await request.read()))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as cause:
        raise croft.InvalidError(f"the request is not JSON: {cause}") from None


async def tokenize(
    encode: Callable[[str], list[int]], texts: list[str | list[int]]
) -> list[list[int]]:
    return await asyncio.to_thread(lambda: [encode(t) if isinstance(t, str) else t for t in texts])


def decoder_of(served: Served) -> tuple[TextModel, Batcher]:
    if not served.text or not served.batcher:
        raise croft.InvalidError(f"{served.reference} is an embedding model: use /v1/embeddings")
    return served.text, served.batcher


class Answer:
    """The reply to one request that generates, for either route."""

    def __init__(self, served: Served, asked: protocol.Completion, is_chat: bool) -> None:
        self._text, self._batcher = decoder_of(served)
        self._asked = asked
        self._is_chat = is_chat
        self._usage = {"prompt_tokens": 0, "completion_tokens": 0}
        self._head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": served.model.name,
            "system_fingerprint": served.reference,
        }
        if is_chat:
            self._head["object"] = "chat.completion.chunk" if asked.streams else "chat.completion"

    async def send(
        self, request: web.Request, prompts: list[list[int]], defaults: Json
    ) -> web.StreamResponse:
        self._usage["prompt_tokens"] = sum(map(len, prompts))
        settings = defaults | self._asked.settings
        sequences = [
            (prompt, settings | ({"seed": settings["seed"] + n} if "seed" in settings else {}))
            for prompt in prompts
            for n in range(self._asked.choices)
        ]
        with self._batcher.run(sequences) as job:
            if refusal := await job.events.get():
                assert isinstance(refusal, Exception)
                raise refusal
            return await (self._stream(request, job) if self._asked.streams else self._gather(job))

    async def _pieces(self, job: Job) -> AsyncIterator[tuple[int, str, str | None]]:
        """Each with the number of its choice, and why that ends, if it does."""
        replies = {
            number: Reply(self._text.tokenizer, self._asked.stop, () if self._is_chat else prompt)
            for number, (prompt, _) in enumerate(job.prompts)
        }
        while replies:
            event = await job.events.get()
            if not isinstance(event, tuple):
                raise event or RuntimeError("a job was accepted twice")
            number, token = event
            if reply := replies.get(number):
                self._usage["completion_tokens"] += 1
                shown = None if token.ending == "stop" else token.token
                piece = reply.take(shown, last=token.ending is not None)
                reason = "stop" if reply.stopped or shown is None else token.ending and "length"
                if reason:
                    del replies[number]
                    self._batcher.end(job, number)
                if piece or reason:
                    yield number, piece, reason

    def _choice(self, number: int, text: str, reason: str | None, is_first: bool = True) -> Json:
        choice: Json = {"index": number, "finish_reason": reason, "logprobs": None}
        if not self._is_chat:
            return choice | {"text": text}
        message = {"role": "assistant", "content": text} if is_first else {"content": text}
        return choice | {"delta" if self._asked.streams else "message": message}

    def _with_usage(self, choices: list[Json]) -> Json:
        usage = self._usage | {"total_tokens": sum(self._usage.values())}
        return self._head | {"choices": choices, "usage": usage}

    async def _gather(self, job: Job) -> web.StreamResponse:
        texts: list[list[str]] = [[] for _ in job.prompts]
        choices = {}
        async for number, piece, reason in self._pieces(job):
            texts[number].append(piece)
            if reason:
                choices[number] = self._choice(number, "".join(texts[number]), reason)
        return web.json_response(self._with_usage([choices[n] for n in sorted(choices)]))

    async def _events(self, job: Job) -> AsyncIterator[str]:
        begun = set()
        try:
            async for number, piece, reason in self._pieces(job):
                choice = self._choice(number, piece, reason, number not in begun)
                begun.add(number)
                yield json.dumps(self._head | {"choices": [choice]})
        except Exception as failure:
            yield json.dumps(failure_reply(failure)[1])
            return
        if self._asked.streams_usage:
            yield json.dumps(self._with_usage([]))
        yield "[DONE]"

    async def _stream(self, request: web.Request, job: Job) -> web.StreamResponse:
        # The last header keeps nginx from holding the events back.
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers | {"Content-Type": "text/event-stream"})
        try:
            await response.prepare(request)
            async for event in self._events(job):
                await response.write(f"data: {event}\n\n".encode())
        except ConnectionError:
            pass  # the client has left, and leaving this function ends its sequences
        return response


class Server:
    """`defaults` are settings of croft.Sampling, for requests that do not give their own."""

    def __init__(self, follower: Follower, key: str | None, defaults: Json) -> None:
        self._follower = follower
        self._key = key
        self._defaults = defaults

    def application(self) -> web.Application:
        @web.middleware  # type: ignore[untyped-decorator]
        async def guard(
            request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
        ) -> web.StreamResponse:
            try:
                self._admit(request)
                check_path(request)
                return await handler(request)
            except Exception as failure:
                status, body = failure_reply(failure)
                return web.json_response(body, status=status)

        application = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
        application.router.add_get("/v1/models", self._list_models)
        application.router.add_get("/v1/models/{name:.+}", self._show_model)
        application.router.add_post("/v1/chat/completions", self._chat)
        application.router.add_post("/v1/completions", self._complete)
        application.router.add_post("/v1/embeddings", self._embed)
        return application

    def _admit(self, request: web.Request) -> None:
        if self._key:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            keys = (key.encode(errors="surrogateescape") for key in (given, self._key))
            if not hmac.compare_digest(*keys) or scheme.lower() != "bearer":
                raise web.HTTPUnauthorized(text="the API key is missing or wrong")
        elif "Origin" in request.headers or not is_loopback(request.url.host):
            # Any web page can make a browser on this machine send a request here.
            raise web.HTTPForbidden(
                text=f"requests from a browser or through a proxy need an API key: "
                f"set {KEY_VARIABLE} on the server"
            )
        if self._follower.requests >= MAX_REQUESTS:
            raise web.HTTPTooManyRequests(text=f"{MAX_REQUESTS} requests are waiting already")

    def _description(self) -> Json:
        served = self._follower.current
        model = {"id": served.model.name, "object": "model", "created": served.opened}
        return model | {"owned_by": "croft", "build": served.model.build}

    async def _list_models(self, request: web.Request) -> web.StreamResponse:
        return web.json_response({"object": "list", "data": [self._description()]})

    async def _show_model(self, request: web.Request) -> web.StreamResponse:
        model = self._description()
        if request.match_info["name"] != model["id"]:
            raise web.HTTPNotFound(text=f"this server has only the model {model['id']}")
        return web.json_response(model)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request)
        messages = protocol.read_messages(body)
        variables = protocol.field(body, "chat_template_kwargs", dict, {})
        with self._follower.use() as served:
            answer = Answer(served, protocol.read_completion(body), is_chat=True)
            encode = decoder_of(served)[0].tokenizer.encode_chat
            prompt = await asyncio.to_thread(encode, messages, variables)
            return await answer.send(request, [prompt], self._defaults)

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request)
        asked = protocol.read_completion(body)
        texts = protocol.read_texts(body, "prompt", protocol.MAX_CHOICES // asked.choices)
        with self._follower.use() as served:
            answer = Answer(served, asked, is_chat=False)
            prompts = await tokenize(decoder_of(served)[0].tokenizer.encode, texts)
            defaults = {"new_tokens": COMPLETION_TOKENS} | self._defaults
            return await answer.send(request, prompts, defaults)

    async def _embed(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request)
        texts = protocol.read_texts(body, "input", MAX_EMBEDDINGS)
        encoding = body.get("encoding_format") or "float"
        if encoding not in ("float", "base64"):
            raise croft.InvalidError("encoding_format must be float or base64")
        with self._follower.use() as served:
            if not served.embedder:
                raise croft.InvalidError(
                    f"{served.reference} generates text, and has no embeddings"
                )
            prompts = await tokenize(served.embedder.encode, texts)
            rows = await asyncio.to_thread(served.embedder, prompts)
        spelled = [
            base64.b64encode(row).decode() if encoding == "base64" else row.tolist() for row in rows
        ]
        data = [{"object": "embedding", "index": n, "embedding": e} for n, e in enumerate(spelled)]
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], sum(map(len, prompts)))
        return web.json_response(
            {"object": "list", "data": data, "model": served.model.name, "usage": usage}
        )


def bind(address: str, key: str | None) -> socket.socket:
    """`address` is HOST:PORT, [HOST]:PORT, or a port of 127.0.0.1."""
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise croft.InvalidError(f"--listen takes ADDRESS:PORT or a port, not {address!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", port, type=socket.SOCK_STREAM)
        family, _, _, _, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not key and not is_loopback(str(place[0])):
            raise croft.InvalidError(
                f"other machines can reach {address}, so the server needs an API key: "
                f"set {KEY_VARIABLE}"
            )
        return socket.create_server(place, family=family, backlog=MAX_REQUESTS)
    except (OSError, UnicodeError) as cause:
        raise croft.Error(f"cannot listen on {address}: {cause}") from None


async def serve(
    listener: socket.socket, server: Server, follower: Follower, ready: Callable[[str], None]
) -> None:
    """Until SIGTERM or SIGINT, after which the requests in progress get time to end."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runner = web.AppRunner(
        server.application(),
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=SHUTDOWN_SECONDS,
    )
    await runner.setup()
    await web.SockSite(runner, listener, backlog=MAX_REQUESTS).start()
    host, port = listener.getsockname()[:2]
    ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    following = asyncio.create_task(follower.follow())
    await stopping.wait()
    await runner.cleanup()
    following.cancel()
    await asyncio.get_running_loop().shutdown_default_executor()
    follower.close()
