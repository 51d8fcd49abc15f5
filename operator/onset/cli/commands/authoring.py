"""Commands for writing manifests."""

from typing import Annotated

import typer

from onset.cli import options
from onset.cli.completion import names_of
from onset.cli.options import Context, Files, Kubeconfig, Namespace, Output, examples
from onset.cli.output import as_list, print_data, print_documents
from onset.explain.target import Target

app = typer.Typer()


@app.command(epilog=examples("onset validate pipelines/", "kustomize build overlays/prod | onset validate -"))
def validate(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="Files, directories, or - for standard input.")
    ] = None,
    filenames: Files = None,
    output: Output = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="For objects without a namespace.")
    ] = None,
    context: options.UnusedContext = None,
    kubeconfig: options.UnusedKubeconfig = None,
) -> None:
    """Find every mistake in manifests, without a cluster.

    Exits with 1 if there is an error. A reference to an object that isn't in the files is only a warning.
    """
    from onset.cli.validate import validate

    if not paths and not filenames:
        raise typer.BadParameter("name a file, a directory, or - for standard input")
    raise typer.Exit(int(validate([*(paths or ()), *(filenames or ())], namespace, output)))


@app.command(
    "next",
    epilog=examples("onset next nightly", "onset next schedules.yaml --after 2027-03-13 --count 3 -o json"),
)
def next_times(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE|NAME",
            help="Files, or Schedules in the cluster. Default: all in the namespace.",
            autocompletion=names_of("schedule"),
        ),
    ] = None,
    after: Annotated[
        str,
        typer.Option(
            metavar="TIME", help="Start after this time. It is in the Schedule's zone, unless it has an offset."
        ),
    ] = "now",
    count: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="How many times to show.")] = 5,
    filenames: Files = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show the next times of Schedules, before jitter."""
    from onset.cli.upcoming import show_next

    target = Target(namespace, context, kubeconfig)
    raise typer.Exit(int(show_next(target, [*(words or ()), *(filenames or ())], after, count, output)))


@app.command(
    "import",
    epilog=examples(
        "onset import cronjob.yaml > onset.yaml",
        'onset import -n finance --cutover "2027-02-01 00:00" > onset.yaml',
    ),
)
def import_cronjobs(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE|NAME", help="Files, or CronJobs in the cluster. Default: all in the namespace."),
    ] = None,
    cutover: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the Schedules take over, in each CronJob's zone.")
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For CronJobs without a timeZone. Default: UTC.")
    ] = None,
    filenames: Files = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Turn CronJobs into Pipelines and Schedules.

    It prints the manifests, lists the differences in behavior on standard error, and changes nothing in the cluster.
    """
    from onset.actions import given_times
    from onset.cli.cronjobs.command import import_cronjobs
    from onset.cli.cronjobs.conversion import Settings

    settings = Settings(given_times.now(), cutover, time_zone, Target(namespace, context, kubeconfig))
    raise typer.Exit(int(import_cronjobs([*(words or ()), *(filenames or ())], settings, output)))


@app.command(epilog=examples("onset crds | kubectl apply -f -"))
def crds(
    output: Output = None,
    namespace: options.UnusedNamespace = None,
    context: options.UnusedContext = None,
    kubeconfig: options.UnusedKubeconfig = None,
) -> None:
    """Print the CustomResourceDefinitions."""
    from onset.api.crds import crd_of
    from onset.api.kinds import OWN_KINDS

    definitions = [crd_of(kind) for kind in OWN_KINDS]
    if output == "json":
        print_data(as_list(definitions), output)
    else:
        print_documents(definitions)
