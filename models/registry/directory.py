"""The stored form of a model: a directory with `model.json`, written last, and the files that it lists.

Those files are named by a hash of their content. Retraining into a directory therefore leaves the previous model valid
until the new one is complete, and a corrupt file is detected.
"""

import hashlib
import re
from pathlib import Path

import numpy as np
import orjson
import safetensors.numpy

from ...storage.directories import OutputSpec, validate_output_directory
from ...storage.staging import replace_directory
from ...transit.errors import ConfigError, StorageError
from ...transit.network.serialization import deserialize_network, serialize_network
from ..trainer import Weights
from .model import Model

FORMAT_VERSION = 1
MANIFEST_NAME = "model.json"
_CONTENT_FILE_PATTERN = re.compile(r"[a-z]+-[0-9a-f]{16}\.(safetensors|json|arrow)")


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_model_file(path: Path) -> bool:
    if path.name == MANIFEST_NAME:
        return path.is_file() and b'"unbunch_model"' in path.read_bytes()
    return bool(_CONTENT_FILE_PATTERN.fullmatch(path.name))


MODEL_OUTPUT = OutputSpec(_is_model_file, MANIFEST_NAME, content_addressed=True)


def write_model(model: Model, directory: Path) -> None:
    """Write `model` to `directory`, replacing any model that is there."""
    validate_output_directory(directory, MODEL_OUTPUT)
    with replace_directory(directory, MODEL_OUTPUT) as staging:
        _write_model_files(model, staging)


def _write_model_files(model: Model, directory: Path) -> None:
    def write_file(stem: str, suffix: str, content: bytes) -> str:
        name = f"{stem}-{_compute_digest(content)}.{suffix}"
        (directory / name).write_bytes(content)
        return name

    manifest = {
        "unbunch_model": FORMAT_VERSION,
        "default": model.default,
        "network": write_file("network", "arrow", serialize_network(model.network)),
        "predictors": {
            name: {
                "arrays": write_file(name, "safetensors", safetensors.numpy.save(_make_contiguous(weights))),
                "notes": write_file(name, "json", orjson.dumps(weights.metadata, option=orjson.OPT_SERIALIZE_NUMPY)),
            }
            for name, weights in model.weights.items()
        },
        "report": model.report,
    }
    (directory / MANIFEST_NAME).write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))


def _make_contiguous(weights: Weights) -> dict[str, np.ndarray]:
    # safetensors writes an array's buffer and ignores its strides.
    return {name: array.copy(order="C") for name, array in weights.arrays.items()}


class ModelFolder(Model):
    """A model loaded from a directory that `write_model` wrote."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        if not directory.is_dir():
            raise ConfigError(f"--model {directory} is not a directory; expected one that unbunch train wrote")
        try:
            manifest = orjson.loads((directory / MANIFEST_NAME).read_bytes())
            if (version := manifest["unbunch_model"]) != FORMAT_VERSION:
                raise StorageError(
                    f"{directory} has model format {version}, and this unbunch reads {FORMAT_VERSION}: train it again"
                )
            weights = {
                name: Weights(
                    safetensors.numpy.load(self._read_file(file_names["arrays"])),
                    orjson.loads(self._read_file(file_names["notes"])),
                )
                for name, file_names in manifest["predictors"].items()
            }
            network = deserialize_network(self._read_file(manifest["network"]))
            super().__init__(network, weights, manifest["default"], manifest["report"])
        except (FileNotFoundError, orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
            raise StorageError(
                f"{directory} is not a model directory: it has no valid {MANIFEST_NAME}, which unbunch train writes"
            ) from None

    def _read_file(self, name: str) -> bytes:
        """Return the content of the file `name`, after verifying it against the hash in its name."""
        path = self.directory / name
        is_present = _CONTENT_FILE_PATTERN.fullmatch(name) and path.is_file()
        if is_present and _compute_digest(content := path.read_bytes()) in name:
            return content
        raise StorageError(f"{path} is missing or damaged: copy the model again, or train it again")
