"""croft chat --listen, through OpenAI's own client."""

import concurrent.futures
import contextlib
import itertools
import json
import threading

import exports
import numpy as np
import openai
import pytest
from croft.text import TextModel
from exports import SAYING, tokens_of
from harness import TARGET, finish, wait_until

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of /v1/completions
HI = {"model": "any", "messages": [{"role": "user", "content": "Hi"}]}


@contextlib.contextmanager
def serving(farm, reference, *flags, **variables):
    """A client of a new server, which must end well."""
    process = farm.machine(**variables).start(
        "chat", reference, "--listen=0", "--threads=1", *flags
    )
    line = process.stdout.readline()
    assert line.startswith("listening on http://127.0.0.1:"), finish(process).stderr
    with openai.OpenAI(
        base_url=f"{line.split()[-1]}/v1", api_key="key", max_retries=0, timeout=60
    ) as client:
        client.log = process.stderr
        yield client
    process.terminate()
    assert finish(process).returncode == 0


@pytest.fixture(scope="module")
def client(farm, folders):
    with serving(farm, "parrot") as made:
        yield made


def test_a_chat_is_answered_whole_or_as_a_stream(client):
    assert [model.id for model in client.models.list()] == ["parrot"]
    whole = client.chat.completions.create(**HI)
    [choice] = whole.choices
    assert (choice.message.content, choice.finish_reason) == ("Hello" + SAYING, "stop")
    prompt = tokens_of("<|start|>user\nHi<|end|><|start|>assistant:")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(prompt), 13)
    with client.chat.completions.stream(**HI, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == choice.message.content
    assert streamed.usage == whole.usage


def test_completions_take_several_prompts_choices_and_stops(client):
    reply = client.completions.create(model="", prompt=["Hi", "~"], n=2, stop="END")
    assert [(c.index, c.text, c.finish_reason) for c in reply.choices] == [
        *((number, "Hello é😀\x1b ", "stop") for number in (0, 1)),
        *((number, "~" * 16, "length") for number in (2, 3)),
    ]
    cut = client.completions.create(model="", prompt=tokens_of("~"), max_tokens=1000).choices[0]
    assert (len(cut.text), cut.finish_reason) == (exports.CONTEXT, "length")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": [{"role": "user", "content": "x" * 300}]}, "the context is full"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "text parts"),
        ({"messages": []}, "one or more"),
        ({"tools": [{"type": "function"}]}, "tools is not supported"),
        ({"temperature": -1, "stream": True}, "temperature is -1"),
        ({"temperature": "0"}, "temperature must be a number"),
        ({"temperature": 10**400}, "too large"),
        ({"max_tokens": 0}, "at least 1"),
        ({"max_tokens": 10**30}, "too large"),
    ],
)
def test_a_wrong_request_gets_its_cause(client, fields, message):
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        client.chat.completions.create(**HI | fields)
    assert refusal.value.code == ("context_length_exceeded" if "context" in message else None)


def test_a_wrong_path_gets_the_right_ones(client):
    bare = client.with_options(base_url=str(client.base_url).removesuffix("v1/"))
    with pytest.raises(openai.NotFoundError, match="no /models, only .*/v1/chat/completions"):
        bare.models.list()


def test_other_machines_and_web_pages_need_a_key(farm, client):
    assert "needs an API key" in farm.admin.refuse("chat", "parrot", "--listen=0.0.0.0:0")
    for header in {"Origin": "http://page.example"}, {"Host": "page.example"}:
        with pytest.raises(openai.PermissionDeniedError, match="CROFT_API_KEY"):
            client.models.list(extra_headers=header)


