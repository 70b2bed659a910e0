"""gateway: the admin's commands for jobs, bans and downtimes."""

import getpass
import os
import time
from dataclasses import asdict
from datetime import datetime

import click

from kuntur.app.instance import Instance
from kuntur.auth.bans import Bans
from kuntur.auth.names import Patterns
from kuntur.cli import gateway_trial
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, local_time, say, show, show_json, show_table
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.core.units import format_duration, format_size, parse_duration, plural
from kuntur.core.waiting import wait_until
from kuntur.gateway.admin import STATUSES, UNFINISHED, Records, job_facts
from kuntur.gateway.audit import Audit
from kuntur.gateway.downtime import Downtime
from kuntur.gateway.hotline import ask_service
from kuntur.gateway.job import Job

_reason_option = click.option("--reason", default="", help="For the audit log, and for the client to see.")


class Desk:
    """The gateway's state, opened as the service's account, so that root never writes among its files."""

    def __init__(self, instance: Instance) -> None:
        self.config, self.premises = instance.config.require_gateway(), instance.gateway_premises
        self._admin = os.environ.get("SUDO_USER") or getpass.getuser()
        self.premises.give_up_root()
        self.records = Records(self.premises)
        self.bans = Bans(self.premises.state / "bans")

    def audit(self, event: str, **facts: object) -> None:
        Audit(self.premises.state)(event, admin=self._admin, **facts)

    def kill(self, jobs: list[Job], reason: str) -> None:
        ask_service(self.premises.state, kill=[job.id for job in jobs], reason=reason)
        self.audit("kill ordered", jobs=[job.id for job in jobs], reason=reason)
        say(f"Killing {plural(len(jobs), 'job')}.")


@click.group()
def gateway() -> None:
    """See and steer the site gateway's jobs."""


gateway.add_command(gateway_trial.route)
gateway.add_command(gateway_trial.token)
gateway.add_command(gateway_trial.proxy)


def _remark(job: Job) -> str:
    return f"waits for {job.waits_for}" if job.waits_for else job.failure


