"""The dashboard's part of an instance."""

import secrets

from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.master_scripts import master_entry, python_script
from kuntur.app.network import is_own
from kuntur.core.errors import BadInputError
from kuntur.core.files import private_folder, write_atomically


def check_web(config: Config) -> None:
    web = config.web
    if config.has_web and not is_own(web.listen):
        raise BadInputError(f"web.listen: {web.listen} is not an address of this machine")
    for key, file in (("certificate", web.certificate), ("key", web.key)):
        if file and not file.is_file():
            raise BadInputError(f"web.{key}: there is no file {file}")
    if web.certificate and config.has_web:
        import ssl  # slow to import

        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(web.certificate, web.key, password="")
        except OSError as error:
            raise BadInputError(
                f"web.certificate and web.key must be a certificate and its key, in PEM with no password: {error}"
            ) from None


def write_web_token(instance: Instance) -> None:
    token = secrets.token_urlsafe(32) + "\n"
    write_atomically(instance.layout.web_token, token, owner=instance.services_account.uid)


def prepare_web(instance: Instance) -> tuple[list[str], dict[str, object]]:
    """Writes its files. Returns the master's further daemons, and the settings."""
    if not instance.config.has_web:
        return [], {}
    layout = instance.layout
    private_folder(layout.role("web"), instance.services_account.uid)
    if not layout.web_token.exists():
        write_web_token(instance)
    script = python_script(instance, "web", "kuntur.web.serve", layout.root)
    return ["WEB"], master_entry(instance, "WEB", layout.condor / "web", script)
