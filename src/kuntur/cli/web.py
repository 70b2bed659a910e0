"""web."""

import click

from kuntur.app.web_role import write_web_token
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, say, show, show_json
from kuntur.core.errors import BadInputError


@click.command()
@click.option("--new-token", is_flag=True, help="Replace the token first, which logs everybody out.")
@json_option
@click.pass_obj
def web(context: Context, new_token: bool, as_json: bool) -> None:
    """Print a link that logs in to the dashboard. Whoever has it can read all that the dashboard shows."""
    instance = context.require_running()
    if not (url := instance.web_url):
        raise BadInputError("this instance has no dashboard; set web.enabled = true")
    if new_token:
        write_web_token(instance)
    token_file = instance.layout.web_token
    if as_json:
        show_json({"url": url, "token_file": token_file})
        return
    show(f"{url}/#token={token_file.read_text().strip()}")
    if not instance.config.web.certificate:
        port = instance.dashboard_port
        say(f"From another host, first: ssh -L {port}:{instance.config.web.listen}:{port} THIS-HOST")
