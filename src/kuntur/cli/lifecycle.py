"""up, restart, reload and down."""

import contextlib
import os
import shlex
import signal
import socket
from collections.abc import Iterator

import click

from kuntur.app import lifecycle
from kuntur.app.config import read_tables
from kuntur.app.daemons_role import daemons_problems
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout, instances_folder
from kuntur.app.processes import is_alive
from kuntur.auth.revocation import revoke
from kuntur.cli.context import Context
from kuntur.cli.output import progress_bar, say
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.waiting import wait_until


@contextlib.contextmanager
def not_halfway() -> Iterator[None]:
    """The first Ctrl-C waits until the block is done, for a running instance must not be left stopped."""

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def postpone(number: int, _: object) -> None:
        postponed.append(number)
        restore()

    postponed: list[int] = []
    handlers = {number: signal.signal(number, postpone) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()
    for number in postponed:
        signal.raise_signal(number)


def ensure_up(context: Context, *, afresh: bool = False) -> tuple[Instance, bool]:
    """The instance, running the present configuration, and whether it was down."""
    config, layout = context.config, context.layout
    with lifecycle.exclusively(layout):
        master = lifecycle.masters_of(layout)
        if master and not afresh:
            if instance := lifecycle.runs_with(layout, config):
                return instance, False
            why = "The configuration has changed" if lifecycle.is_whole(layout) else "A part of it has ended"
            say(f"{why}: restarting. Pilots and jobs carry on.")
        with progress_bar() as progress, not_halfway() if master else contextlib.nullcontext():
            return lifecycle.start(layout, config, context.config_file, progress, say), not master


def revoke_and_restart(context: Context, identity: str) -> None:
    """Only a collector that restarts forgets those whom it has let in."""
    config, layout = context.config, context.layout
    with lifecycle.exclusively(layout), progress_bar() as progress, not_halfway():
        lifecycle.start(
            layout, config, context.config_file, progress, say, lambda: revoke(layout.revoked, identity)
        )


@click.command()
@click.option(
    "--foreground", is_flag=True, help="Stay until a signal, which stops the instance but not its pilots."
)
@click.pass_obj
def up(context: Context, foreground: bool) -> None:
    """Start the instance, and return when it is ready. If it runs with another configuration, restart it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    instance, _ = ensure_up(context)
    try:
        _announce(instance)
        if foreground:
            _tell_systemd()
            _stay(context.layout)
    except KeyboardInterrupt:
        with lifecycle.exclusively(context.layout):
            lifecycle.stop(context.layout)


def _announce(instance: Instance) -> None:
    say(f"Kuntur is up, in {instance.folder}")
    if instance.web_url:
        say(f"The dashboard: {instance.web_url} (`kuntur web` prints a link that logs in)")
    for problem in daemons_problems(instance):
        say(f"warning: {problem}")
    for door, address in (
        instance.gateway_premises.addresses(instance.config.gateway.doors).items()
        if instance.config.gateway
        else ()
    ):
        say(f"The gateway's {door} door: {address}")


def _tell_systemd() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.sendto(b"READY=1", f"\0{address[1:]}" if address.startswith("@") else address)


def _stay(layout: Layout) -> None:
    while True:
        with lifecycle.exclusively(layout):  # a restart is not the end
            masters = lifecycle.masters_of(layout)
            if not lifecycle.is_whole(layout):
                died = layout.ready_file("master").exists()
                lifecycle.stop(layout)
                if died:
                    raise KunturError("condor_master has ended; see `kuntur logs master`")
                return
        wait_until(lambda: not all(map(is_alive, masters)), float("inf"))  # noqa: B023


@click.command()
@click.pass_obj
def restart(context: Context) -> None:
    """Restart the instance with the present configuration. Pilots and jobs carry on."""
    _announce(ensure_up(context, afresh=True)[0])


@click.command()
@click.pass_obj
def reload(context: Context) -> None:
    """Apply a changed configuration, and lose no work. If the new one is bad, the old one stays in force."""
    layout, before = context.layout, context.require_running().config
    try:
        file = context.config_file
        if file and not read_tables(file) and not lifecycle.runs_with(layout, context.config):
            raise BadInputError(f"{file} holds no setting. If that is meant, `kuntur restart` takes it.")
        with lifecycle.exclusively(layout), progress_bar() as progress, not_halfway():
            lifecycle.start(layout, context.config, context.config_file, progress, say, may_end_jobs=False)
    except BadInputError as error:
        raise BadInputError(f"{error}\nThe instance runs on as it was.") from None
    say("The configuration is in force.")
    if gone := [
        f"[{name}]" for name in before.sections if getattr(before, name) and not getattr(context.config, name)
    ]:
        say(f"warning: it no longer has {', '.join(gone)}")


@click.command()
@click.pass_obj
def down(context: Context) -> None:
    """Cancel every pilot and stop the instance. Unfinished jobs stay in the queue for its next start."""
    from kuntur.app.taking_down import take_down  # `up` need not load the factory

    was_up = lifecycle.masters_of(context.layout)
    if context.layout.record.exists():
        with lifecycle.exclusively(context.layout):
            take_down(context.layout)
    else:
        lifecycle.stop(context.layout)  # its folder may have been removed under it
    say("Kuntur is down." if was_up else f"Kuntur is not running in {context.layout.root}")
    if context.layout.role("gateway").exists():
        say("The gateway's jobs run on in their batch system; the next `kuntur up` takes them up again.")
    for other in () if was_up else instances_folder().glob("*"):
        with contextlib.suppress(PermissionError):
            if lifecycle.masters_of(Layout(other)):
                say(f"Another instance is: kuntur --dir {shlex.quote(str(other))} down")
