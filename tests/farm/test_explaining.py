"""`diff`, `query` and `rebuild`: the questions that history answers."""

import re

from harness import CPU, ROOT, executables
from models import Network


def rows(machine, sql):
    return [tuple(row.values()) for row in machine.json("query", sql)]


def reasons(machine, before, after):
    return {miss["reason"] for miss in machine.json("diff", before, after)["misses"]}


def test_diff_names_the_tensors_and_executables_that_changed(farm, network, tmp_path):
    admin = farm.admin
    admin.submit(network, "--label=commit=a")
    network.weights["layers.1"] += 1
    network.save_weights()
    admin.submit(network, "--label=commit=b")
    retrained = admin.json("diff", "net@1", "net@2")
    assert retrained["tensors_changed"] == ["layers.1"] and not retrained["source_changed"]
    assert retrained["executables_added"] == retrained["executables_removed"] == []
    assert retrained["labels"] == [{"key": "commit", "before": "a", "after": "b"}]

    edited = Network(tmp_path / "edited", edits={1: "abs"})
    edited.path.write_text("// two\n// lines\n" + edited.path.read_text())
    built = admin.submit(edited)
    diff = admin.json("diff", "net@1", "net@3")
    [added], [removed], [miss] = (
        diff[key] for key in ("executables_added", "executables_removed", "misses")
    )
    assert added["line"] == miss["line"] == removed["line"] + 2 and removed["line"] in (4, 5)
    assert built["compiled"] == 1 and miss["reason"] == "new executable"
    assert diff["tensors_changed"] == [] and diff["source_changed"]
    assert added["digest"] in admin.run("diff", "net@1", "net@3")

    admin.submit(Network(tmp_path / "deeper", (8, 16, 6, 4)))
    admin.run("gc", "--max-size=0")
    changes = [
        (row["name"], row["change"]) for row in admin.json("diff", "net@1", "net@4")["tensors"]
    ]
    assert changes == [("layers.1", "type"), ("layers.2", "added")]
    assert "no build 9" in admin.refuse("diff", "net@1", "net@9")


def test_rebuild_uploads_nothing_and_each_kind_of_miss_is_explained(farm, network):
    admin = farm.admin
    first = admin.submit(network, "--label=commit=a", "--label=why=old")
    assert {row["miss"] for row in executables(admin.json("show", "net"))} == {"first build"}
    wider = admin.json("rebuild", "net", "--target=vulkan", "--tag=gpu", "--label=why=gpu")
    assert (wider["build"], wider["uploaded_bytes"], wider["cached"]) == (2, 0, first["compiled"])
    assert wider["saved_seconds"] > 0 == first["saved_seconds"]
    shown = admin.json("show", "net:gpu")
    assert shown["targets"] == [CPU, "vulkan"]
    assert shown["labels"] == {"commit": "a", "why": "gpu", "rebuild_of": "net@1"}
    farm.machine().check(network, "net:gpu", "--device=vulkan")
    assert reasons(admin, "net@1", "net@2") == {"new target"}

    farm.host.sql("DELETE FROM blobs WHERE digest IN (SELECT output FROM jobs)")
    admin.run("rebuild", "net@1")
    assert reasons(admin, "net@1", "net@3") == {"evicted"}

    # As if all of those had been made by an earlier release.
    for table in "jobs", "builds":
        farm.host.sql(f"UPDATE {table} SET compiler = zeroblob(32)")
    assert admin.json("rebuild", "net@1")["compiled"] == first["compiled"]
    assert reasons(admin, "net@1", "net@4") == {"new compiler"}
    assert rows(admin, "SELECT DISTINCT miss FROM executables WHERE build = 4") == [
        ("new compiler",)
    ]


def test_a_build_whose_weights_were_collected_cannot_be_rebuilt(site, network, tmp_path):
    machine = site.machine()
    machine.submit(network)
    machine.submit(Network(tmp_path / "next", seed=1), "--tag=prod")
    machine.run("gc", "--max-size=0")
    assert "submit its model again" in machine.refuse("rebuild", "net@1")
    assert rows(machine, "SELECT build, state FROM builds") == [(1, "collected"), (2, "ready")]


def test_a_device_has_one_row_for_its_cpu_and_one_for_its_gpu(farm, network):
    farm.admin.submit(network)
    for target in CPU, "vulkan", "reference", "x86-64-v4+avx512bf16", "vulkan+f16":
        farm.ask("/v1/builds/1/pulls", {"device": "till", "target": target, "downloaded_bytes": 0})
    assert rows(farm.admin, "SELECT target FROM devices ORDER BY 1") == [
        ("reference",),
        ("vulkan+f16",),
        ("x86-64-v4+avx512bf16",),
    ]


