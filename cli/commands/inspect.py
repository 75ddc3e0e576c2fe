from contextlib import ExitStack

from ..options import FilesArgument, JsonFlag, ReadGroup


def inspect_files(files: FilesArgument, *, read_options: ReadGroup, as_json: JsonFlag = False) -> None:
    """Say what files hold, and how they would be read."""
    from ...replay.archive import Archive
    from ...replay.inspection import inspect_archive
    from ..inspection import print_inspection
    from ..terminal import print_json, show_progress

    with ExitStack() as stack:
        with show_progress("Reading") as update_progress:
            archive = stack.enter_context(Archive(files, read_options, update_progress, lenient=True))
        (print_json if as_json else print_inspection)(inspect_archive(archive))
