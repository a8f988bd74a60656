"""Text in and out of the language models that croft has built. It needs the extra croft[text].

model = croft.text.load("smollm")
print("".join(model.chat([{"role": "user", "content": "Why is the sky blue?"}])))
"""

import importlib.util

MISSING = [name for name in ("tokenizers", "jinja2") if not importlib.util.find_spec(name)]
if MISSING:
    raise ModuleNotFoundError(
        f"text needs {' and '.join(MISSING)}, of the extra croft[text]", name=MISSING[0]
    )

from croft.text.embeddings import Embedder  # noqa: E402
from croft.text.model import TextModel, load  # noqa: E402
from croft.text.tokenizer import Tokenizer  # noqa: E402

__all__ = ["Embedder", "TextModel", "Tokenizer", "load"]
