"""Text in and out of the language models that croft has built. It needs the extra croft[text].

model = croft.text.load("smollm")
print("".join(model.chat([{"role": "user", "content": "Why is the sky blue?"}])))
"""

try:
    import jinja2  # noqa: F401
    import tokenizers
except ModuleNotFoundError as lack:
    raise ModuleNotFoundError(
        f"text needs {lack.name}, of the extra croft[text]", name=lack.name
    ) from None
if not tokenizers.__version__.startswith("0."):
    raise ModuleNotFoundError("text needs tokenizers<1, as croft[text] has it", name="tokenizers<1")

from croft.text.embeddings import Embedder
from croft.text.model import TextModel, load
from croft.text.tokenizer import Tokenizer

__all__ = ["Embedder", "TextModel", "Tokenizer", "load"]
