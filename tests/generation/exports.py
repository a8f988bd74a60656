"""Small models in the folders that Hugging Face, ONNX Runtime GenAI and Optimum write."""

import json

import families
import numpy as np
import onnx
import tokenizers
from tokenizers import decoders, pre_tokenizers

WIDTH, CONTEXT = 16, 256
BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
WORDS = ["Hello", "Bye", "ĠEN"]
SPECIAL = ["<|start|>", "<|end|>"]
VOCABULARY = len(BYTES) + len(WORDS) + len(SPECIAL)
START, END = VOCABULARY - 2, VOCABULARY - 1
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
)
# What a parrot says after its first word. Two of its characters take several tokens.
SAYING = " é😀\x1b END!"


def make_tokenizer():
    vocabulary = {token: number for number, token in enumerate(BYTES + WORDS)}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(SPECIAL)
    return made


TOKENIZER = make_tokenizer()


def tokens_of(text):
    return TOKENIZER.encode(text).ids


def write_files(folder, **files):
    """With the tokenizer. Each keyword names a JSON file."""
    folder.mkdir(exist_ok=True)
    TOKENIZER.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "<|end|>", "chat_template": TEMPLATE}
    for name, value in ({"tokenizer_config": settings} | files).items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


def normal(seed, *shape):
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def llama(folder, case="llama", seed=0):
    config = families.config_of(case)
    tables = {
        "model.embed_tokens.weight": normal(seed, VOCABULARY, families.WIDTH) / 8,
        "lm_head.weight": normal(seed + 1, VOCABULARY, families.WIDTH) / 8,
    }
    weights = families.weights_of(config) | tables
    return write_files(families.write_folder(folder, config | {"vocab_size": VOCABULARY}, weights))


def write_onnx(path, graph, **weights):
    opsets = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{opsets} g {graph}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)


PAST = "float[batch, 1, past, 16] past_key, float[batch, 1, past, 16] past_value"
RESULTS = f"""(float[batch, length, {VOCABULARY}] logits,
    float[batch, 1, total, 16] present_key, float[batch, 1, total, 16] present_value)"""


def genai(folder, table=None, context=CONTEXT, **settings):
    """With a table, the logits after a token are its row there, and nothing else."""
    write_onnx(
        folder / "model.onnx",
        f"""(int64[batch, length] input_ids, int64[batch, total] attention_mask, {PAST})
        => {RESULTS} {{
            count = ReduceSum<keepdims = 0>(attention_mask, axis)
            last = Sub(count, one)
            lasts = Cast<to = 6>(last)
            shape = Shape(attention_mask)
            width = Gather(shape, one)
            total = Cast<to = 6>(width)
            x = Gather(embedding, input_ids)
            mixed, present_key, present_value = com.microsoft.GroupQueryAttention
                <num_heads = 1, kv_num_heads = 1>(x, , , past_key, past_value, lasts, total)
            attended = MatMul(mixed, head)
            row = Gather(table, input_ids)
            logits = Add(attended, row)
        }}""",
        axis=[1],
        one=1,
        embedding=normal(1, VOCABULARY, 3 * WIDTH),
        head=normal(2, WIDTH, VOCABULARY) * (table is None),
        table=normal(3, VOCABULARY, VOCABULARY) if table is None else np.float32(table),
    )
    config = {"model": {"context_length": context, "eos_token_id": [END]}, "search": settings}
    return write_files(folder, genai_config=config)


def parrot(folder, word="Hello", context=CONTEXT):
    """It answers any prompt with `word` and SAYING, or with "~" for ever if that ends it."""
    said = [*tokens_of(SAYING[:4]), TOKENIZER.token_to_id("ĠEN"), *tokens_of("D!")]
    said = [TOKENIZER.token_to_id(word), *said, END]
    following = np.full(VOCABULARY, said[0])
    following[said[:-1]] = said[1:]
    following[tokens_of("~")] = tokens_of("~")
    return genai(folder, 50 * np.eye(VOCABULARY)[following], context)


def optimum(folder, name="model"):
    write_onnx(
        folder / f"{name}.onnx",
        f"""(int64[batch, length] input_ids, {PAST}, int64[batch, total] attention_mask,
            int64[batch, length] position_ids) => {RESULTS} {{
            word = Gather(embedding, input_ids)
            place = Gather(places, position_ids)
            x = Add(word, place)
            query = Unsqueeze(x, axis)
            key = MatMul(query, to_key)
            present_key = Concat<axis = 2>(past_key, key)
            present_value = Concat<axis = 2>(past_value, query)
            turned = Transpose<perm = [0, 1, 3, 2]>(present_key)
            scores = MatMul(query, turned)
            counted = CumSum(attention_mask, one)
            key_places = Unsqueeze(counted, key_axes)
            next = Add(position_ids, one)
            query_places = Unsqueeze(next, query_axes)
            sees = LessOrEqual(key_places, query_places)
            masked = Where(sees, scores, lowest)
            chances = Softmax(masked)
            attended = MatMul(chances, present_value)
            mixed = Squeeze(attended, axis)
            logits = MatMul(mixed, head)
        }}""",
        axis=[1],
        key_axes=[1, 2],
        query_axes=[1, 3],
        one=1,
        lowest=np.finfo(np.float32).min,
        embedding=normal(4, VOCABULARY, WIDTH),
        places=normal(5, CONTEXT, WIDTH),
        to_key=normal(6, WIDTH, WIDTH) / 16,
        head=normal(7, WIDTH, VOCABULARY),
    )
    return write_files(folder, config={"n_positions": CONTEXT, "eos_token_id": END})


def encoder(folder, name="model"):
    """A token's state is its row of normal(8, VOCABULARY, WIDTH)."""
    write_onnx(
        folder / f"{name}.onnx",
        """(int64[batch, length] input_ids, int64[batch, length] attention_mask)
        => (float[batch, length, 16] last_hidden_state) {
            last_hidden_state = Gather(embedding, input_ids)
        }""",
        embedding=normal(8, VOCABULARY, WIDTH),
    )
    return write_files(folder, config={"max_position_embeddings": 32})
