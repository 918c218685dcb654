"""The `gangline` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import errno
import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gangline.cli import options
from gangline.formats.errors import InputError
from gangline.formats.text import printable

BAD_INPUT = 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gangline {version('gangline')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A Kubernetes scheduler for shared GPU clusters: whole jobs start together, and every wait is explained."""


@app.command()
def plan(
    files: options.Files = None,
    with_files: options.With = None,
    settle: options.Settle = False,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
    no_batching: options.NoBatching = False,
) -> None:
    """Print what one pass would do. Writes nothing."""
    from gangline.cli import inputs, plan_output

    choices = inputs.choices_from(config, scheduler_names, node_selector, no_batching)
    loaded = inputs.load(inputs.Source(files, kubeconfig, context, with_files), choices, now)
    outcome = inputs.plan_for(loaded, settled=settle)
    (plan_output.print_json if output is options.Format.JSON else plan_output.print_table)(outcome)


@app.command()
def explain(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[POD, GANG or JOB]", help="NAME, NAMESPACE/NAME or KIND/NAME. Default: all that wait."),
    ] = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Look in this namespace only.")] = None,
    files: options.Files = None,
    with_files: options.With = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
    no_batching: options.NoBatching = False,
) -> None:
    """Say why a pod or gang waits, and what would let it start. Writes nothing."""
    from gangline.cli import explain_command, explain_output, inputs

    choices = inputs.choices_from(config, scheduler_names, node_selector, no_batching)
    source = inputs.Source(files, kubeconfig, context, with_files)
    if (loaded := inputs.load_if_allowed(source, choices, now)) is None:
        from gangline.cli import tenant_view

        tenant_view.explain(source, choices, name, namespace, output is options.Format.JSON)
        return
    loaded.engine.advance(loaded.now)
    asked = explain_command.select(loaded.engine, name, namespace)
    outcome = inputs.plan_for(loaded, explained={pod.membership.gang for pod in asked.pods})
    (explain_output.print_json if output is options.Format.JSON else explain_output.print_text)(outcome, asked)


@app.command()
def queues(
    files: options.Files = None,
    with_files: options.With = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
) -> None:
    """Show the queue tree: quota, fair share, use and demand."""
    from gangline.cli import inputs, queues_output

    choices = inputs.choices_from(config, scheduler_names, node_selector)
    loaded = inputs.load(inputs.Source(files, kubeconfig, context, with_files), choices, now)
    (queues_output.print_json if output is options.Format.JSON else queues_output.print_tree)(loaded)


@app.command()
def jobs(
    namespace: options.Namespace = "",
    queue: options.Queue = "",
    user: options.User = "",
    model: options.Model = "",
    forecast_time: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to compute for the expected starts.")
    ] = "4s",
    files: options.Files = None,
    with_files: options.With = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
) -> None:
    """List who runs and who waits, with each place in line and expected start."""
    from gangline.cli import inputs, listing_commands
    from gangline.model.listings import Filter

    choices = inputs.choices_from(config, scheduler_names, node_selector)
    source, wanted = inputs.Source(files, kubeconfig, context, with_files), Filter(namespace, queue, user, model)
    if (loaded := inputs.load_if_allowed(source, choices, now)) is None:
        from gangline.cli import tenant_view

        tenant_view.jobs(source, choices, wanted, output is options.Format.JSON)
        return
    listing_commands.jobs(loaded, wanted, forecast_time, output is options.Format.JSON)


@app.command()
def nodes(
    namespace: options.Namespace = "",
    queue: options.Queue = "",
    user: options.User = "",
    model: options.Model = "",
    files: options.Files = None,
    with_files: options.With = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
) -> None:
    """List the nodes, with their free GPUs and the jobs that hold the rest."""
    from gangline.cli import inputs, listing_commands
    from gangline.model.listings import Filter

    choices = inputs.choices_from(config, scheduler_names, node_selector)
    loaded = inputs.load(inputs.Source(files, kubeconfig, context, with_files), choices, now)
    listing_commands.nodes(loaded, Filter(namespace, queue, user, model), output is options.Format.JSON)


