"""Table parsing and all spreadsheet heuristics: CSV in any dialect, Parquet and JSON Lines, matched to named fields."""
