"""What a VO's admin needs to use the factory."""

import re
from pathlib import Path

import tomlkit

from kuntur.app.instance import Instance
from kuntur.core.files import write_atomically


def write_token(instance: Instance, vo: str, file: Path) -> None:
    write_atomically(file.absolute(), instance.issuer.token(instance.frontend_identity(vo)) + "\n")


def link_to(instance: Instance, vo: str, token_file: object) -> dict[str, str]:
    collector = instance.factory_premises.collector_of(vo, f"{instance.host}:{instance.port}")
    return {"collector": collector, "token_file": str(token_file)}


def invitation(instance: Instance, vo: str, file: Path) -> str:
    label = re.sub(r"\W", "-", instance.host if instance.config.network else instance.id)
    link = tomlkit.dumps(link_to(instance, vo, file.name)).rstrip()
    return f"[frontend]\n{tomlkit.dumps({'vo': vo})}\n[frontend.factories.{label}]\n{link}"
