"""What the back ends in HTCondor's grid universe share. A batch is one cluster, and stays queued until forgotten."""

import contextlib
import hashlib
import shutil
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from kuntur.batch.backend import Backend, Batch, Cancel, Job, State
from kuntur.batch.grid_options import GridOptions
from kuntur.batch.grid_queue import GridQueue, queue_of
from kuntur.condor.ads import Ad, job_id, whole
from kuntur.core.commands import CommandError, CommandTimeoutError
from kuntur.core.files import write_atomically

_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD = range(1, 6)
_WAS_HELD = "It was held: "
_GIVE_UP = 86400
_SINCE = "time() - EnteredCurrentStatus"
_POLICY = {
    # No one releases a pilot that the gridmanager held; code 1 is a person's hold. A removal that failed is repeated.
    "periodic_remove": f"JobStatus == 5 && (JobStatusOnRelease =?= 3 ? {_SINCE} > 60 : HoldReasonCode =!= 1)",
    "+PeriodicRemoveReason": f'strcat("{_WAS_HELD}", HoldReason)',
    "leave_in_queue": f"KunturForgotten =!= true && {_SINCE} < {30 * 86400}",
    "notification": "never",
}

GridOptionsT = TypeVar("GridOptionsT", bound=GridOptions)


def verbatim(value: object) -> str:
    """For a submit file, which then finds no macro in it."""
    return str(value).replace("$", "$(DOLLAR)")


class GridBackend(Backend[GridOptionsT]):
    poll_interval = (1, 15)
    _changed = 0.0

    @property
    @abstractmethod
    def resource(self) -> str:
        """HTCondor's grid_resource."""

    @abstractmethod
    def commands(self, batch: Batch, folder: Path) -> Mapping[str, object]:
        """Its submit commands, having written their files into `folder`. Those that are None are left out."""

    def manager(self, batch: Batch) -> str:
        """Pilots that differ in this share no gridmanager, and so no connection or session."""
        return self.place.account.name

    def obstacle(self, ad: Ad) -> str:
        """Why a pilot does not get to the site, or cannot be removed from it."""
        if not ad.get("GridResourceUnavailableTime"):
            return ""
        return f"{self.hosts()[0]} does not answer, or its certificate is not trusted, or it refuses the credential"

    def explained(self, reason: str, ad: Ad) -> str:
        """The gridmanager's reason for a hold."""
        return reason

    @cached_property
    def _queue(self) -> GridQueue:
        if self.place.tools is None:
            raise CommandError("only a factory's entries can be of this kind")
        return queue_of(self.place.tools)

    @cached_property
    def _site(self) -> str:
        return hashlib.sha256(f"{self.place.account.name} {self.resource}".encode()).hexdigest()[:16]

    def submit(self, batch: Batch) -> None:
        for kinds in self.needs:
            if not any(kind in batch.credentials for kind in kinds):
                raise CommandError(f"the frontend gave no {' or '.join(kinds)} for this entry")
        folder = self._queue.folder.pilots / batch.tag
        folder.mkdir(mode=0o700)
        try:
            write_atomically(folder / "pilot.sub", self.description(batch, folder))
            self._queue.submit(folder / "pilot.sub", self.options.timeout)
        except CommandError as error:
            if not isinstance(error, CommandTimeoutError):
                shutil.rmtree(folder)
            raise
        finally:
            self._changed = time.monotonic()

    def description(self, batch: Batch, folder: Path) -> str:
        ours = {
            "universe": "grid",
            "grid_resource": self.resource,
            "initialdir": verbatim(folder),
            "+KunturSite": f'"{self._site}"',
            "+KunturTag": f'"{batch.tag}"',
            "+KunturManager": f'"{self.manager(batch)}"',
        }
        lines = {
            name.lower().replace("my.", "+").replace("_", ""): f"{name} = {value}\n"
            * (value not in (None, ""))
            for commands in (ours, _POLICY, self.commands(batch, folder), self.options.submit)
            for name, value in commands.items()
        }
        return f"{''.join(lines.values())}queue {batch.count}\n"

    def poll(self) -> list[Job]:
        return [self._job(ad) for ad in self._queue.ads(self._site, self._changed)]

    def _job(self, ad: Ad) -> Job:
        names = f"{ad.get('KunturTag')}.{ad.get('ProcId')}", job_id(ad)
        status, managed = ad.get("JobStatus"), ad.get("Managed")
        if status == _IDLE:
            obstacle = self.obstacle(ad)
            return Job(*names, State.QUEUED, note=obstacle, held=bool(obstacle and not ad.get("GridJobId")))
        if status == _HELD:
            return Job(*names, State.QUEUED, note=self._held(ad, ad.get("HoldReason")), held=True)
        if status not in (_REMOVED, _COMPLETED):
            return Job(*names, State.RUNNING)
        # It has not ended until the site has let go of it.
        if managed == "External" or (managed != "ScheddDone" and ad.get("GridJobId")):
            if not self.is_cloud and time.time() - whole(ad.get("EnteredCurrentStatus")) > _GIVE_UP:
                return Job(*names, State.ENDED, note="the site did not confirm its end within a day")
            if status == _COMPLETED or ad.get("LastJobStatus") == _RUNNING:
                return Job(*names, State.RUNNING)
            return Job(*names, State.QUEUED, note=self.obstacle(ad) or "being removed from the site")
        if status == _REMOVED:
            _, was_held, reason = str(ad.get("RemoveReason")).partition(_WAS_HELD)
            return Job(*names, State.ENDED, note=self._held(ad, reason) if was_held else "removed")
        return Job(*names, State.ENDED, *self.ending(ad))

    def _held(self, ad: Ad, reason: object) -> str:
        words = " ".join(self.explained(str(reason), ad).split())[:600]
        return f"held: {'; '.join(filter(None, [self.obstacle(ad), words]))}"

    def ending(self, ad: Ad) -> tuple[int | None, str]:
        """The exit status and the note of one that completed."""
        if ad.get("ExitBySignal") is True:
            return None, f"killed by signal {ad.get('ExitSignal')}"
        return whole(ad.get("ExitCode")), ""

    def cancel(self, handles: Sequence[str], how: Cancel) -> None:
        """A gateway has one way to end a job, and a cloud one to end a machine."""
        states = "{1, 5}" if how == Cancel.IF_QUEUED else "{1, 2, 5, 6, 7}"
        try:
            self._queue.remove(handles, f'KunturSite == "{self._site}" && member(JobStatus, {states})')
        finally:
            self._changed = time.monotonic()
        # The caller takes one that is still there for one that has started.
        wanted, deadline = set(handles), time.monotonic() + self.options.timeout * (how == Cancel.IF_QUEUED)
        while time.monotonic() < deadline and any(
            job.handle in wanted and job.state == State.QUEUED for job in self.poll()
        ):
            time.sleep(0.25)

    def forget(self, handles: Sequence[str]) -> None:
        with contextlib.suppress(RuntimeError):  # the interpreter is ending, and starts no thread
            self._queue.forget(handles)
