"""Text in and out of the language models that croft has built. It needs the extra croft[text].

model = croft.text.load("smollm")
print("".join(model.chat([{"role": "user", "content": "Why is the sky blue?"}])))
"""

try:
    import jinja2  # noqa: F401
    import tokenizers
except ModuleNotFoundError as lack:
    raise ModuleNotFoundError(
        f"croft.text needs {lack.name}: install croft[text]", name=lack.name
    ) from None
TOKENIZERS = "tokenizers>=0.22,<1"  # see pyproject.toml
if not (0, 22) <= tuple(map(int, tokenizers.__version__.split(".")[:2])) < (1, 0):
    raise ModuleNotFoundError(f"croft.text needs {TOKENIZERS}", name=TOKENIZERS)

from croft.text.embeddings import Embedder  # noqa: E402
from croft.text.model import TextModel, load  # noqa: E402
from croft.text.tokenizer import Tokenizer  # noqa: E402

__all__ = ["Embedder", "TextModel", "Tokenizer", "load"]
