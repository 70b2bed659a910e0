"""One script on several images: the files of their jobs, and what came back."""

import io
import os
import secrets
import shlex
import shutil
import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path

from kuntur.core.errors import BadInputError
from kuntur.pilot.bootstrap import PilotError
from kuntur.pilot.tarballs import unpack

_QEMU_ITSELF = 256  # MB
_MARK = ".kuntur-vm"


@dataclass(frozen=True)
class Machine:
    cpus: int
    memory: int
    disk: int  # for what the guest writes
    timeout: int
    network: bool
    kvm: bool  # where the node has it


@dataclass(frozen=True)
class Outcome:
    image: str
    status: int | None  # the script's; None if it did not finish
    failure: str
    folder: Path


class Matrix:
    """Each image has a folder in `folder`, which is its job's."""

    def __init__(self, folder: Path, images: Sequence[Path]) -> None:
        self.folder = folder.absolute()
        self.images = dict(zip(_names(images), (image.absolute() for image in images), strict=True))
        for image in images:
            if image.is_dir() and not all((image / part).is_file() for part in ("kernel", "initrd")):
                raise BadInputError(f"{image}: an image that is a folder holds the files kernel and initrd")
        if set(str(self.folder)) & set(",$\n\r"):
            raise BadInputError(f'HTCondor cannot use a folder with "," or "$" in its path: {self.folder}')

    def prepare(
        self, command: Sequence[str], files: Sequence[Path], machine: Machine, lines: Sequence[str]
    ) -> Path:
        """Returns the submit file. The command's first word is the script, one of the files."""
        self._clear([*self.images.values(), *files])
        shared = self.folder / _MARK
        (seed := shared / "kuntur-seed").mkdir(parents=True)
        ours = resources.files(__package__)
        (seed / "user-data").write_bytes((ours / "guest.sh").read_bytes())
        (seed / "meta-data").write_text(f"instance-id: kuntur-{secrets.token_hex(8)}\n")
        (shared / "boot.sh").write_bytes((ours / "boot.sh").read_bytes())
        (shared / "boot.sh").chmod(0o755)
        _pack(shared / "kuntur-work.tar", command, files, self.folder)
        for number, (name, image) in enumerate(self.images.items()):
            (self.folder / name).mkdir()
            _link(image, shared / f"image{number}")
        (shared / "vm.sub").write_text(self._submit_text(machine, lines))
        return shared / "vm.sub"

    def _clear(self, needed: Sequence[Path]) -> None:
        if self.folder.exists() and any(self.folder.iterdir()) and not (self.folder / _MARK).exists():
            raise BadInputError(f"{self.folder} holds other files; name another folder with --output")
        old = [self.folder.resolve() / name for name in (_MARK, *self.images)]
        for file in needed:
            if any(map(file.resolve().is_relative_to, old)):
                raise BadInputError(
                    f"{file} is among the results that this run replaces; name another --output"
                )
        for folder in old:
            shutil.rmtree(folder, ignore_errors=True)

    def _submit_text(self, machine: Machine, lines: Sequence[str]) -> str:
        shared = self.folder / _MARK
        modes = f"{'user' if machine.network else 'none'} {'kvm' if machine.kvm else 'tcg'}"
        settings = [
            f"executable = {shared}/boot.sh",
            f"arguments = image$(Process) {machine.cpus} {machine.memory} {machine.timeout} {modes}",
            f"initialdir = {self.folder}/$(name)",
            "should_transfer_files = yes",
            f"transfer_input_files = {shared}/image$(Process), {shared}/kuntur-seed, {shared}/kuntur-work.tar",
            "transfer_output_files = console.log, status, failure, results.tar",
            "output = stdout",
            "error = stderr",
            "log = job.log",
            'requirements = TARGET.Arch == "X86_64"',
            f"request_cpus = {machine.cpus}",
            f"request_memory = {machine.memory + _QEMU_ITSELF}",
            f"request_disk = DiskUsage + {machine.disk * 1024}",
            f"MY.MaxRuntime = {machine.timeout + 300}",
            "batch_name = kuntur vm",
        ]
        return "\n".join([*settings, *lines, "queue name from (", *self.images, ")", ""])

    def outcome(self, name: str) -> Outcome:
        """Unpacks its results."""
        folder = self.folder / name
        if not (folder / "failure").exists():
            return Outcome(name, None, "its job did not run to its end", folder)
        status, failure = (_taken(folder / file) for file in ("status", "failure"))
        if failure:
            (folder / "results.tar").unlink()
            return Outcome(name, None, failure, folder)
        try:
            unpack(folder / "results.tar", folder / "results", folder)
        except PilotError as error:
            failure = str(error)
        return Outcome(name, int(status), failure, folder)


def _taken(file: Path) -> str:
    with file.open(errors="replace") as stream:
        text = stream.read(2000).strip()
    file.unlink()
    return text


def _names(images: Sequence[Path]) -> list[str]:
    names = []
    for image in images:
        stem = image.absolute().name if image.is_dir() else image.stem
        names.append(
            "".join(c if c.isascii() and (c.isalnum() or c in "._-") else "_" for c in stem).lstrip(".")
        )
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name}-{n}" for n, name in enumerate(names, start=1)]


def _link(image: Path, link: Path) -> None:
    """Under a plain name, whatever its own. HTCondor follows a link to a file, but not one to a folder."""
    if image.is_dir():
        link.mkdir()
        for part in ("kernel", "initrd", "cmdline", "disk"):
            if (image / part).exists():
                _link(image / part, link / part)
    else:
        link.symlink_to(image)


def _unless_named(name: str, member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.name == name else member


def _pack(archive: Path, command: Sequence[str], files: Sequence[Path], output: Path) -> None:
    names = [os.path.basename(os.path.abspath(file)) for file in files]
    if twice := [name for name, count in Counter([*names, "results"]).items() if count > 1]:
        raise BadInputError(f'two files would be named "{twice[0]}" in the machine')
    script = shlex.quote(f"./{command[0]}")
    text = f"chmod +x {script} && {shlex.join([f'./{command[0]}', *command[1:]])}\n".encode()
    with tarfile.open(archive, "w", dereference=True) as tar:
        for file, name in zip(files, names, strict=True):
            # With `--file .`, the images and earlier results would be packed too.
            inside = os.path.relpath(output.resolve(), file.resolve())
            tar.add(file, name, filter=partial(_unless_named, f"{name}/{inside}"))
        entry = tarfile.TarInfo(".kuntur-command")
        entry.size = len(text)
        tar.addfile(entry, io.BytesIO(text))
