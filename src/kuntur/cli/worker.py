"""worker: on the pool's host, token, list and revoke; on a node, join, check and leave."""

import os
import sys
import tempfile
from pathlib import Path

import click
import tomlkit

from kuntur.app import lifecycle
from kuntur.app.cloud_collectors import NODE_NAME
from kuntur.app.config import load_config
from kuntur.app.instance import Instance
from kuntur.app.processes import await_end, find_processes
from kuntur.app.worker_life import worker_jobs
from kuntur.app.worker_probe import require_welcome
from kuntur.app.worker_roll import LOCAL, collector_in, invitation, invited, save_roll
from kuntur.auth.idtokens import CLOUD_NODES, read_token, token_in, worker_identity
from kuntur.cli.context import DEFAULT_FILE, Context
from kuntur.cli.lifecycle import ensure_up, revoke_and_restart
from kuntur.cli.output import StatusLine, json_option, progress_bar, say, show, show_json, show_table
from kuntur.condor.ads import Ad, whole
from kuntur.condor.expr_literals import literal
from kuntur.condor.runtime import find_runtime
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import write_atomically
from kuntur.core.section import plain_key
from kuntur.core.spelling import unknown
from kuntur.core.text_files import text_of
from kuntur.core.units import parse_duration, plural
from kuntur.core.waiting import wait_until
from kuntur.frontend.orphans import requeue
from kuntur.frontend.schedds import find_schedds

_TOKEN_FILE = "worker.token"
_FACTS = (
    "Name",
    "AuthenticatedIdentity",
    "KunturIdentity",
    "Cpus",
    "TotalSlotCpus",
    "NumDynamicSlots",
    "State",
)


@click.group()
def worker() -> None:
    """Permanent worker nodes. The pool's admin runs `token`, `list` and `revoke`; a node's, the others."""


def _require_pool(context: Context) -> None:
    if not context.config.has_builtin_pool:
        raise BadInputError(
            "this host has no built-in pool. An existing pool's admin makes a token with: "
            "condor_token_create -identity NAME@DOMAIN -authz ADVERTISE_STARTD"
        )


@worker.command()
@click.argument("name")
@click.option("--cloud", is_flag=True, help="For a less trusted node, which gets only jobs that opt in.")
@click.option("--lifetime", type=parse_duration, metavar="TIME", help="Default: until it is revoked.")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False), help="Default: NAME.token. With -, print it."
)
@click.pass_obj
def token(context: Context, name: str, cloud: bool, lifetime: int | None, output: str | None) -> None:
    """Write a token with which the node NAME can join this host's pool, and do nothing else."""
    _require_pool(context)
    if not context.config.network:
        raise BadInputError('no other host can reach a pool on loopback. Add:\n\n[network]\nhost = "NAME"')
    if lifetime == 0:
        raise BadInputError("--lifetime must be more than 0")
    instance, _ = ensure_up(context)
    with lifecycle.exclusively(context.layout):
        text = invitation(instance, name.lower(), cloud=cloud, lifetime=lifetime)
    if output == "-":
        show(text.rstrip())
        return
    file = Path(output or f"{name}.token")
    write_atomically(file.absolute(), text)
    say(f"Wrote {file}. It is a secret. Copy it to the node, and there run: kuntur worker join {file.name}")


@worker.command("list")
@json_option
@click.pass_obj
def listing(context: Context, as_json: bool) -> None:
    """List the workers that have a token, and how busy each is."""
    _require_pool(context)
    instance = context.require_running()
    ads = instance.tools.ads(
        "condor_status", constraint="KunturWorker && DynamicSlot =!= true", attributes=_FACTS
    )
    by_identity: dict[object, list[Ad]] = {}
    for ad in ads:
        is_relayed = "@cloud." in str(ad.get("AuthenticatedIdentity"))
        by_identity.setdefault(
            ad.get("KunturIdentity" if is_relayed else "AuthenticatedIdentity"), []
        ).append(ad)
    local = instance.config.worker and not instance.config.worker.collector
    rows = [
        {
            "name": name,
            "kind": "cloud" if cloud else "trusted",
            "state": ("draining" if ad.get("State") == "Drained" else "joined") if ad else "absent",
            "jobs": whole(ad.get("NumDynamicSlots")),
            "cpus": whole(ad.get("TotalSlotCpus")),
            "free_cpus": whole(ad.get("Cpus")),
            "slot": ad.get("Name", ""),
        }
        for name, cloud in (({LOCAL: False} if local else {}) | invited(instance)).items()
        for ad in by_identity.get(worker_identity(name, instance.domain, cloud=cloud), [{}])
    ]
    if as_json:
        show_json(rows)
    else:
        show_table(
            ["NAME", "KIND", "STATE", "JOBS", "CORES", "FREE", "SLOT"], [list(row.values()) for row in rows]
        )


