import shutil
from itertools import count
from pathlib import Path

import pytest

from unbunch.storage.directories import OutputSpec
from unbunch.storage.staging import recover_directory, replace_directory
from unbunch.transit.errors import StorageError

OUTPUT_SPEC = OutputSpec(lambda path: path.name in ("a.txt", "obsolete.txt", "table", "done"), marker="done")
EARLIER = {"a.txt": "1", "obsolete.txt": "1", "table/part-0": "1", "table/part-1": "1", "done": "1"}
LATER = {"a.txt": "2", "table/part-0": "2", "done": "2"}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_visible_files(directory):
    names = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    return {name: (directory / name).read_text() for name in names if not name.startswith(".")}


def test_a_kill_at_any_rename_leaves_one_complete_output(tmp_path, monkeypatch):
    write_files(output_directory := tmp_path / "out", EARLIER)
    rename, copies = Path.replace, []

    def copy_then_rename(path, target):
        copies.append(shutil.copytree(output_directory, tmp_path / f"killed-{len(copies)}"))
        return rename(path, target)

    with monkeypatch.context() as patch, replace_directory(output_directory, OUTPUT_SPEC) as staging:
        write_files(staging, LATER)
        patch.setattr(Path, "replace", copy_then_rename)
    assert len(copies) == 7
    for index, directory in enumerate([*copies, output_directory]):
        files = read_visible_files(directory)
        assert "done" not in files or files["done"] == files["a.txt"] == files["table/part-0"]
        recover_directory(directory)
        assert read_visible_files(directory) == (LATER if index else EARLIER)


@pytest.mark.parametrize("rename_index", range(7))
def test_ctrl_c_at_any_rename_leaves_one_complete_output(tmp_path, monkeypatch, rename_index):
    write_files(tmp_path, EARLIER)
    rename, indexes = Path.replace, count()

    def interrupt_rename(path, target):
        if next(indexes) == rename_index:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", interrupt_rename)
    with pytest.raises(KeyboardInterrupt), replace_directory(tmp_path, OUTPUT_SPEC) as staging:
        write_files(staging, LATER)
    assert read_visible_files(tmp_path) == (LATER if rename_index else EARLIER)
    assert not list(tmp_path.glob(".*"))


def test_a_second_writer_is_refused_and_a_file_added_meanwhile_stays(tmp_path):
    with replace_directory(tmp_path, OUTPUT_SPEC) as staging:
        write_files(staging, LATER)
        write_files(tmp_path, {"notes.txt": "mine"})
        with pytest.raises(StorageError, match="another unbunch process"), replace_directory(tmp_path, OUTPUT_SPEC):
            pass
    assert read_visible_files(tmp_path) == LATER | {"notes.txt": "mine"}
