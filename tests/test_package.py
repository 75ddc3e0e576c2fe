import ast
import shutil
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = {
    "transit": 0,
    "storage": 1,
    "messaging": 2,
    "models": 3,
    "replay": 3,
    "streams": 4,
    "sim": 5,
    "web": 5,
    "cli": 6,
}
TRANSIT_LAYERS = {
    "network": 0,
    "schedule": 1,
    "inference": 1,
    "tracking": 2,
    "assignment": 3,
    "prediction": 3,
    "completion": 4,
    "forecast": 4,
    "control": 4,
}
SOURCE_PATHS = [
    path.relative_to(ROOT)
    for package in LAYERS
    for path in (ROOT / package).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]


def iter_imported_paths(path):
    """Yield the source modules that the module at `path` imports, at any depth and for type checking too."""
    for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == 0:
            assert not node.module.startswith("unbunch"), f"{path} must use relative imports within the package"
        elif isinstance(node, ast.ImportFrom):
            parent = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                candidates = Path(f"{parent / alias.name}.py"), Path(f"{parent}.py"), parent / "__init__.py"
                yield next(candidate for candidate in candidates if (ROOT / candidate).exists())


def build_import_graph():
    return {path: set(iter_imported_paths(path)) for path in SOURCE_PATHS if path.suffix == ".py"}


@pytest.mark.parametrize(("depth", "layers"), [(0, LAYERS), (1, TRANSIT_LAYERS)], ids=["top-level", "transit"])
def test_packages_import_only_from_lower_layers(depth, layers):
    edges = {
        (path, imported_path.parts[depth])
        for path, imported_paths in build_import_graph().items()
        for imported_path in imported_paths
        if len({path.parts[depth], imported_path.parts[depth]} & layers.keys()) == 2
        and (depth == 0 or path.parts[0] == imported_path.parts[0] == "transit")
    }
    assert min(layers, key=layers.get) in {package for _, package in edges}
    assert not {(path, package) for path, package in edges if layers[package] >= layers[path.parts[depth]]}


def test_modules_have_no_import_cycle():
    import_order = list(TopologicalSorter(build_import_graph()).static_order())  # raises CycleError
    assert import_order.index(Path("transit/pings.py")) < import_order.index(Path("streams/engine.py"))


def test_wheel_contains_every_module_and_asset(tmp_path):
    for path in [*SOURCE_PATHS, *map(Path, ("pyproject.toml", "README.md", "LICENSE"))]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, tmp_path / path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    actual_names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert actual_names == {f"unbunch/{path.as_posix()}" for path in SOURCE_PATHS}


def test_help_imports_no_heavy_library():
    script = "import sys; from unbunch.cli.main import build_application; build_application(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    heavy_libraries = {"numpy", "pyarrow", "pandas", "numba", "torch", "scipy", "mesa", "faust", "kafka", "aiohttp"}
    assert "typer" in modules and not heavy_libraries & set(modules)