@worker.command()
@click.argument("name")
@click.pass_obj
def revoke(context: Context, name: str) -> None:
    """Make the tokens of the node NAME void, and take its jobs back. It restarts the pool; other jobs carry on."""
    _require_pool(context)
    instance, name = context.last_instance(), name.lower()
    if name not in (roll := invited(instance)):
        raise BadInputError(unknown("worker", name, roll))
    identity = worker_identity(name, instance.domain, cloud=roll[name])
    revoke_and_restart(context, identity)
    with lifecycle.exclusively(context.layout):
        save_roll(instance, {other: cloud for other, cloud in invited(instance).items() if other != name})
    attribute, value = (NODE_NAME, name) if roll[name] else ("AuthenticatedIdentity", identity)
    fact = f"MachineAttr{attribute}0"

    def has_none() -> bool:
        """A schedd that has just started makes its shadows one by one."""
        schedds = find_schedds(instance.config.require_frontend(), instance.frontend_premises)
        master = find_processes(context.layout)["master"][0]
        taken.append(requeue(instance.tools, master, lambda job: job.get(fact) == value, [fact]))
        there = f"JobStatus == 2 && {fact} =?= {literal(value)}"
        return not any(each.totals(there).total() for each in schedds)

    taken: list[int] = []
    wait_until(has_none, 60)
    say(f"{name} is out of the pool; {plural(sum(taken), 'job')} went back to the queue.")


@worker.command()
@click.argument("token_file", type=click.Path(dir_okay=False, allow_dash=True))
@click.option(
    "--collector", metavar="HOST:PORT", help="The pool. Default: the one that the token's file names."
)
@click.option("--cloud", is_flag=True, help="Take only jobs that opt in. A cloud node's token implies it.")
@click.pass_context
def join(ctx: click.Context, token_file: str, collector: str | None, cloud: bool) -> None:
    """Join a pool with the token in TOKEN_FILE, or - for standard input: write [worker], and start it."""
    context: Context = ctx.obj
    text = sys.stdin.read(10**6) if token_file == "-" else text_of(Path(token_file))
    secret = token_in(text, token_file)
    if not (collector := collector or collector_in(text)):
        raise BadInputError(f"{token_file} names no pool; give its collector with --collector HOST:PORT")
    running = context.running_instance()
    was = running.config.worker if running and "worker-master" in find_processes(context.layout) else None
    if was and was.collector != collector:
        raise BadInputError("this host is a worker of another pool; run `kuntur worker leave` first")
    file = (context.config_file or DEFAULT_FILE).resolve()
    keys: dict[str, object] = {"collector": collector, "token_file": _TOKEN_FILE}
    keys |= {"cloud": True} if cloud or collector.endswith(f"?sock={CLOUD_NODES}") else {}
    after = _with_worker(file, keys)
    with tempfile.NamedTemporaryFile("w", dir=file.parent, prefix=".new-") as trial:
        Path(trial.name).write_text(after)
        try:
            config = load_config(Path(trial.name))
        except BadInputError as error:
            raise BadInputError(str(error).replace(trial.name, str(file))) from None
    with progress_bar() as progress:
        require_welcome(find_runtime(config.condor, progress), collector.strip(), secret)
    old = file.stat() if file.exists() else None
    write_atomically(file.with_name(_TOKEN_FILE), secret + "\n")
    write_atomically(file, after, *((old.st_mode & 0o777, old.st_uid) if old else (0o644, os.getuid())))
    instance, _ = ensure_up(Context(file, ctx.find_root().params["folder"]), afresh=True)
    _await_broker(instance)
    say(f"This host has joined the pool at {collector}. Its settings are under [worker] in {file}")


def _with_worker(file: Path, keys: dict[str, object]) -> str:
    """The rest of the file stays as it is."""
    try:
        document = tomlkit.parse(text_of(file) if file.exists() else "")
    except ValueError:
        load_config(file)  # for its message
        raise
    table = document.setdefault(
        next((key for key in document if plain_key(key) == "worker"), "worker"), tomlkit.table()
    )
    for key, value in keys.items() if isinstance(table, dict) else ():
        table[next((each for each in table if plain_key(each) == key), key)] = value
    return tomlkit.dumps(document)


def _await_broker(instance: Instance) -> None:
    def is_brokered() -> bool:
        address = (instance.layout.worker_logs / ".startd_address").read_text().partition("\n")[0]
        return "CCBID=" in instance.worker_tools.run("condor_status", "-direct", address, "-af", "MyAddress")

    is_direct = instance.config.worker and instance.config.worker.port
    if not is_direct and not wait_until(is_brokered, 30):
        raise KunturError(
            "the worker runs, but the collector does not broker its connections. "
            "Set worker.port to one that the pool can reach, or see `kuntur logs worker`"
        )


@worker.command()
@click.pass_obj
def check(context: Context) -> None:
    """Say whether the pool still lets this node in, and if not, why."""
    config = context.config.worker
    if not (config and config.collector and config.token_file):
        raise BadInputError("this host has joined no other host's pool; see `kuntur worker join`")
    with progress_bar() as progress:
        runtime = find_runtime(context.config.condor, progress)
    require_welcome(runtime, config.collector, read_token(config.token_file))
    show(f"The pool at {config.collector} accepts this node's token.")


@worker.command()
@click.option("--now", is_flag=True, help="Send running jobs back to their queue.")
@click.pass_obj
def leave(context: Context, now: bool) -> None:
    """Take no more jobs, wait for those that run, and stop the worker. `kuntur up` brings it back.

    After Ctrl-C it still takes no more.
    """
    layout, line = context.layout, StatusLine()
    if "worker-master" not in find_processes(layout):
        raise KunturError(f"no worker is running in {layout.root}")
    if not now and (startd := find_processes(layout).get("worker-startd")):
        context.last_instance().worker_tools.run("condor_off", "-peaceful", "-daemon", "startd")
        while not await_end({startd[0]}, 1):
            line.update(f"Waiting for {plural(worker_jobs(layout), 'running job')}.")
        line.finish()
    with lifecycle.exclusively(layout):
        lifecycle.stop_worker(layout)
    say("The worker has left its pool. `kuntur up` brings it back.")
