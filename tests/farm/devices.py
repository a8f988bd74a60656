"""Devices for the tests of a fleet: real watchers, and puppets that speak their protocol."""

import hashlib
import json
import secrets
import subprocess

from harness import CPU, TARGET, wait_until


def outer_product(folder, operation="multiply"):
    """A model of any n that returns n x n numbers, so its sample decides how much it needs."""
    path = folder / f"{operation}.mlir"
    path.write_text(f"""
func.func @main(%x: tensor<?xf32>) -> tensor<?x?xf32> {{
  %m = stablehlo.dot_general %x, %x, contracting_dims = [] x [] :
      (tensor<?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
  %y = stablehlo.{operation} %m, %m : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}}""")
    return path


def submit_picky(farm, folder, sample, *flags):
    """A build of `net` that takes only inputs of an even length, and shows any other."""
    path = folder / "picky.mlir"
    path.write_text("""
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %rest = stablehlo.remainder %n, %two : tensor<i32>
  %even = stablehlo.compare EQ, %rest, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%even, %n)
      {error_message = "the length {0} is odd", has_side_effect = true}
      : (tensor<i1>, tensor<i32>) -> ()
  %y = stablehlo.negate %x : tensor<?xf32>
  return %y : tensor<?xf32>
}""")
    words = "submit", path, "--name=net", TARGET, f"--sample={sample}", *flags
    return farm.admin.json(*words)["build"]


def watch(farm, name, *words, quiet=True, **variables):
    """Starts `pull --watch` on a new machine, which is the process's `machine`."""
    machine = farm.machine(CROFT_DEVICE_NAME=name, **variables)
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} if quiet else {}
    flags = "--watch", "--interval=0.2", "--threads=1", "--json"
    process = machine.start("pull", *(words or ["net:prod"]), *flags, **pipes)
    process.machine = machine
    return process


def fleet(farm):
    return {row["device"]: row for row in farm.ask("/v1/fleet")["devices"]}


def await_row(farm, device, **fields):
    def find():
        row = fleet(farm).get(device)
        return row and all(row[key] == value for key, value in fields.items()) and row

    return wait_until(find)


class Puppet:
    """A watcher of net:prod that reports just what the test tells it to."""

    interval_seconds = 600  # so that it is not overdue while a test does other things

    def __init__(self, farm, name, hardware="board", labels=(), token=""):
        self.farm, self.token = farm, token
        lot = hashlib.sha256(name.encode()).hexdigest()[:16]
        self.device = {
            "device": name,
            "key": secrets.token_hex(32),
            "asker": ",".join([lot, *labels]),
            "hardware": hardware,
            "offers": CPU,
            "plan_format": 1000,
        }

    def request(self, mark="", wait_seconds=30, **report):
        follows = [{"reference": "net:prod", **report}]
        waiting = {"mark": mark, "wait_seconds": wait_seconds, "nonce": "0" * 64}
        waiting["interval_seconds"] = self.interval_seconds
        return {**self.device, **waiting, "follows": follows}

    def poll(self, **report):
        """Returns the build that it is to have."""
        request = self.request(**report)
        status, reply = self.farm.call("POST", "/v1/fleet/follow", request, self.token)
        assert status == 200, reply
        return json.loads(reply.partition(b"\0")[0])["follows"][0].get("build")

    def obey(self, usage=None):
        """Takes that build. `usage` gives the rest of the report for each."""
        build = self.poll(**getattr(self, "report", {}))
        self.report = {"build": build, **(usage or {}).get(build, {})}
        self.poll(**self.report)
        return build
