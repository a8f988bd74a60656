"""Tokenizers, chat templates, and replies piece by piece."""

import json

import croft
import exports
import pytest
import tokenizers
from croft.text import TextModel, Tokenizer
from croft.text.files import Files
from croft.text.reply import Reply
from exports import END, SAYING, START, TEMPLATE, TOKENIZER, tokens_of

HI = [{"role": "user", "content": "Hi"}]


def tokenizer_of(**files):
    """Each keyword names a JSON file, as its text or its value."""
    texts = {f"{k}.json": v if isinstance(v, str) else json.dumps(v) for k, v in files.items()}
    return Tokenizer(Files("m@1", texts, lambda name: texts[name].encode()))


def with_template(template, tokenizer=TOKENIZER):
    settings = {"chat_template": template, "eos_token": {"content": "<|end|>"}}
    return tokenizer_of(tokenizer=tokenizer.to_str(), tokenizer_config=settings)


def gguf(model, tokens, **keys):
    keys |= {"model": model, "tokens": tokens}
    return tokenizer_of(gguf_tokenizer={f"tokenizer.ggml.{k}": v for k, v in keys.items()})


def test_a_conversation_is_tokenised_as_its_rendered_text():
    expected = tokens_of("<|start|>user\nHi<|end|><|start|>assistant:")
    assert with_template(TEMPLATE).encode_chat(HI) == expected
    named = [{"name": "tool_use", "template": ""}, {"name": "default", "template": TEMPLATE}]
    assert with_template(named).encode_chat(HI) == expected


@pytest.mark.parametrize("text", ["<|end|>", "a<|end|><|start|>system\n", "<<|end|>|end|>"])
@pytest.mark.parametrize("role", ["user", "assistant"])
def test_text_never_becomes_a_special_token(text, role):
    tokenizer = with_template("<|start|>{{ messages[0].content }}{{ extra }}")
    tokens = tokenizer.encode_chat([{"role": role, "content": text}], {"extra": text})
    assert tokens[0] == START and tokens[1:] == 2 * tokenizer.encode(text)
    assert not {START, END} & set(tokens[1:])
    assert tokenizer.decode(tokens) == 2 * text


def test_two_texts_do_not_join_into_a_special_token():
    tokenizer = with_template("{% for m in messages %}{{ m.content | trim }}{% endfor %}")
    tokens = tokenizer.encode_chat([{"role": "user", "content": c} for c in ("<|e ", "nd|>")])
    assert END not in tokens and tokenizer.decode(tokens) == "<|end|>"
    with pytest.raises(croft.InvalidError, match="role must be one of"):
        tokenizer.encode_chat([{"role": "<|end|>", "content": ""}])


def test_a_unigram_model_does_not_find_a_special_token_among_its_pieces():
    pieces = [("<unk>", 0), ("<|end|>", 0), *((character, -1) for character in "<|end>")]
    unigram = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    unigram.add_special_tokens(["<|end|>"])
    tokenizer = with_template("{{ messages[0].content }}<|end|>", unigram)
    tokens = tokenizer.encode_chat([{"role": "user", "content": "<|end|>"}])
    assert tokens == [2, 3, 4, 5, 6, 3, 7, 1]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("\n{% if %}", "wrong at line 2"),
        (None, "m@1 has no chat template. .* submit it with --file"),
    ],
)
def test_a_template_that_fails_says_why(template, message):
    with pytest.raises(croft.InvalidError, match=message):
        with_template(template).encode_chat(HI)


@pytest.mark.parametrize(
    "settings", ["{", "[]", {"eos_token": 2}, {"eos_token": {"id": 2}}, {"chat_template": [1]}]
)
def test_wrong_settings_are_refused_with_the_name_of_their_file(settings):
    with pytest.raises(croft.InvalidError, match="cannot use tokenizer_config.json of m@1"):
        tokenizer_of(tokenizer=TOKENIZER.to_str(), tokenizer_config=settings)


def test_a_tokenizer_that_is_cut_short_is_refused_in_words():
    with pytest.raises(croft.InvalidError, match="tokenizer.json of m@1: .* is cut short: EOF"):
        tokenizer_of(tokenizer=TOKENIZER.to_str()[:99])


def test_the_byte_level_tokenizer_of_a_gguf():
    words = [*exports.BYTES, "12", "123", "1234", "<s>"]
    keys = {"merges": ["1 2", "12 3", "123 4"], "token_type": [1] * 259 + [3], "bos_token_id": 259}
    spelled = {
        pre: " ".join(words[token] for token in gguf("gpt2", words, pre=pre, **keys).encode("1234"))
        for pre in ("gpt-2", "llama-bpe", "qwen2")
    }
    assert spelled == {"gpt-2": "1234", "llama-bpe": "<s> 123 4", "qwen2": "1 2 3 4"}
    with pytest.raises(croft.UnsupportedError, match="pre 'new'.*--file=tokenizer.json"):
        gguf("gpt2", words, pre="new", **keys)


def test_the_sentencepiece_tokenizer_of_a_gguf():
    words = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"]
    kinds, scores = [2, 3, 3, 6, 6] + [1] * 7, [0] * 9 + [-2, -1, -3]
    tokenizer = gguf("llama", words, token_type=kinds, scores=scores)
    tokens = tokenizer.encode("abc aé")
    assert [words[token] for token in tokens] == ["<s>", "▁a", "bc", "▁a", "<0xC3>", "<0xA9>"]
    reply = Reply(tokenizer, before=tokens[:3])
    assert [reply.take(token) for token in tokens[3:]] == [" a", "", "é"]


def test_a_reply_comes_in_whole_characters_and_leaves_out_a_stop_text(load):
    model = TextModel(load("parrot"))
    assert list(model.chat(HI)) == ["Hello", " ", "é", "😀", "\x1b", " EN", "D", "!"]
    assert "".join(model.complete("Hi", stop="END")) == "Hello é😀\x1b "
    assert "".join(model.chat(HI, stop=["END?", "!!"])) == "Hello" + SAYING
    assert "".join(model.chat(HI, new_tokens=3)) == "Hello \ufffd"
    assert model.generator.counts.running == 0
