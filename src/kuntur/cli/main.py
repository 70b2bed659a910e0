"""The kuntur command."""

import importlib
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kuntur.core.errors import KunturError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# name: (module, summary). The summary is here so that --help imports no command.
_COMMANDS = {
    "run": ("run", "Run a submit file on pilots, and wait for it."),
    "why": ("explain", "Say why a job waits."),
    "plan": ("explain", "Show which pilots would be asked for."),
    "status": ("status", "Show the services, the jobs and the pilots."),
    "web": ("web", "Print a link to the dashboard."),
    "logs": ("logs", "Show the logs of services, daemons or a pilot."),
    "up": ("lifecycle", "Start the instance."),
    "restart": ("lifecycle", "Restart it; pilots and jobs carry on."),
    "reload": ("lifecycle", "Apply a changed configuration, unless it is bad."),
    "down": ("lifecycle", "Cancel its pilots, and stop it."),
    "exec": ("environment", "Run one of HTCondor's tools against it."),
    "env": ("environment", "Print the variables that aim those tools at it."),
    "init": ("configure", "Write a kuntur.toml."),
    "check": ("configure", "Validate a kuntur.toml."),
    "doctor": ("doctor", "Check this host and each entry, and say how to fix them."),
    "pilot": ("pilot", "Show pilots' timelines, logs and core-hours."),
    "entry": ("entry", "Add, test or revoke a place that pilots go to."),
    "vo": ("vo", "Take on a VO at the gateway or the factory."),
    "gateway": ("gateway", "See and steer the site gateway's jobs."),
    "rte": ("rte", "Show and try its runtime environments."),
    "accounting": ("accounting", "Take in, report and publish what jobs used."),
    "catalog": ("catalog", "Find what sites offer."),
    "policy": ("policy", "Apply the batch policy to an existing pool."),
    "group": ("group", "Show and manage accounting groups."),
    "schedd": ("schedd", "Show or move users' schedds."),
    "worker": ("worker", "Join a node to a pool."),
    "drain": ("drain", "Show the draining for multi-core jobs, and its cost."),
    "probe": ("probe", "Run the probes, or show their history."),
    "daemon": ("daemon", "Show, start or stop the supervised daemons."),
    "vm": ("vm", "Run a script in virtual machines, as jobs."),
    "deploy": ("deploy", "Make hosts' configuration and systemd units from a site's description."),
    "backup": ("backup", "Save the instance's state and keys."),
    "restore": ("backup", "Make an instance from a backup."),
    "import": ("importing", "Turn another tool's configuration into a kuntur.toml."),
    "simulate": ("simulate", "Replay a workload through the planner."),
    "completion": ("completion", "Print the script for a shell's tab completion."),
}
_INTERRUPTED = 128 + signal.SIGINT


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:
                return None
            from kuntur.core.spelling import unknown

            ctx.fail(unknown("command", cmd_name, _COMMANDS))
        module = importlib.import_module(f"kuntur.cli.{_COMMANDS[cmd_name][0]}")
        found = next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)
        if ctx.resilient_parsing:  # a shell is completing
            from kuntur.cli.completion import teach

            teach(found, cmd_name)
        return found

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = (name for name in _COMMANDS if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=_COMMANDS[name][1]) for name in names), *options]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except click.NoSuchOption as error:
            if error.option_name in ("-c", "--config", "--dir"):
                ctx.fail(
                    f"{error.option_name} goes before the command, as in: kuntur {error.option_name} X status"
                )
            raise
        except KunturError as error:
            click.echo(f"kuntur: {error}", err=True)
            sys.exit(error.exit_status)
        except BrokenPipeError:
            raise
        except OSError as error:
            click.echo(
                f"kuntur: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}",
                err=True,
            )
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-c",
    "--config",
    envvar="KUNTUR_CONFIG",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The configuration. Default: KUNTUR_CONFIG, ./kuntur.toml, or a pool on this machine.",
)
@click.option(
    "--dir",
    "folder",
    envvar="KUNTUR_DIR",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    help="The instance's state. Default: KUNTUR_DIR, or one folder for each configuration in ~/.local/state/kuntur.",
)
@click.version_option(package_name="kuntur")
@click.pass_context
def main(ctx: click.Context, config: Path | None, folder: Path | None) -> None:
    """Kuntur turns HTCondor into a grid: it sends pilots to the clusters that can run your jobs."""
    from kuntur.cli.context import Context

    ctx.obj = Context(config, folder)
