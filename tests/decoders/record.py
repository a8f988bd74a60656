"""Writes logits.npz, from transformers. It needs torch, transformers and gguf."""

import pathlib
import tempfile

import families
import numpy as np
import torch
import transformers


def logits_of(name):
    with tempfile.TemporaryDirectory() as folder:
        families.write_folder(pathlib.Path(folder), families.config_of(name))
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
    assert not any(report.values()), report
    with torch.no_grad():
        return model(torch.tensor(families.TOKENS)[None]).logits[0, families.RECORDED].numpy()


if __name__ == "__main__":
    np.savez(families.LOGITS, **{name: logits_of(name) for name in families.CASES})
