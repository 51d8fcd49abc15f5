"""The options that commands share with kubectl."""

from typing import Annotated

import typer

from onset.cli import completion
from onset.cli.output import Format

SHARED = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="The namespace to use. Default: the context's namespace.",
        autocompletion=completion.namespaces,
    ),
]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig", metavar="FILE", help="The kubeconfig file to use. Default: $KUBECONFIG, or ~/.kube/config."
    ),
]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print the result as JSON or YAML.")]
Files = Annotated[list[str] | None, typer.Option("--filename", "-f", hidden=True)]

# Offline commands take these too, so that an alias or a wrapper can always pass them.
UnusedNamespace = Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)]
UnusedContext = Annotated[str | None, typer.Option("--context", hidden=True)]
UnusedKubeconfig = Annotated[str | None, typer.Option("--kubeconfig", hidden=True)]


def examples(*lines: str) -> str:
    """An epilog. The \\b keeps its lines from being wrapped."""
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)])
