"""Imports follow the data, one way, and scoring needs nothing heavier than NumPy."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "hterf"
LAYERS = [
    "_kernels",
    "_input",
    "_scoring",
    "_forest",
    "_learner",
    "_causal",
    "_inference",
    "_estimators",
    "public",
]
KERNEL_FILES = sorted([*PACKAGE.rglob("*.pyx"), *PACKAGE.rglob("*.pxd")])
FILES = sorted(PACKAGE.rglob("*.py")) + KERNEL_FILES
HEAVY = {"narwhals", "pandas", "polars", "pyarrow", "scipy", "sklearn"}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def height(module):
    part = module.split(".")[1]
    part = "_kernels" if part in ("_splitter", "_tree") else part
    return LAYERS.index(part if part in LAYERS else "public")


def imports(path):
    """The dotted name of everything that a file imports, inside functions too."""
    source = path.read_text(encoding="utf-8")
    if path in KERNEL_FILES:
        pattern = r"^ *(?:from +([\w.]+) +)?c?import +\(?\s*([\w.]+)"
        return [".".join(filter(None, parts)) for parts in re.findall(pattern, source, re.M)]
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: use an absolute import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_every_layer_has_files():
    assert {height(module_name(path)) for path in FILES} == set(range(len(LAYERS)))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.relative_to(PACKAGE).as_posix())
def test_imports_run_downward(path):
    # A bare `import hterf` reaches the public names.
    inner = [f"{name}." for name in imports(path) if name.split(".")[0] == "hterf"]
    assert [name for name in inner if height(name) > height(module_name(path))] == []


def test_scoring_loads_no_heavy_package(tmp_path):
    modules = [module_name(path) for path in PACKAGE.glob("_scoring/[!_]*.py")]
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert set(output.split()) & HEAVY == set()
