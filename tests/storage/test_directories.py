from dataclasses import replace

import pytest

from unbunch.storage.directories import OutputSpec, validate_output_directory
from unbunch.transit.errors import ConfigError

OUTPUT_SPEC = OutputSpec(lambda path: path.name == "result.json")


def test_only_earlier_output_and_hidden_files_are_accepted(tmp_path):
    (tmp_path / "result.json").touch()
    (tmp_path / ".hidden").touch()
    validate_output_directory(tmp_path, OUTPUT_SPEC)
    (tmp_path / "user.txt").touch()
    with pytest.raises(ConfigError, match=r"unexpected file 'user\.txt'"):
        validate_output_directory(tmp_path, OUTPUT_SPEC)


def test_output_file_name_is_rejected_in_directory_of_another_command(tmp_path):
    output_spec = replace(OUTPUT_SPEC, is_replaceable=lambda _: False)
    validate_output_directory(tmp_path, output_spec)
    (tmp_path / "result.json").touch()
    with pytest.raises(ConfigError, match=r"unexpected file 'result\.json'"):
        validate_output_directory(tmp_path, output_spec)