@gateway.command("list")
@click.option("-a", "--all", "everything", is_flag=True, help="Those that have ended too.")
@click.option("--status", "statuses", multiple=True, help="Such as running or failed. May be repeated.")
@click.option("--client", help="A glob for the client's name or its account.")
@click.option("-n", "--limit", default=1000, type=click.IntRange(0), show_default=True, help="0 for all.")
@json_option
@click.pass_obj
def listing(
    context: Context,
    everything: bool,
    statuses: tuple[str, ...],
    client: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List the unfinished jobs, the newest last, with what each waits for."""
    if wrong := next((each for each in statuses if each.upper() not in STATUSES), None):
        raise BadInputError(unknown("status", wrong, map(str.lower, STATUSES)))
    wanted = [each.upper() for each in statuses] or (STATUSES if everything else UNFINISHED)
    jobs = [*Desk(context.last_instance()).records.jobs(wanted, client, limit or -1)][::-1]
    if as_json:
        show_json([vars(job_facts(job)) for job in jobs])
    elif jobs:
        rows = [
            (
                job.id,
                job.status,
                job.account,
                job.placement.queue if job.placement else "",
                job.handle or "",
                local_time(job.accepted),
                " ".join(_remark(job).split())[:300],
            )
            for job in jobs
        ]
        show_table(["JOB", "STATUS", "ACCOUNT", "QUEUE", "BATCH ID", "ACCEPTED", ""], rows)
    else:
        say(
            "No such job." if everything or statuses or client else "No unfinished job; --all shows the rest."
        )
    if limit and len(jobs) == limit:
        say(f"These are the newest {limit:,}; --limit 0 shows all.")


@gateway.command("show")
@click.argument("name", metavar="JOB")
@json_option
@click.pass_obj
def show_job(context: Context, name: str, as_json: bool) -> None:
    """Show a job and its timeline. JOB is its id or URL, or its id in the schedd or the batch system."""
    desk = Desk(context.last_instance())
    job = desk.records.find(name)
    asked = asdict(job.placement.resources if job.placement else job.description.resources)
    folder = desk.premises.sessions / job.account / job.id
    if as_json:
        timeline = [{"time": moment, "text": text} for moment, text in job.timeline]
        more = {"session_dir": folder, "resources": asked, "usage": asdict(job.usage), "timeline": timeline}
        show_json(vars(job_facts(job)) | more | {"delegation": job.description.delegation})
        return
    units = {
        "memory": format_size,
        "disk": format_size,
        "walltime": format_duration,
        "cputime": format_duration,
    }
    facts = vars(job_facts(job)) | {
        "accepted": local_time(job.accepted),
        "ended": local_time(job.ended),
        "asks for": ", ".join(f"{key} {units.get(key, str)(value)}" for key, value in asked.items() if value),
        "nodes": " ".join(job.usage.nodes),
        "delegation": job.description.delegation,
        "session": folder,
    }
    show(
        "\n".join(
            f"{key.replace('_', ' '):<11}{value}" for key, value in facts.items() if value not in (None, "")
        )
    )
    show("".join(f"\n{local_time(moment)}  {text}" for moment, text in job.timeline))


@gateway.command()
@click.argument("names", metavar="[JOB]...", nargs=-1)
@click.option("--client", help="All unfinished jobs of those whose name or account fits this glob.")
@_reason_option
@click.pass_obj
def kill(context: Context, names: tuple[str, ...], client: str | None, reason: str) -> None:
    """End jobs. Their files stay for their owners."""
    if not names and not client:
        raise BadInputError("name the jobs, or their --client")
    desk = Desk(context.last_instance())
    jobs = [*map(desk.records.find, names), *(desk.records.jobs(UNFINISHED, client) if client else ())]
    for job in (job for job in jobs if job.is_over):
        say(f"{job.id} is already {job.status}.")
    desk.kill(
        [job for job in jobs if not job.is_over], f"the site's admin killed it{reason and f': {reason}'}"
    )


@gateway.command()
@click.argument("pattern", required=False)
@_reason_option
@click.option("--kill", "and_kill", is_flag=True, help="End their running jobs too.")
@json_option
@click.pass_obj
def ban(context: Context, pattern: str | None, reason: str, and_kill: bool, as_json: bool) -> None:
    """Shut clients out at once, and end their jobs that have not started. Without PATTERN, list the bans.

    PATTERN is a DN, a token's ISSUER,SUBJECT, an FQAN or a group, or a glob of one.
    """
    desk = Desk(context.last_instance())
    if pattern is None:
        bans = desk.bans.listing()
        if as_json:
            show_json([dict(zip(("pattern", "reason", "time"), each, strict=True)) for each in bans])
        else:
            show_table(
                ["BANNED", "SINCE", "REASON"], [(each, local_time(since), why) for each, why, since in bans]
            )
        return
    desk.bans.add(pattern, reason)
    desk.audit("banned", pattern=pattern, reason=reason)
    fits = Patterns([(pattern.strip(), pattern)], any_case=True)
    theirs = [
        job for job in desk.records.jobs(UNFINISHED) if fits.first(job.identity.name, *job.identity.groups)
    ]
    running = [job for job in theirs if job.running_since]
    say(f"Banned {pattern}, which fits {plural(len(theirs), 'unfinished job')}.")
    if and_kill:
        desk.kill(theirs, f"its owner is banned{reason and f': {reason}'}")
    elif running:
        say(f"{len(running):,} of them run, and go on; --kill ends those too.")


@gateway.command()
@click.argument("pattern")
@click.pass_obj
def unban(context: Context, pattern: str) -> None:
    """Lift a ban, or let a DN whose certificate was revoked show a new one at the condor door."""
    from kuntur.auth.shown import Shown  # slow to import

    desk = Desk(context.last_instance())
    if not desk.bans.remove(pattern) and not Shown(desk.premises.state).forget(pattern.strip()):
        raise BadInputError(unknown("ban", pattern, [each for each, _, _ in desk.bans.listing()]))
    desk.audit("unbanned", pattern=pattern)
    say(f"Lifted the ban on {pattern}.")


def _moment(text: str, option: str) -> float:
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except ValueError:
        try:
            return time.time() + parse_duration(text.strip().removeprefix("+"))
        except ValueError:
            raise BadInputError(
                f'{option}: cannot read "{text}"; write it like "2027-03-01 08:00" or "2h"'
            ) from None


@gateway.command()
@_reason_option
@click.option(
    "--start", help="When the downtime starts, as a time or from now. Until then jobs that fit are taken."
)
@click.option("--until", help="When it ends. Default: at `kuntur gateway resume`.")
@click.option("--wait", is_flag=True, help="Return when the last job has ended.")
@click.pass_obj
def drain(context: Context, reason: str, start: str | None, until: str | None, wait: bool) -> None:
    """Refuse new jobs, for a downtime. Those already taken run on, and clients can fetch their files."""
    begins = _moment(start, "--start") if start else time.time()
    downtime = Downtime(reason=reason, start=begins, end=_moment(until, "--until") if until else None)
    if downtime.end and downtime.end <= max(begins, time.time()):
        raise BadInputError("--until must be in the future, and after --start")
    desk = Desk(context.last_instance())
    downtime.write(desk.premises.state)
    desk.audit("draining", **downtime.model_dump())
    say(f"Draining for {downtime}. Unfinished: {plural(desk.records.unfinished(), 'job')}.")
    if wait:
        ask_service(desk.premises.state)  # without it no job would end
        wait_until(lambda: not desk.records.unfinished(), float("inf"))
        say("Drained.")


@gateway.command()
@click.pass_obj
def resume(context: Context) -> None:
    """End a drain, and take jobs again."""
    desk = Desk(context.last_instance())
    Downtime.cancel(desk.premises.state)
    desk.audit("resumed")
    say("The gateway takes jobs.")
