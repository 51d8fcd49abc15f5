"""The `onset` command. Each command imports what it needs only when it runs, so that offline ones start quickly."""

import typer

from onset.cli import pods

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(pods.app)


def main() -> None:
    app()