def test_query_says_what_is_where_and_who_put_it_there(farm, network, tmp_path):
    admin = farm.admin
    ci = farm.machine(
        CROFT_TOKEN=admin.run("token", "create", "--scope=submit", "--name=ci").strip()
    )
    ci.submit(network, "--tag=prod")
    devices = [farm.machine(CROFT_DEVICE_NAME=name) for name in ("till-1", "till-2")]
    for device in devices:
        device.run("pull", "net:prod")
    network.weights["layers.1"] += 1
    network.save_weights()
    ci.submit(network)
    ci.submit(Network(tmp_path / "other", (5, 6)), name="other")
    admin.run("tag", "net@2", "prod")
    devices[1].run("pull", "net:prod")

    assert rows(ci, "SELECT name, build, who, cause FROM tags") == [("net", 2, "admin", "tag")]
    assert rows(ci, "SELECT device, build FROM devices ORDER BY 1") == [
        ("till-1", 1),
        ("till-2", 2),
    ]
    shown = ci.json("show", "net@1")
    kept, retrained = (weight["digest"] for weight in shown["weights"])
    kernel = executables(shown)[0]["digest"]
    for view, digest, holders in [
        ("weights", kept, [2, 1]),
        ("weights", retrained, [1]),
        ("executables", kernel, [2, 1]),
    ]:
        assert [row["build"] for row in ci.json("history", f"--digest={digest}")] == holders
        found = rows(ci, f"SELECT build FROM {view} WHERE digest = '{digest}' ORDER BY 1 DESC")
        assert found == [(build,) for build in holders]


def test_the_manual_describes_each_view_and_its_queries_run(bare_farm):
    manual = (ROOT / "docs/history.md").read_text()
    help_text = bare_farm.admin.run("query", "--help")
    for view in re.findall(r"CREATE TEMP VIEW (\w+)", (ROOT / "schema/views.sql").read_text()):
        columns = bare_farm.ask("/v1/query", {"sql": f"SELECT * FROM {view}"})["columns"]
        assert f"| `{view}` |" in manual and view in help_text
        line = next(line for line in manual.splitlines()[::-1] if line.startswith(f"| `{view}` |"))
        assert re.findall(r"`(\w+)`", line.split("|")[-2]) == columns
    examples = re.findall(r'croft query "([^"]+)"', manual)
    assert len(examples) >= 5
    for sql in examples:
        assert bare_farm.admin.json("query", sql) == []


def test_query_prints_every_kind_of_value(site):
    machine = site.machine()
    sql = "SELECT 1 AS a, 0.5 AS a, NULL AS b, x'00ff' AS c, char(27) || 'é' AS d, value AS e"
    sql += " FROM json_each('[7]'); -- done"
    expected = {"a": 1, "a:1": 0.5, "b": None, "c": "00ff", "d": "\x1bé", "e": 7}
    assert machine.json("query", sql) == [expected]
    assert machine.run("query", sql).split()[6:] == ["1", "0.5000", "-", "00ff", "?é", "7"]
    assert "no such column: nmae" in machine.refuse("query", 'SELECT "nmae" FROM builds')


FORBIDDEN = [
    "DELETE FROM builds",
    "UPDATE tags SET build = 9",
    "INSERT INTO tokens VALUES (9, x'00', 'a', 'admin', 0, NULL, NULL, '', '')",
    "DROP VIEW tokens",
    "CREATE TEMP TABLE t (a)",
    "SELECT 1; DELETE FROM tags",
    "ATTACH '{folder}/made.db' AS made",
    "VACUUM INTO '{folder}/made.db'",
    "PRAGMA database_list",
    "BEGIN",
    "EXPLAIN QUERY PLAN SELECT * FROM builds",
    "SELECT * FROM tokens",
    "SELECT count(*) FROM main.tokens",
    "SELECT name FROM (SELECT 'admin' AS name) JOIN tokens USING (name)",
    "WITH builds AS (SELECT * FROM tokens) SELECT * FROM builds",
    "SELECT * FROM audit",
    "SELECT lease FROM jobs",
    "SELECT session FROM runners",
    "SELECT packed FROM blobs",
    "SELECT sql FROM sqlite_temp_schema",
    "SELECT * FROM pragma_database_list",
    "SELECT * FROM dbstat",
    "SELECT * FROM sqlite_stmt",
    "SELECT load_extension('{folder}/none')",
    "SELECT fts3_tokenizer('simple')",
    "SELECT zeroblob(1e9)",
    "SELECT " + ", ".join(["trim('a', 'b')"] * 21),
    "",
]


def test_query_cannot_write_or_read_past_the_views(bare_farm, tmp_path):
    for sql in FORBIDDEN:
        status, reply = bare_farm.call("POST", "/v1/query", {"sql": sql.format(folder=tmp_path)})
        assert status == 400 and not re.search(b"[0-9a-f]{64}", reply), (sql, reply)
    assert not (tmp_path / "made.db").exists()
    assert "tokens is not one of the views" in bare_farm.admin.refuse(
        "query", "SELECT * FROM tokens"
    )


def test_a_query_without_end_is_stopped(bare_farm):
    numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers)"
    assert "add a LIMIT" in bare_farm.admin.refuse(
        "query", f"{numbers} SELECT zeroblob(9999) FROM numbers"
    )
    silent = {"sql": f"{numbers} SELECT max(n) FROM numbers"}
    assert (
        b"stopped after 0.1 seconds" in bare_farm.call("POST", "/v1/query?seconds=0.1", silent)[1]
    )
    assert b"from 0 to 5" in bare_farm.call("POST", "/v1/query?seconds=6", silent)[1]
