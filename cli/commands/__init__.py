"""One module per command, registered in `cli.main.COMMANDS`.

A command function's docstring is its help text. It imports heavy libraries in its body, so that --help stays fast.
"""
