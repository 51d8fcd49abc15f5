"""Commands that only read."""

from typing import Annotated, Literal

import typer

from onset.cli.completion import names_of
from onset.cli.options import Context, Files, Kubeconfig, Namespace, Output, examples
from onset.explain.target import Target

app = typer.Typer()

_RUNNABLE = ("run", "pipeline", "schedule", "filetrigger", "pipelinetrigger")


@app.command(epilog=examples("onset status -n finance", "onset status -o json"))
def status(
    output: Output = None, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """Show the namespace at a glance."""
    from onset.cli.connecting import on_cluster
    from onset.cli.overview import show_status

    on_cluster(Target(namespace, context, kubeconfig), show_status, output)


@app.command(epilog=examples("onset why nightly", "onset why ft/uploads", "onset why load-x7k2p -o json"))
def why(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME",
            help="A trigger, Pipeline, Connection or Run.",
            autocompletion=names_of(*_RUNNABLE, "connection"),
        ),
    ],
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Explain why something has or hasn't run, and what to do."""
    from onset.cli.connecting import on_cluster
    from onset.cli.explaining import why

    on_cluster(Target(namespace, context, kubeconfig), why, names, output)


@app.command(epilog=examples("onset logs load-x7k2p", "onset logs -f load"))
def logs(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME",
            help="A Run. A Pipeline or trigger means its current Run.",
            autocompletion=names_of(*_RUNNABLE),
        ),
    ],
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for the pod, and keep following through retries.")
    ] = False,
    container: Annotated[str | None, typer.Option("--container", "-c", metavar="NAME", help="Default: all.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the logs of all of a Run's attempts."""
    from onset.cli import control
    from onset.cli.connecting import on_cluster

    on_cluster(Target(namespace, context, kubeconfig), control.logs, names, follow, container)


@app.command(epilog=examples("onset graph", "onset graph pipelines/ -o mermaid"))
def graph(
    paths: Annotated[list[str] | None, typer.Argument(metavar="FILE", help="Default: the namespace.")] = None,
    filenames: Files = None,
    output: Annotated[Literal["tree", "mermaid", "json", "yaml"], typer.Option("--output", "-o")] = "tree",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Draw what triggers what."""
    from onset.cli.graph import show_graph

    show_graph(Target(namespace, context, kubeconfig), [*(paths or ()), *(filenames or ())], output)
