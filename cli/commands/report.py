from pathlib import Path
from typing import Annotated

from typer import Argument

from ..options import JsonFlag


def render_report(
    directory: Annotated[Path, Argument(metavar="DIR", help="The --out of a replay, backtest or simulation.")],
    *,
    as_json: JsonFlag = False,
) -> None:
    """Write one self-contained HTML report into a run's directory."""
    from ...web.report.writer import write_report
    from ..terminal import print_json

    path = write_report(directory)
    if as_json:
        print_json({"report": str(path)})
    else:
        print(f"Wrote {path}.")
