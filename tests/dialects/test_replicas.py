"""Collectives among replicas, and feeds."""

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

SUM = """({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %s = stablehlo.add %p, %q : tensor<f32>
    stablehlo.return %s : tensor<f32>
  })"""
GROUPS = "replica_groups = dense<[[2, 0], [1, 3]]> : tensor<2x2xi64>"
PARTNERS = [(2, 0), (1, 3), (2, 0), (1, 3)]
X = np.arange(32, dtype=f32).reshape(4, 2, 4)


def test_each_collective_in_stablehlo(croft, device):
    types = "!t, tensor<1x4xf32>, tensor<2x8xf32>, tensor<4x2xf32>, !t, !t, tensor<ui32>"
    model = f"""!t = tensor<2x4xf32>
    func.func @main(%x: !t) -> ({types}) {{
      %a = "stablehlo.all_reduce"(%x) {SUM} {{{GROUPS}}} : (!t) -> !t
      %b = "stablehlo.reduce_scatter"(%x) {SUM} {{{GROUPS}, scatter_dimension = 0}}
          : (!t) -> tensor<1x4xf32>
      %c = "stablehlo.all_gather"(%x) {{{GROUPS}, all_gather_dim = 1}} : (!t) -> tensor<2x8xf32>
      %d = "stablehlo.all_to_all"(%x) {{{GROUPS}, split_dimension = 1, concat_dimension = 0,
          split_count = 2}} : (!t) -> tensor<4x2xf32>
      %e = "stablehlo.collective_permute"(%x)
          {{source_target_pairs = dense<[[0, 1], [1, 2], [2, 3]]> : tensor<3x2xi64>}} : (!t) -> !t
      %f = "stablehlo.collective_broadcast"(%x) {{{GROUPS}}} : (!t) -> !t
      %g = call @number() : () -> tensor<ui32>
      return %a, %b, %c, %d, %e, %f, %g : {types}
    }}
    func.func private @number() -> tensor<ui32> {{
      %n = stablehlo.replica_id : tensor<ui32>
      return %n : tensor<ui32>
    }}"""
    expected = []
    for replica, group in enumerate(PARTNERS):
        place, members = group.index(replica), X[list(group)]
        expected += [
            members.sum(0),
            members.sum(0)[place : place + 1],
            np.hstack(members),
            np.vstack(members[:, :, 2 * place : 2 * place + 2]),
            X[replica - 1] * (replica > 0),
            members[0],
            np.uint32(replica),
        ]
    croft.expect(model, device, X, expected, "--replicas=4")


LOOP = f"""
!v = memref<2x4xf32>
!i = memref<i32>
func @main(%x: !v, %n: !i, %number: memref<ui32>) {{
  %k = alloc() : !i
  %one = alloc() : !i
  %go = alloc() : memref<i1>
  "lmhlo.constant"(%one) {{value = dense<1> : tensor<i32>}} : (!i) -> ()
  "lmhlo.while"(%go) ({{
    "lmhlo.compare"(%k, %n, %go) {{comparison_direction = "LT"}} : (!i, !i, memref<i1>) -> ()
    "lmhlo.terminator"() : () -> ()
  }}, {{
    "lmhlo.all_reduce"(%x, %x) {SUM} {{replica_groups = dense<> : tensor<0x0xi64>}} : (!v, !v) -> ()
    "lmhlo.add"(%k, %one, %k) : (!i, !i, !i) -> ()
    "lmhlo.terminator"() : () -> ()
  }}) : (memref<i1>) -> ()
  "lmhlo.replica_id"(%number) : (memref<ui32>) -> ()
  return
}}"""


def test_replicas_take_a_loop_around_a_collective_in_step(croft, device):
    total = 2 * (X[0] + X[1])
    expected = [total, np.uint32(0), total, np.uint32(1)]
    croft.expect(LOOP, device, [X[0], i32(2), X[1], i32(2)], expected, "--replicas=2")