@app.command()
def history(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Only jobs that have this in their name.")] = "",
    outcome: Annotated[str, typer.Option(metavar="NAME", help="Only runs that ended so, such as Evicted.")] = "",
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The last N; 0 for all. Default: 50 in a table, else all.")
    ] = None,
    namespace: options.Namespace = "",
    queue: options.Queue = "",
    user: options.User = "",
    model: options.Model = "",
    since: options.Since = "",
    until: options.Until = "",
    database: options.Database = None,
    output: options.TableOutput = options.Tables.TABLE,
) -> None:
    """List finished runs, with how each ended and for whom."""
    from gangline.cli import history_commands

    gc.enable()
    if "/" in name:
        namespace, name = name.split("/", 1)
    search = history_commands.search_from(
        since, until, outcome, namespace=namespace, queue=queue, user=user, model=model, name=name
    )
    history_commands.history(database or options.DEFAULT_DATABASE, search, limit, output)


@app.command()
def usage(
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="queue, namespace, user or model. Repeats. Default: queue,user,model."),
    ] = None,
    namespace: options.Namespace = "",
    queue: options.Queue = "",
    user: options.User = "",
    model: options.Model = "",
    since: options.Since = "",
    until: options.Until = "",
    database: options.Database = None,
    output: options.TableOutput = options.Tables.TABLE,
) -> None:
    """Sum the GPU-hours that were used, by queue, user and model."""
    from gangline.cli import history_commands

    search = history_commands.search_from(since, until, namespace=namespace, queue=queue, user=user, model=model)
    history_commands.usage(database or options.DEFAULT_DATABASE, search, by or ["queue,user,model"], output)


@app.command()
def serve(
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1, at port 8421 if that is free.")
    ] = None,
    database: options.Database = None,
    retention: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long to keep history; 0 for ever. Default: as before, or 400d."),
    ] = None,
    auth: Annotated[
        options.Auth, typer.Option(help="token: one in the printed address. kubernetes: each user's own.")
    ] = options.Auth.TOKEN,
    trusted_proxy: Annotated[
        list[str] | None, typer.Option(metavar="CIDR", help="Believe X-Forwarded-User from these addresses. Repeats.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
    files: options.Files = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
) -> None:
    """Record history, and serve the web page. Writes nothing to the cluster."""
    from gangline.cli import inputs, serve_command

    source, proxies = inputs.Source(files, kubeconfig, context), trusted_proxy or []
    flags = serve_command.Flags(source, config, now, listen, database, retention, auth, proxies, tls_cert, tls_key)
    serve_command.run(flags, lambda: inputs.choices_from(config, scheduler_names, node_selector))


@app.command()
def snapshot(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Where to save it; - is stdout, and .gz compresses.")],
    redact: Annotated[bool, typer.Option("--redact", help="Replace names and labels, for a public report.")] = False,
    files: options.Files = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
) -> None:
    """Save what the scheduler reads, with the time and settings, to replay with -f."""
    from gangline.cli import inputs, snapshot_command

    choices = inputs.choices_from(config, scheduler_names, node_selector)
    snapshot_command.run(file, redact, inputs.Source(files, kubeconfig, context), choices, now)


@app.command()
def diff(
    files: options.Files = None,
    with_files: Annotated[
        list[str] | None, typer.Option("--with", metavar="FILE", help="Add or change these objects. Repeats.")
    ] = None,
    with_config: Annotated[Path | None, typer.Option(metavar="FILE", help="Change these settings.")] = None,
    drain: Annotated[list[str] | None, typer.Option(metavar="NODE", help="Drain this node. Repeats.")] = None,
    drain_selector: Annotated[
        str | None, typer.Option(metavar="SELECTOR", help="Drain the nodes with these labels.")
    ] = None,
    add_nodes: Annotated[
        int | None, typer.Option(min=1, max=100_000, metavar="N", help="Add this many copies of the node --like.")
    ] = None,
    like: Annotated[str | None, typer.Option(metavar="NODE", help="The node that --add-nodes copies.")] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Switch off a kind of constraint, such as taints or spread. Repeats."),
    ] = None,
    settle: options.Settle = False,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    now: options.Now = None,
) -> None:
    """Show what a change of queues, settings, nodes or constraints would alter. Writes nothing."""
    from gangline.cli import diff_command, diff_output, inputs

    change = diff_command.Change(
        with_files or [], with_config, drain or [], drain_selector, add_nodes or 0, like, without or []
    )
    choices = inputs.choices_from(config, scheduler_names, node_selector)
    loaded = inputs.load(inputs.Source(files, kubeconfig, context), choices, now)
    difference = diff_command.difference(loaded, change, settle)
    (diff_output.print_json if output is options.Format.JSON else diff_output.print_table)(difference)


