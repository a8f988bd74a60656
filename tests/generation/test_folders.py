"""Folders as they are published: what a build takes from them, and what is refused."""

import json
import shutil

import croft
import exports
import numpy as np
import pytest
from croft.text import Embedder, TextModel
from croft.text.embeddings import read_pooling
from croft.text.files import Files
from harness import TARGET

POOLING = "1_Pooling/config.json"
STATES = exports.normal(8, exports.VOCABULARY, exports.WIDTH)


def modules(*kinds):
    return [
        {"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for number, kind in enumerate(["Transformer", *kinds])
    ]


def write_pooling(folder, mode):
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / POOLING).write_text(json.dumps({"pooling_mode": mode}))
    return folder / POOLING


@pytest.fixture
def hub(tmp_path):
    top = exports.encoder(tmp_path / "hub")
    (top / "onnx").mkdir()
    (top / "model.onnx").rename(top / "onnx/model.onnx")
    write_pooling(top, "cls")
    return top


@pytest.fixture
def submit(farm, load):
    def submitted(*words):
        build = farm.admin.json("submit", *words, "--name=hub", TARGET)["build"]
        return load(f"hub@{build}", function="main")

    return submitted


def assert_embeds_as(model, token):
    expected = STATES[token] / np.linalg.norm(STATES[token])
    np.testing.assert_allclose(Embedder(model)([[3, 4, 5]])[0], expected, atol=1e-6)


def pooling_of(files):
    return read_pooling(Files("m@1", files.keys(), lambda name: json.dumps(files[name]).encode()))


@pytest.mark.parametrize("part", ["", "onnx/", "onnx/model.onnx"])
def test_each_path_into_the_layout_of_the_hub_brings_the_files_at_the_top(submit, hub, part):
    assert_embeds_as(submit(f"{hub}/{part}"), 3)


def test_the_folder_of_any_other_project_keeps_its_files(submit, hub):
    for path in hub.glob("tokenizer*"):
        path.unlink()
    assert not submit(hub / "onnx/model.onnx").files


def test_a_single_file_is_given_its_pooling(submit, hub, tmp_path):
    given = [hub / "tokenizer.json", hub / "config.json", write_pooling(hub, "lasttoken")]
    model = submit(shutil.copy(hub / "onnx/model.onnx", tmp_path), *(f"--file={p}" for p in given))
    assert set(model.files) == {"tokenizer.json", "config.json", POOLING}
    assert_embeds_as(model, 5)


def test_a_text_gets_the_default_prompt_and_the_case_that_the_folder_asks_for(submit, hub):
    write_pooling(hub, "mean")
    expected = Embedder(submit(hub))(["query: cat"])
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    (hub / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    (hub / "sentence_bert_config.json").write_text(json.dumps({"do_lower_case": True}))
    np.testing.assert_array_equal(Embedder(submit(hub))(["CAT"]), expected)


def test_a_folder_with_a_dense_module_gives_no_embeddings(submit, hub):
    (hub / "modules.json").write_text(json.dumps(modules("Pooling", "Dense")))
    with pytest.raises(croft.UnsupportedError, match="module sentence_transformers.models.Dense"):
        Embedder(submit(hub))


@pytest.mark.parametrize(
    ("settings", "pooling"),
    [
        ({"pooling_mode": ["cls"]}, "cls"),
        ({"pooling_mode": "mean", "pooling_mode_cls_token": True}, "mean"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode_lasttoken": True}, "lasttoken"),
    ],
)
def test_both_forms_of_pooling_are_read(settings, pooling):
    files = {POOLING: settings, "modules.json": modules("Pooling", "Normalize")}
    assert pooling_of(files) == pooling


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({POOLING: {"pooling_mode": "max"}}, "unsupported pooling max"),
        ({POOLING: {"pooling_mode": ["cls", "mean"]}}, "unsupported pooling cls and mean"),
        ({POOLING: {"pooling_mode_max_tokens": True}}, "unsupported pooling max_tokens"),
        ({"2_Dense/config.json": {}}, "unsupported module 2_Dense"),
        ({"modules.json": modules("Pooling")}, f"the build lacks {POOLING}"),
        ({"modules.json": modules()}, "lists no pooling"),
        ({"modules.json": {}}, "not a list"),
    ],
)
def test_an_embedding_that_would_be_wrong_is_refused(files, message):
    with pytest.raises(croft.Error, match=message):
        pooling_of(files)


@pytest.mark.parametrize("name", ["tokenizer.json", "generation_config.json", POOLING])
def test_json_that_is_cut_short_is_not_submitted(farm, hub, name):
    whole = json.dumps({"\0": [10**30, float("-inf"), float("nan")]})
    (hub / name).write_text(whole, "utf-8-sig")
    farm.admin.run("check", hub)
    for text in whole[:-1], "":
        (hub / name).write_text(text)
        assert f"{name} is not JSON" in farm.admin.refuse("submit", hub, "--name=cut", TARGET)


@pytest.mark.parametrize("name", ["chat_template.jinja", "1_Pooling", "model.safetensors"])
def test_a_link_whose_file_is_missing_is_refused(farm, hub, name):
    shutil.rmtree(hub / ("onnx" if name == "model.safetensors" else "1_Pooling"))
    (hub / name).symlink_to("../blobs/absent")
    assert f"{name} is a link to a file that is missing" in farm.admin.attempt("check", hub).stderr


def test_a_wrong_path_gets_the_one_to_name(farm, folders, hub, tmp_path):
    def refusal(path):
        return farm.admin.refuse("check", path)

    llama = folders["llama"]
    assert f"use its folder, {llama}," in refusal(llama / "model.safetensors")
    (tmp_path / "snapshots/abc").mkdir(parents=True)
    assert f"such as {tmp_path}/snapshots/abc" in refusal(tmp_path)
    (tmp_path / "small.gguf").touch()
    assert f"such as {tmp_path}/small.gguf" in refusal(tmp_path)
    shutil.copy(hub / "onnx/model.onnx", hub / "onnx/model_fp16.onnx")
    assert f"such as {hub}/onnx/model.onnx" in refusal(hub)
    shutil.copy(llama / "model.safetensors", hub)
    (hub / "config.json").write_text('{"model_type": "bert"}')
    assert f"use {hub}/onnx" in refusal(hub)


def test_a_folder_without_tokenizer_json_is_told_how_to_get_it(farm, hub):
    (hub / "vocab.json").write_text("{}")
    assert "warning" not in farm.admin.attempt("check", hub).stderr
    (hub / "tokenizer.json").unlink()
    submitted = farm.admin.attempt("submit", hub, "--name=slow", TARGET)
    assert submitted.returncode == 0 and "save_pretrained" in submitted.stderr


def test_only_ids_put_a_special_token_in_a_raw_prompt(load):
    model = TextModel(load("llama"))
    spelled = model.tokenizer.encode("<|start|>")
    assert exports.START not in spelled
    text, characters, special = (
        "".join(model.complete(prompt, new_tokens=6))
        for prompt in ("<|start|>", spelled, [model.tokenizer.token_of("<|start|>")])
    )
    assert text == characters != special