def test_the_inputs_of_one_replica_stand_for_all(croft):
    expected = [value for replica in range(3) for value in (3 * X[0], np.uint32(replica))]
    croft.expect(LOOP, "reference", [X[0], i32(1)], expected, "--replicas=3")


def test_replicas_that_part_ways_or_do_not_exist_are_errors(croft):
    inputs = [f"--input={value}" for value in ("2x4xf32", "i32=1", "2x4xf32", "i32=2")]
    done = croft("run", croft.write(LOOP), "--replicas=2", *inputs, status=1)
    assert "the replicas diverge" in done.stderr
    path = croft.write(LOOP.replace("replica_groups = dense<> : tensor<0x0xi64>", GROUPS))
    assert croft("check", path).stdout.count("input[") == 8
    assert "replica 2, and there are 2" in croft("check", path, "--replicas=2", status=1).stderr


def test_a_build_keeps_its_replicas(croft):
    croft("submit", croft.write(LOOP), "--name=ring", "--replicas=2")
    for device in ("cpu", "reference"):
        inputs = [f"--input={value}" for value in ("2x4xf32=1", "i32=1", "2x4xf32=2", "i32=1")]
        printed = croft("run", "ring", f"--device={device}", *inputs).stdout
        assert printed.count("[3 3 3 3][3 3 3 3]") == 2


RUNNING_SUM = """
!t = tensor<9000xf32>
!n = tensor<i32>
!token = !stablehlo.token
func.func @main(%n: !n) -> !n {
  %zero = stablehlo.constant dense<0> : !n
  %one = stablehlo.constant dense<1> : !n
  %none = stablehlo.constant dense<0.0> : !t
  %start = stablehlo.create_token : !token
  %end:3 = stablehlo.while(%i = %zero, %sum = %none, %token = %start) : !n, !t, !token cond {
    %more = stablehlo.compare LT, %i, %n : (!n, !n) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %item:2 = "stablehlo.infeed"(%token) : (!token) -> (!t, !token)
    %next = stablehlo.add %sum, %item#0 : !t
    %sent = "stablehlo.outfeed"(%next, %item#1) : (!t, !token) -> !token
    %j = stablehlo.add %i, %one : !n
    stablehlo.return %j, %next, %sent : !n, !t, !token
  }
  return %end#0 : !n
}"""


def test_feeds_stream_through_a_loop(croft, device):
    items = np.arange(5 * 9000, dtype=f32).reshape(5, 9000)
    files = [croft.save("first", items[0]), croft.save("rest", items[1:])]
    flags = [*(f"--infeed=@{path}" for path in files), f"--outfeed=@{croft.folder}/out.npy"]
    croft.expect(RUNNING_SUM, device, [i32(5)], [i32(5)], *flags)
    np.testing.assert_array_equal(np.load(croft.folder / "out.npy"), items.cumsum(0))
    path = croft.folder / "model.mlir"
    done = croft("run", path, f"--device={device}", "--input=i32=6", *flags, status=1)
    assert "the infeed has 5 items" in done.stderr


def test_each_replica_has_its_own_feeds(croft, device):
    path = croft.write("""
    func @main() {
      %x = alloc() : memref<2xi32>
      "xla_lhlo.infeed"(%x) {config = ""} : (memref<2xi32>) -> ()
      "xla_lhlo.negate"(%x, %x) : (memref<2xi32>, memref<2xi32>) -> ()
      "xla_lhlo.outfeed"(%x) {config = ""} : (memref<2xi32>) -> ()
      return
    }""")
    run = ["run", path, f"--device={device}", "--replicas=2", "--infeed=2xi32=1,2"]
    done = croft(*run, "--infeed=2xi32=3,4")
    assert done.stdout == "outfeed[0]: 2xi32=-1 -2\noutfeed[1]: 2xi32=-3 -4\n"
    assert "takes no items" in croft(*run, "--infeed=2xf32=3,4", status=1).stderr
