import subprocess
import sys
from pathlib import Path

import numpy as np
import orjson
import pytest

from tests.support import trained_model
from unbunch.models.registry.directory import ModelFolder, write_model
from unbunch.models.registry.model import Model
from unbunch.transit.errors import InputError


@pytest.fixture
def directory(tmp_path):
    write_model(trained_model.get_model(), tmp_path / "model")
    return tmp_path / "model"


def create_lstm_only_model():
    model = trained_model.get_model()
    return Model(model.network, {"lstm": model.weights["lstm"]}, None, {})


def test_model_round_trips(directory):
    model, stored = trained_model.get_model(), ModelFolder(directory)
    assert (stored.default, stored.report) == (model.default, model.report)
    assert [pattern.id for pattern in stored.network.patterns] == [p.id for p in model.network.patterns]
    for name, weights in model.weights.items():
        np.testing.assert_equal(stored.weights[name].arrays, weights.arrays)


def test_rewrite_replaces_all_files_of_previous_model(directory):
    write_model(create_lstm_only_model(), directory)
    assert not list(directory.glob("route*"))
    assert ModelFolder(directory).predictor() is None
    with pytest.raises(InputError, match="no route predictor: train it with --predictor route"):
        ModelFolder(directory).predictor("route")


def test_failed_write_preserves_previous_model(directory, monkeypatch):
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        if path.name == "model.json":
            raise OSError("No space left on device")
        write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    for target in (directory, directory.with_name("new")):
        with pytest.raises(OSError, match="No space"):
            write_model(create_lstm_only_model(), target)
    assert set(ModelFolder(directory).weights) == {"route", "lstm"}
    with pytest.raises(InputError, match="is not a model directory"):
        ModelFolder(directory.with_name("new"))


@pytest.mark.parametrize("name", ["notes.txt", "model.json", "weights.safetensors"])
def test_directory_with_other_files_is_rejected(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"contains unexpected file '{name}'"):
        write_model(trained_model.get_model(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("file_pattern", ["route-*.safetensors", "lstm-*.json", "network-*"])
def test_corrupt_or_missing_file_is_named_in_error(directory, file_pattern):
    (path,) = directory.glob(file_pattern)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    for _ in range(2):
        with pytest.raises(InputError, match=f"{path.name} is missing or damaged"):
            ModelFolder(directory)
        path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"unbunch_model": 99}, "model format 99"), ({"predictors": 1}, "not a model"), ({"network": "../x"}, "damaged")],
)
def test_invalid_manifest_is_rejected(directory, change, message):
    manifest = directory / "model.json"
    manifest.write_bytes(orjson.dumps(orjson.loads(manifest.read_bytes()) | change))
    with pytest.raises(InputError, match=message):
        ModelFolder(directory)


def test_route_predictor_on_cpu_does_not_import_pytorch(directory):
    program = (
        "import sys, pathlib; from unbunch.models.folder import ModelFolder;"
        "ModelFolder(pathlib.Path(sys.argv[1])).predictor('route', 'cpu'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, directory], text=True) == "False\n"
