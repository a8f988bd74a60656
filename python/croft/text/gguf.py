"""The `tokenizers` object and the settings that a GGUF file's tokenizer.* keys describe."""

from typing import Any, NamedTuple

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from croft.errors import UnsupportedError

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
SPACE = "▁"  # as SentencePiece spells it

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SYMBOLS, SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{SYMBOLS}|\s+(?!\S)|\s+"
LLAMA3 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n]*|{SPACES}"
QWEN2 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}|{SYMBOLS}[\r\n]*|{SPACES}"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SYMBOLS}[\r\n/]*|{SPACES}"
GPT4O = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n/]*|{SPACES}"
)


class Splitting(NamedTuple):
    """How byte-level BPE cuts text into words, which a GGUF only names."""

    patterns: tuple[str, ...]
    whole_words: bool = False  # a word that is a token is not merged from its bytes
    adds_bos: bool = False  # unless the file says
    composes: bool = False  # NFC


SPLITTINGS = {
    name: splitting
    for names, splitting in [
        ("gpt-2 phi-2 olmo", Splitting((GPT2,))),
        ("smollm starcoder refact command-r", Splitting((r"\p{N}", GPT2))),
        ("llama3 llama-v3 llama-bpe falcon3", Splitting((LLAMA3,), True, True)),
        ("dbrx smaug-bpe", Splitting((LLAMA3,))),
        ("qwen2 deepseek-r1-qwen", Splitting((QWEN2,), composes=True)),
        ("tekken pixtral", Splitting((TEKKEN,), True, True)),
        ("gpt-4o", Splitting((GPT4O,))),
    ]
    for name in names.split()
}


def byte_level(keys: dict[str, Any], vocabulary: dict[str, int]) -> tuple[Any, bool]:
    splitting = SPLITTINGS.get(keys.get("pre", ""))
    if not splitting:
        raise UnsupportedError(
            f"unsupported tokenizer.ggml.pre {keys.get('pre')!r}: submit the model with "
            "--file=tokenizer.json"
        )
    merges = [tuple(merge.split(" ", 1)) for merge in keys["merges"]]
    made = tokenizers.Tokenizer(models.BPE(vocabulary, merges, ignore_merges=splitting.whole_words))
    if splitting.composes:
        made.normalizer = normalizers.NFC()
    cuts = [pre_tokenizers.Split(tokenizers.Regex(cut), "isolated") for cut in splitting.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    made.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    made.decoder = decoders.ByteLevel()
    return made, splitting.adds_bos


def sentence_piece(keys: dict[str, Any], vocabulary: dict[str, int]) -> tuple[Any, bool]:
    """SentencePiece joins the pair whose token scores highest, so that is the order of merges."""
    tokens, kinds = keys["tokens"], keys["token_type"]
    scores = keys.get("scores") or [0] * len(tokens)
    merges = [
        (tokens[number][:cut], tokens[number][cut:])
        for number in sorted(range(len(tokens)), key=lambda number: -scores[number])
        if kinds[number] == NORMAL
        for cut in range(1, len(tokens[number]))
        if tokens[number][:cut] in vocabulary and tokens[number][cut:] in vocabulary
    ]
    unknown = tokens[keys.get("unknown_token_id", 0)]
    made = tokenizers.Tokenizer(
        models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    )
    steps = [normalizers.Replace(" ", SPACE)]
    undoing = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if keys.get("add_space_prefix", True):
        steps.insert(0, normalizers.Prepend(SPACE))
        undoing.append(decoders.Strip(" ", 1, 0))
    made.normalizer = normalizers.Sequence(steps)
    made.decoder = decoders.Sequence(undoing)
    return made, True


KINDS = {"gpt2": byte_level, "llama": sentence_piece}


def added_tokens(keys: dict[str, Any], vocabulary: dict[str, int]) -> list[Any]:
    # Phi-3's tokens swallow the spaces after them, which a GGUF has no key for.
    is_phi3 = keys["model"] == "llama" and "<|placeholder1|>" in vocabulary
    return [
        tokenizers.AddedToken(
            token,
            special=kind != USER_DEFINED,
            normalized=False,
            rstrip=is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>"),
        )
        for token, kind in zip(keys["tokens"], keys["token_type"], strict=True)
        if kind in (UNKNOWN, CONTROL, USER_DEFINED)
    ]


def own_keys(metadata: dict[str, Any]) -> dict[str, Any]:
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    keys.setdefault("token_type", [NORMAL] * len(keys["tokens"]))
    if keys.get("model") == "llama":
        return {"bos_token_id": 1, "eos_token_id": 2, **keys}
    return keys


def tokenizer_of(metadata: dict[str, Any]) -> Any:
    keys = own_keys(metadata)
    if keys.get("model") not in KINDS:
        raise UnsupportedError(
            f"unsupported tokenizer.ggml.model {keys.get('model')!r}: submit the model with "
            "--file=tokenizer.json"
        )
    tokens = keys["tokens"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    made, adds_bos = KINDS[keys["model"]](keys, vocabulary)
    made.add_tokens(added_tokens(keys, vocabulary))
    if keys.get("add_bos_token", adds_bos) and "bos_token_id" in keys:
        first = {
            "id": "bos",
            "ids": [keys["bos_token_id"]],
            "tokens": [tokens[keys["bos_token_id"]]],
        }
        made.post_processor = processors.TemplateProcessing(single="bos $A", special_tokens=[first])
    return made


def settings_of(metadata: dict[str, Any]) -> dict[str, Any]:
    """As tokenizer_config.json would have them."""
    keys = own_keys(metadata)
    names = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    settings = {
        f"{name}_token": keys["tokens"][keys[f"{own}_token_id"]]
        for name, own in names.items()
        if keys.get(f"{own}_token_id", -1) in range(len(keys["tokens"]))
    }
    return {**settings, "chat_template": keys.get("tokenizer.chat_template")}
