import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from numba.extending import is_jitted

from unbunch.transit.jit import compute_cache_key

ROOT = Path(__file__).parents[2]
IMPORTS = """
import enum, types
from collections import namedtuple
import numpy as np
from numba.extending import intrinsic
from unbunch.transit.jit import compile_fused_step, compile_kernel, compile_step
"""
KERNEL = "@compile_kernel\ndef read_edge():\n    return get_edge()\n"
STEP = "@compile_step\ndef get_edge():\n    return "


def run_script(directory, **variables):
    command = [sys.executable, "-B", "main.py"]
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def write_script(directory, edge):
    (directory / "steps.py").write_text(f"{IMPORTS}EDGES = (0, {edge})\n{STEP}EDGES[1]\n")
    if not (directory / "main.py").exists():
        report = "print(read_edge(), sum(read_edge.stats.cache_hits.values()))"
        (directory / "main.py").write_text(f"from steps import get_edge, compile_kernel\n{KERNEL}{report}")


def test_the_cache_is_reused_until_a_constant_in_another_file_changes(tmp_path):
    outputs = []
    for edge in (180, 180, 999):
        write_script(tmp_path, edge)
        outputs.append(run_script(tmp_path).stdout.split())
    assert outputs == [["180", "0"], ["180", "1"], ["999", "0"]]


def test_kernels_run_when_no_cache_directory_is_writable(tmp_path):
    write_script(tmp_path, 180)
    # Not even root can make a directory below a regular file.
    (tmp_path / "__pycache__").touch()
    completed = run_script(tmp_path, **dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "main.py")))
    assert completed.stdout.split() == ["180", "0"], completed.stderr
    assert "NUMBA_CACHE_DIR" in completed.stderr


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        (f"EDGES = ((0, %s),)\n{STEP}EDGES[0][1]", 1, 2),
        (f"EDGES = np.zeros(5000)\nEDGES[2500] = %s\n{STEP}EDGES[2500]", 1, 2),
        (f"EDGE = np.float32(%s)\n{STEP}EDGE", 1, 2),
        (f"convert = np.%s\n{STEP}convert(300)", "int8", "int16"),
        (f"class Edge(enum.IntEnum):\n    LAST = %s\n{STEP}Edge.LAST", 1, 2),
        (f"Pair = namedtuple('Pair', '%s')\n{STEP}Pair(1, 2).a", "a b", "b a"),
        (f"limits = types.ModuleType('limits')\nlimits.EDGE = %s\n{STEP}limits.EDGE", 1, 2),
        (f"EDGE = %s\n{STEP}(lambda: EDGE)()", 1, 2),
        ("@compile_step\ndef get_edge(edge=%s):\n    return edge", 1, 2),
        ("get_edge = (lambda edge: compile_step(lambda: edge))(%s)", 1, 2),
        ("get_edge = intrinsic(lambda _: (None, lambda *_: %s))", 1, 2),
        ("@%s\ndef get_edge():\n    return 1", "compile_step", "compile_fused_step"),
    ],
)
def test_cache_key_covers_every_compiled_constant(template, first, second):
    def get_name(value):
        namespace = {"__name__": "generated"}
        exec(compile(f"{IMPORTS}{template % value}\n{KERNEL}", __file__, "exec"), namespace)
        return namespace["read_edge"].py_func.__qualname__

    assert get_name(first) == get_name(first) != get_name(second)


def test_no_kernel_uses_a_name_that_is_defined_after_its_key_was_computed():
    paths = [path for package in ("transit", "models", "streams") for path in (ROOT / package).rglob("*.py")]
    modules = [
        importlib.import_module(".".join(("unbunch", *path.relative_to(ROOT).with_suffix("").parts)))
        for path in paths
        if "@compile_kernel" in path.read_text("utf-8")
    ]
    dispatchers = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    kernels = [dispatcher for dispatcher in dispatchers if dispatcher.targetoptions.get("nogil")]
    assert len(kernels) > 10
    for dispatcher in kernels:
        assert dispatcher.py_func.__qualname__ == f"{dispatcher.__name__}_{compute_cache_key(dispatcher)}"
