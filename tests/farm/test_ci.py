"""Submitting from a CI job: its labels, its summary, and croft.json."""

import json
import re

import pytest
from harness import CPU, ROOT, TARGET, finish, submission
from models import Network

GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_SHA": "ffac537e",
    "GITHUB_REF_NAME": "main",
    "GITHUB_HEAD_REF": "",
    "GITHUB_JOB": "release",
    "GITHUB_SERVER_URL": "https://git.example",
    "GITHUB_REPOSITORY": "shop/models",
    "GITHUB_RUN_ID": "17",
}
GITLAB = {
    "GITLAB_CI": "true",
    "CI_COMMIT_SHA": "ffac537e",
    "CI_COMMIT_REF_NAME": "main",
    "CI_JOB_NAME": "release",
    "CI_JOB_URL": "https://git.example/shop/models/actions/runs/17",
    "CI_PROJECT_PATH": "shop/models",
}
LABELS = {
    "commit": "ffac537e",
    "branch": "main",
    "job": "release",
    "job_url": "https://git.example/shop/models/actions/runs/17",
    "repository": "shop/models",
}


def test_submit_labels_a_build_from_the_environment_and_sums_it_up(farm, network):
    pull_request = {**GITHUB, "GITHUB_REF_NAME": "12/merge", "GITHUB_HEAD_REF": "fix/<b>"}
    for variables, flags, labels in [
        (GITHUB, [], LABELS),
        (GITLAB, [], LABELS),
        (pull_request, ["--label=job=mine"], {**LABELS, "branch": "fix/<b>", "job": "mine"}),
    ]:
        done = farm.machine(**variables).attempt(*submission(network, *flags), "--json")
        assert farm.admin.json("show", "net")["labels"] == labels
        assert re.search(r"\d+ variants compiled and \d+ cached.* saved [\d.]+ s", done.stderr)
    assert json.loads(done.stdout)["saved_seconds"] > 0
    farm.machine(GITHUB_SHA="ffac537e").submit(network)
    assert farm.admin.json("show", "net")["labels"] == {}


@pytest.mark.parametrize(
    "variables",
    [{"CROFT_FARM": "", "CROFT_TOKEN": "a"}, {"CROFT_TOKEN": "a"}, {"CROFT_FARM": "", **GITHUB}],
)
def test_a_job_that_lost_its_farm_does_not_release_into_its_own_disk(site, network, variables):
    job = site.machine(**variables)
    others = ["tag", "net@1", "prod"], ["tune", "net"], ["history"]
    for words in submission(network, "--tag=prod"), *others:
        assert "set it to the farm's URL" in job.refuse(*words, status=2)
    assert not (job.home / "farm").exists()
    job.check(network)


def gitlab_jobs(variables):
    """The example's jobs in one pipeline. With no workflow, GitLab leaves a job that has no rules
    out of a merge request's."""
    text = (ROOT / "examples/ci/gitlab-ci.yml").read_text()
    blocks = dict(re.findall(r"^(\w+):\n((?:  .*\n)+)", text, re.MULTILINE))

    def value(word):
        return variables.get(word[1:]) if word[0] == "$" else word.strip('"')

    def runs(block):
        rules = re.findall(r"- if: (\S+) ([=!])= (\S+)", block)
        if not rules:
            return "workflow" in blocks or variables["CI_PIPELINE_SOURCE"] != "merge_request_event"
        return any((value(a) == value(b)) == (sign == "=") for a, sign, b in rules)

    jobs = [name for name, block in blocks.items() if "script:" in block and runs(block)]
    return jobs if "workflow" not in blocks or runs(blocks["workflow"]) else []


def test_the_gitlab_example_submits_before_each_test():
    push = {"CI_DEFAULT_BRANCH": "main", "CI_PIPELINE_SOURCE": "push"}
    assert gitlab_jobs({**push, "CI_PIPELINE_SOURCE": "merge_request_event"}) == ["submit", "test"]
    assert gitlab_jobs({**push, "CI_COMMIT_BRANCH": "main"}) == ["submit", "promote"]
    assert gitlab_jobs({**push, "CI_COMMIT_BRANCH": "topic"}) == []


def project(folder, **changes):
    networks = Network(folder / "small one"), Network(folder / "other", (5, 6))
    models = [
        {"name": name, "model": f"{place}/model.mlir", "weights": [f"{place}/weights.safetensors"]}
        for name, place in [("small", "small one"), ("other", "other")]
    ]
    models[1] |= {"targets": ["x86-64-v3"], "tags": ["edge"], "labels": {"team": "b"}, **changes}
    text = json.dumps({"targets": [CPU], "labels": {"team": "a"}, "models": models}, indent=1)
    (folder / "croft.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return networks


def test_a_croft_json_submits_each_of_its_models(farm, tmp_path):
    small, _ = project(tmp_path)
    done = finish(farm.admin.start("submit", "--tag=staging", "--json", cwd=tmp_path))
    assert [row["name"] for row in json.loads(done.stdout)] == ["small", "other"]
    shown = [farm.admin.json("show", name) for name in ("small", "other")]
    assert [(row["targets"], row["tags"], row["labels"]) for row in shown] == [
        ([CPU], ["staging"], {"team": "a"}),
        (["x86-64-v3"], ["edge", "staging"], {"team": "b"}),
    ]
    farm.machine().check(small, "small:staging")

    flags = "--name=other", TARGET, "--label=team=c"
    [built] = farm.admin.json("submit", tmp_path / "croft.json", *flags)
    shown = farm.admin.json("show", f"other@{built['build']}")
    assert (shown["targets"], shown["labels"]) == ([CPU], {"team": "c"})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"weigths": []}, 'models[1]: unknown key "weigths"'),
        ({"tags": [1]}, '"tags": expected a list of strings'),
        ({"name": "small"}, "two models are called small"),
        ({"model": "missing.mlir"}, "missing.mlir"),
    ],
)
def test_a_fault_in_one_model_of_a_croft_json_submits_none(site, tmp_path, changes, cause):
    project(tmp_path, **changes)
    machine = site.machine()
    assert cause in machine.refuse("submit", tmp_path / "croft.json")
    assert machine.json("history") == []


def test_the_example_croft_json_builds(site):
    built = site.machine().json("submit", ROOT / "examples/ci/croft.json", TARGET)
    assert [(row["name"], row["state"]) for row in built] == [
        ("digits", "ready"),
        ("simple_mul", "ready"),
    ]
