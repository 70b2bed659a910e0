"""A collector for each VO that the factory serves. A shared one would let each read and replace the others' ads."""

from kuntur.app.instance import Instance
from kuntur.factory.premises import socket_name
from kuntur.pilot.knobs import log_mark, verbatim


def vo_collectors(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Their names, for the master, and their settings."""
    names, settings = [], dict[str, object]()
    for vo in instance.config.factory.frontends if instance.config.factory else ():
        name = socket_name(vo).upper()
        names.append(name)
        both = f"{ours}, {instance.frontend_identity(vo)}"
        own = {
            "COLLECTOR_LOG": verbatim(instance.layout.logs / f"CollectorLog.{vo}"),
            "COLLECTOR_ADDRESS_FILE": "",
            "COLLECTOR_REQUIREMENTS": 'regexp("^Kuntur(Offer|Request)$", MyType)',
            "COLLECTOR_UPDATE_INTERVAL": 86400,
            "ENABLE_CCB_SERVER": "false",
            "ALLOW_READ": both,
            "ALLOW_DAEMON": both,
            "ALLOW_ADVERTISE_STARTD": ours,
        }
        settings |= {
            name: "$(COLLECTOR)",
            f"{name}_ARGS": f'"-f -sock {socket_name(vo)} {log_mark(instance.layout.logs)}"',
        }
        settings |= {f"{name}.{key}": value for key, value in own.items()}
    return names, settings