@app.command()
def convert(
    files: options.Files = None,
    output: Annotated[
        options.Manifests, typer.Option("--output", "-o", help="The form to print.")
    ] = options.Manifests.YAML,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
) -> None:
    """Print gangline Queues for Kueue's, Volcano's or KAI's queues, or ElasticQuotas, with what does not carry over."""
    from gangline.cli import convert_output, inputs
    from gangline.formats.kueue.objects import KueueObjects

    kueue = KueueObjects()
    engine, *_ = inputs.read(
        inputs.Source(files, kubeconfig, context), inputs.choices_from(config, None, None), kueue=kueue
    )
    (convert_output.print_json if output is options.Manifests.JSON else convert_output.print_yaml)(engine, kueue)


@app.command()
def simulate(
    trace: Annotated[
        str,
        typer.Argument(
            metavar="TRACE", help="SWF, `sacct --parsable2` or CSV, which may be gzipped or -; or `serve`'s database."
        ),
    ],
    files: Annotated[
        list[str] | None, typer.Option("--filename", "-f", metavar="FILE", help="Nodes and queues. Repeats.")
    ] = None,
    configs: Annotated[
        list[Path] | None, typer.Option("--config", metavar="FILE", help="A settings file. Repeat it to compare.")
    ] = None,
    gpus: Annotated[
        list[int] | None,
        typer.Option(min=1, max=10_000_000, metavar="N", help="One pool of this size. Repeat it to compare."),
    ] = None,
    versus: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Replay again with these nodes and queues on top. Repeats.")
    ] = None,
    node_selector: options.NodeSelector = None,
    queue_from: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The trace's field that names a job's queue.")
    ] = None,
    grace: Annotated[str, typer.Option(metavar="DURATION", help="How long an evicted job takes to stop.")] = "30s",
    checkpoint: Annotated[
        str, typer.Option(metavar="DURATION", help="How often jobs save their work; 0 for never.")
    ] = "0",
    jobs: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a CSV with a row for each job.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with charts.")] = None,
    since: options.Since = "",
    until: options.Until = "",
    output: options.Output = options.Format.TABLE,
) -> None:
    """Replay a job history on a virtual clock, and print utilisation, waits and evictions."""
    from gangline.cli import simulate_command, simulate_output

    gc.enable()
    flags = simulate_command.Flags(
        trace,
        files or [],
        configs or [],
        gpus or [],
        versus or [],
        node_selector,
        queue_from,
        grace,
        checkpoint,
        jobs,
        report,
        since,
        until,
    )
    show = simulate_output.print_json if output is options.Format.JSON else simulate_output.print_tables
    simulate_command.run(flags, show)


