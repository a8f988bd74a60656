"""croft generate and croft chat, and the other commands on a language model."""

import json
import os
import shutil
import subprocess

import croft
import exports
import numpy as np
import pytest
from exports import END, SAYING, VOCABULARY, tokens_of
from harness import TARGET, finish

RATES = ["prompt_tokens_per_second", "new_tokens_per_second"]


def test_generate_takes_tokens_arrays_and_text(farm, folders, load, tmp_path):
    prompts, logits = [tokens_of("Why?"), tokens_of("How?")], np.zeros(VOCABULARY, np.float32)
    generator = croft.Generator(load("llama"))
    expected = [list(generator.generate(p, new_tokens=6, logits=logits)) for p in prompts]
    np.save(tmp_path / "ids.npy", prompts)
    words = ["generate", "llama", "--new-tokens=6"]
    report = farm.admin.json(*words, f"--tokens=@{tmp_path}/ids.npy")
    assert report["sequences"] == expected and all(report[rate] > 0 for rate in RATES)
    assert farm.admin.json(*words, "--prompt=Why?", "--prompt=How?")["sequences"] == expected
    assert "not UTF-8" in farm.admin.refuse(*words, "--prompt=Why?", "--prompt=\udcff")
    report = farm.admin.json(*words, "--prompt=How?", f"--logits=@{tmp_path}/last.npy")
    assert report["tokens"] == expected[1]
    np.testing.assert_allclose(np.load(tmp_path / "last.npy"), logits, atol=1e-5, strict=True)


def test_generate_stops_unless_told_and_says_when_the_context_is_full(farm, folders):
    words = ["generate", "parrot", "--tokens=1,2", "--new-tokens=30"]
    said = farm.admin.json(*words)["tokens"]
    assert said[-1] == END and len(said) < 15
    assert farm.admin.run(*words) == ",".join(map(str, said)) + "\n"
    assert farm.admin.json(*words, "--no-stop")["tokens"] == (said * 3)[:30]
    assert "context is full: it holds 9 tokens" in farm.admin.refuse(*words, "--context=9")
    assert "as in 1,2,3" in farm.admin.refuse(*words, "--tokens=1;2", status=2)


def test_generate_answers_text_with_text(farm, folders):
    shown = farm.admin.run("generate", "parrot", "--prompt=Hi", "--prompt=~")
    assert shown == "Hello é😀\\u001b END!\n\n" + "~" * 32 + "\n"


@pytest.mark.parametrize(
    ("words", "status", "advice"),
    [
        (["chat", "folder"], 1, "write ./folder"),
        (["generate", "folder", "--tokens=1"], 1, "write ./folder"),
        (["chat", "m.gguf?download=true"], 2, "write ./m.gguf?download=true"),
        (["chat", "Qwen/Qwen3-0.6B"], 1, "`hf download`"),
        (["chat", "folder", "--max-tokens=5"], 2, "no flag --max-tokens: use --new-tokens=N"),
        (["generate", "folder", "--port=1"], 2, "no flag --port\n"),
    ],
)
def test_a_habit_from_other_tools_gets_advice(farm, tmp_path, monkeypatch, words, status, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "m.gguf?download=true").touch()
    assert advice in farm.site.machine().refuse(*words, status=status)


