"""The flags that several commands share. They follow kubectl's."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Format(StrEnum):
    """The values of `-o` for a command that reports."""

    TABLE = "table"
    JSON = "json"


class Manifests(StrEnum):
    """The values of `-o` for a command that prints Kubernetes objects."""

    YAML = "yaml"
    JSON = "json"


class Tables(StrEnum):
    """The values of `-o` for a command whose rows may go to a spreadsheet."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"


class Auth(StrEnum):
    """The values of `serve --auth`."""

    TOKEN = "token"
    KUBERNETES = "kubernetes"


DEFAULT_DATABASE = "gangline-history.db"

Files = Annotated[
    list[str] | None,
    Option("--filename", "-f", metavar="FILE", help="Read a JSON or YAML file, a folder, or - for stdin. Repeats."),
]
With = Annotated[
    list[str] | None,
    Option("--with", metavar="FILE", help="Add these objects to the cluster, or to -f, in memory only. Repeats."),
]
Settle = Annotated[bool, Option("--settle", help="Go on, pass after pass, until nothing changes.")]
Kubeconfig = Annotated[
    Path | None, Option(metavar="FILE", help="The cluster to read. Default: $KUBECONFIG, ~/.kube/config, in-cluster.")
]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig's context to use.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="A settings file.")]
SchedulerNames = Annotated[
    list[str] | None,
    Option(
        "--scheduler-name", metavar="NAME", help="Take the pods with this schedulerName. Repeats. Default: gangline."
    ),
]
NodeSelector = Annotated[
    str | None, Option(metavar="SELECTOR", help="Manage only the nodes with these labels, written as for kubectl -l.")
]
Now = Annotated[str | None, Option(metavar="RFC3339", help="Plan as if this were the time.")]
NoBatching = Annotated[bool, Option("--no-batching", help="Use no shared cache: much slower, same plan.")]
Output = Annotated[Format, Option("--output", "-o", help="table is for people, json for programs.")]
Namespace = Annotated[str, Option("--namespace", "-n", metavar="NAME", help="Only this namespace's jobs.")]
Queue = Annotated[str, Option("--queue", metavar="NAME", help="Only this queue's jobs.")]
User = Annotated[str, Option("--user", metavar="NAME", help="Only this user's jobs.")]
Model = Annotated[str, Option("--model", metavar="NAME", help="Only this GPU model.")]
TableOutput = Annotated[Tables, Option("--output", "-o", help="table, json, or csv for a spreadsheet.")]
Database = Annotated[
    str | None,
    Option(
        metavar="FILE or URL",
        envvar="GANGLINE_DATABASE",
        help=f"The history: a SQLite file, or postgresql://... Default: {DEFAULT_DATABASE}.",
    ),
]
Since = Annotated[str, Option(metavar="TIME", help="From this time, day or month in UTC, or so long ago, as in 7d.")]
Until = Annotated[str, Option(metavar="TIME", help="Up to this, which is left out.")]