@app.command()
def run(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Write nothing; log what would be done, and where the real scheduler differs."),
    ] = False,
    lease: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/NAME", help="The Lease that replicas share. Default: one in kube-system."),
    ] = None,
    no_lease: Annotated[bool, typer.Option("--no-lease", help="Schedule at once, as the only replica.")] = False,
    lease_seconds: Annotated[int, typer.Option(min=2, max=600, metavar="N", help="How long a lease lasts.")] = 15,
    snapshots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a snapshot here before each eviction, for `plan -f`.")
    ] = None,
    keep_snapshots: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many of those to keep. Default: 5.")
    ] = None,
    no_batching: options.NoBatching = False,
    clean_up: Annotated[
        bool, typer.Option("--clean-up", help="Remove the placeholders and node marks of this Lease, and exit.")
    ] = False,
) -> None:
    """Schedule a live cluster, until SIGTERM or Ctrl-C."""
    from gangline.cli import inputs, run_command

    gc.enable()
    flags = run_command.Flags(
        kubeconfig, context, config, listen, dry_run, lease, no_lease, lease_seconds, snapshots, keep_snapshots
    )
    command = run_command.clean_up if clean_up else run_command.run
    command(flags, inputs.settings_from(config, scheduler_names, node_selector, no_batching))


@app.command()
def sandbox(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND", help="Run this against the sandbox, then exit with its status."),
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="Nodes, devices and Queues to create. Repeats."),
    ] = None,
    nodes: Annotated[
        int | None,
        typer.Option(min=0, max=100_000, metavar="N", help="How many plain nodes. Default: 4, or none with -f."),
    ] = None,
    gpus: Annotated[int, typer.Option(min=0, max=1024, metavar="N", help="GPUs on each of those.")] = 8,
    devices: Annotated[bool, typer.Option("--devices", help="Publish those GPUs as devices, for claims.")] = False,
    max_nodes: Annotated[
        int | None, typer.Option(min=0, max=1000, metavar="N", help="Add and remove nodes as an autoscaler, up to N.")
    ] = None,
    boot_time: Annotated[str, typer.Option(metavar="DURATION", help="How long an added node is not ready.")] = "5s",
    scale_down_after: Annotated[
        str, typer.Option(metavar="DURATION", help="How long an added node stays once it is not needed.")
    ] = "30s",
    no_scheduler: Annotated[bool, typer.Option("--no-scheduler", help="Leave scheduling to your own `run`.")] = False,
    page: Annotated[
        bool | None, typer.Option("--page/--no-page", help="Serve the web page. Default: unless there is a COMMAND.")
    ] = None,
    config: options.Config = None,
    scheduler_names: options.SchedulerNames = None,
    node_selector: options.NodeSelector = None,
) -> None:
    """Start a real local control plane with simulated GPU nodes."""
    from gangline.cli import inputs, sandbox_command
    from gangline.cli.terminal import warn
    from gangline.sandbox.contents import contents_of

    gc.enable()
    settings = inputs.settings_from(config, scheduler_names, node_selector)
    contents = contents_of(files or [], nodes, gpus, devices, warn)
    pool = sandbox_command.pool_of(len(contents.nodes), max_nodes, gpus, devices, boot_time, scale_down_after)
    page = not command if page is None else page
    raise typer.Exit(sandbox_command.run(contents, None if no_scheduler else settings, command, pool, page))


@app.command()
def crd() -> None:
    """Print the definitions of gangline's kinds, for `kubectl apply -f -`."""
    from gangline.formats.kubernetes.definitions import definitions

    print("---\n".join(definitions()), end="")


def main() -> None:
    """The program's entry point. It sets up the process, which `execute` leaves alone."""
    # Nearly all that a command allocates lives until it ends. Commands that run for long enable the collector again.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing uses them, and they spin while numpy is imported
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the terminal's encoding
    execute(sys.argv[1:])


def execute(arguments: list[str]) -> None:
    """Runs one command line, and raises `SystemExit` with its status."""
    try:
        _run_to_the_last_byte(arguments)
    except InputError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)


def _run_to_the_last_byte(arguments: list[str]) -> None:
    """What is still buffered is written here, where a failure can be reported."""
    try:
        try:
            app(arguments, prog_name="gangline")
        finally:
            print(end="", flush=True)
    except OSError as error:
        if error.filename or error.errno not in (errno.EPIPE, *_NO_ROOM):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        if error.errno == errno.EPIPE:
            sys.exit(1)
        raise InputError(f"cannot write the output: {error.strerror}") from None