def test_run_points_a_language_model_to_chat(farm, folders):
    refusal = farm.admin.refuse("run", "llama")
    assert "`croft chat`" in refusal and "--weights" not in refusal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"do_sample": true, "temperature": "0.7"}', "temperature in generation_config.json of"),
        ('{"do_sample": true, "temperature": NaN}', "temperature in generation_config.json of"),
        ('{"eos_token_id": [2, "</s>"]}', "must be a token id, or a list of them"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(farm, folders, tmp_path, text, message):
    (path := tmp_path / "generation_config.json").write_text(text, "utf-8-sig")
    farm.admin.run("submit", folders["parrot"], "--name=wrong", f"--file={path}", TARGET)
    assert message in farm.admin.refuse("generate", "wrong", "--tokens=1", "--new-tokens=1")


def test_nan_in_a_setting_that_croft_does_not_read_is_harmless(farm, folders, tmp_path):
    path = shutil.copytree(folders["llama"], tmp_path / "llama") / "config.json"
    unread = {"limits": [float("nan"), float("-inf"), 10**30], 'a "NaN" \\': float("inf")}
    path.write_text(json.dumps(unread | json.loads(path.read_text())))
    words = ["--tokens=1", "--new-tokens=2", "--temperature=0"]
    said = farm.admin.run("generate", folders["llama"], *words)
    assert farm.admin.run("generate", path.parent, *words) == said


def test_a_folder_is_a_path_only_if_it_starts_as_one(farm, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folders["optimum"], "parrot")
    named, by_path, other = (
        farm.admin.json("generate", source, "--tokens=1,2", "--new-tokens=3")
        for source in ("parrot", "./parrot", "optimum")
    )
    assert named["tokens"] != by_path["tokens"] == other["tokens"]


def test_the_files_of_a_folder_are_the_functions_of_one_build(farm, folders, load, tmp_path):
    exports.optimum(exports.encoder(tmp_path, "encoder_model"), "decoder_model")
    farm.admin.run("submit", tmp_path, "--name=pair", TARGET)
    encoder, decoder = (load("pair", function=f"{part}_model") for part in ("encoder", "decoder"))
    assert encoder.build == decoder.build and "tokenizer.json" in encoder.files
    table = exports.normal(8, VOCABULARY, exports.WIDTH)
    np.testing.assert_array_equal(encoder([[3, 4]], [[1, 1]])[0], table[[3, 4]])
    words = ["--tokens=1,2", "--new-tokens=3"]
    assert farm.admin.run("generate", "pair", "--function=decoder_model", *words) == (
        farm.admin.run("generate", "optimum", *words)
    )
    chat = ["--prompt=Hi", "--new-tokens=3"]
    assert farm.admin.run("chat", "pair", "--function=decoder_model", *chat) == (
        farm.admin.run("chat", "optimum", *chat)
    )
    refusal = farm.admin.refuse("generate", "pair", "--function=encoder_model", *words)
    assert "pair cannot generate tokens" in refusal


def test_bench_test_and_history_need_only_a_prompt(farm, folders):
    words = ["llama", "--new-tokens=4", "--calls=2"]
    report = farm.admin.json("bench", *words, "--tokens=1,2,3", "--profile")
    assert all(report[rate] > 0 for rate in RATES) and report["profile"]
    runner = farm.runner("a")
    [run] = farm.admin.json("test", *words, "--prompt=Why?", "--promote=tested")
    runner.terminate()
    runner.wait()
    [kept] = farm.admin.json(
        "query", f"SELECT {', '.join(RATES)} FROM latency WHERE name = 'llama'"
    )
    assert run["passed"] and all(kept[rate] == run[rate] > 0 for rate in RATES)


def test_chat_answers_a_prompt_and_keeps_a_terminal_safe(farm, folders):
    assert farm.admin.json("chat", "parrot", "--prompt=Hi") == {"text": "Hello" + SAYING}
    shown = farm.machine().run("chat", folders["parrot"], "--prompt=Hi")
    assert shown == "Hello é😀\\u001b END!\n"


def test_each_line_is_a_turn_of_one_conversation(farm, load, tmp_path):
    (tmp_path / "lines").write_text("Why é? \r\n \r\nHow?\r\n", "utf-8-sig")
    with (tmp_path / "lines").open() as lines:
        words = ["chat", "llama", "--system=Be brief.", "--new-tokens=8", "--json"]
        done = finish(farm.machine(LC_ALL="C", PYTHONUTF8="0").start(*words, stdin=lines))
    generator, history = croft.Generator(load("llama")), "<|start|>system\nBe brief.<|end|>"
    for question, line in zip(["Why é?", "How?"], done.stdout.splitlines(), strict=True):
        history += f"<|start|>user\n{question}<|end|><|start|>assistant"
        new = generator.generate(tokens_of(f"{history}:"), new_tokens=8, stop_tokens=[END])
        assert json.loads(line)["text"] == (reply := exports.TOKENIZER.decode(list(new)))
        history += f"\n{reply}<|end|>"


def test_a_base_model_is_refused_before_the_first_turn(farm, folders, tmp_path):
    (path := tmp_path / "tokenizer_config.json").write_text("{}")
    farm.admin.run("submit", folders["parrot"], "--name=base", f"--file={path}", TARGET)
    done = finish(farm.admin.start("chat", "base", stdin=subprocess.DEVNULL))
    assert done.returncode == 1 and "If it is a base model" in done.stderr


def test_chat_says_what_to_install(farm, folders, tmp_path):
    os.symlink("/usr/bin/python3", tmp_path / "python3")
    (tmp_path / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    for python in "python3", "absent":
        machine = farm.machine(CROFT_PYTHON=str(tmp_path / python))
        assert "install croft[text]" in machine.refuse("chat", "parrot", "--prompt=Hi")
    (tmp_path / "tokenizers.py").write_text("__version__ = '1.0.1'")
    machine = farm.machine(PYTHONPATH=str(tmp_path))
    assert "package tokenizers>=0.22,<1" in machine.refuse("chat", "parrot", "--prompt=Hi")