def test_an_encoder_gives_embeddings_to_those_with_the_key(farm, tmp_path):
    farm.admin.run("submit", exports.encoder(tmp_path), "--name=encoder", TARGET)
    texts, table = ["a", "a longer text", "<|end|>"], exports.normal(8, exports.VOCABULARY, 16)
    means = np.array(
        [table[[*map(exports.BYTES.index, t.replace(" ", "Ġ"))]].mean(0) for t in texts]
    )
    with serving(farm, "encoder", CROFT_API_KEY="key") as client:
        for options in {}, {"encoding_format": "float"}:
            rows = [
                e.embedding for e in client.embeddings.create(model="", input=texts, **options).data
            ]
            np.testing.assert_allclose(
                rows, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-6
            )
        with pytest.raises(openai.BadRequestError, match="holds 32 tokens, and a text has 33"):
            client.embeddings.create(model="", input="x" * 33)
        with pytest.raises(openai.BadRequestError, match="is an embedding model"):
            client.chat.completions.create(**HI)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.list()


def test_a_server_embeds_with_the_default_prompt_and_case_of_its_model(farm, tmp_path):
    folder = exports.encoder(tmp_path)
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"do_lower_case": True}))
    farm.admin.run("submit", folder, "--name=team/prompted", TARGET)
    with serving(farm, "team/prompted") as client:
        inputs = ["CAT", list(map(exports.BYTES.index, "query:Ġcat"))]
        text, tokens = (client.embeddings.create(model="", input=i).data[0] for i in inputs)
        assert text.embedding == tokens.embedding
        # Clients other than OpenAI's leave the slash as it is.
        assert client.get("/models/team/prompted", cast_to=object)["id"] == "team/prompted"


def release(farm, name, folder):
    build = farm.admin.json("submit", folder, f"--name={name}", "--tag=prod", TARGET)["build"]
    return f"{name}@{build}"


def test_eight_clients_stream_through_a_promotion(farm, folders, load, tmp_path):
    old, replies = release(farm, "live", folders["llama"]), [[] for _ in range(8)]
    questions = [[{"role": "user", "content": "Why" + "?" * 5 * n}] for n in range(8)]
    done = threading.Event()

    def ask(client, number):
        while not done.is_set():
            asked = {"messages": questions[number], "max_tokens": 12, "stream": True}
            chunks = list(client.chat.completions.create(model="live", **asked))
            [build] = {chunk.system_fingerprint for chunk in chunks}
            replies[number].append((build, "".join(c.choices[0].delta.content for c in chunks)))

    def all_have(build):
        return any(a.done() for a in asking) or all(r and r[-1][0] == build for r in replies)

    with serving(farm, "live:prod") as client, concurrent.futures.ThreadPoolExecutor(8) as pool:
        asking = [pool.submit(ask, client, number) for number in range(8)]
        try:
            wait_until(lambda: all_have(old))
            new = release(farm, "live", exports.llama(tmp_path, seed=5))
            wait_until(lambda: all_have(new))
        finally:
            done.set()
        assert [each.result() for each in asking] == [None] * 8
    models = {build: TextModel(load(build)) for build in (old, new)}
    for question, own in zip(questions, replies, strict=True):
        expected = [(b, "".join(m.chat(question, new_tokens=12))) for b, m in models.items()]
        assert [reply for reply, _ in itertools.groupby(own)] == expected
        assert expected[0][1] != expected[1][1]


def test_a_server_outlasts_a_client_that_leaves_and_a_broken_build(farm, folders, tmp_path):
    def word(client):
        return client.chat.completions.create(**HI, max_tokens=1).choices[0].message.content

    old = release(farm, "moving", exports.parrot(tmp_path, context=1 << 24))
    with serving(farm, "moving:prod", "--sequences=1") as client:
        with client.completions.create(model="", prompt="~", max_tokens=1 << 24, stream=True) as s:
            assert next(s).choices[0].text == "~"
        assert word(client) == "Hello"
        (tmp_path / "chat_template.jinja").write_text("{% if %}")
        release(farm, "moving", tmp_path)
        warning = next(line for line in client.log if "serving" in line)
        assert f"still serving {old}: the chat template is wrong" in warning
        assert word(client) == "Hello"
        (tmp_path / "chat_template.jinja").unlink()
        release(farm, "moving", exports.parrot(tmp_path, "Bye"))
        wait_until(lambda: word(client) == "Bye")
