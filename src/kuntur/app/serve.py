"""One role of an instance as a service. condor_master runs: serve ROLE -log FOLDER"""

import os
import sys
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.condor.heartbeat import Heartbeat
from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm, Role, log_to, run_service, service_process


def _role(name: str, instance: Instance, alarm: Alarm) -> Role:
    # Each service loads its own role only.
    if name == "factory" and instance.config.factory and instance.pilot_bundle:
        from kuntur.factory.service import Factory

        return Factory(instance.config.factory, instance.factory_premises, instance.pilot_bundle, alarm)
    if name == "frontend" and instance.config.frontend:
        from kuntur.frontend.service import Frontend

        return Frontend(instance.config.frontend, instance.frontend_premises, alarm)
    if name == "accounting" and instance.config.accounting:
        from kuntur.app.accounting_role import accounting_service

        return accounting_service(instance, alarm)
    raise KunturError(f"the instance has no role {name}")


def _serve_gateway(instance: Instance) -> None:
    from kuntur.gateway.service import Gateway

    layout, alarm = instance.layout, Alarm()
    log_file, ready_file = layout.log_of("gateway"), layout.ready_file("gateway")
    gateway = Gateway(instance.config.require_gateway(), instance.gateway_premises)
    log_to(log_file)  # not as root
    heartbeat = Heartbeat()
    gateway.start(alarm)
    run_service(gateway, alarm, heartbeat, ready_file.touch)
    gateway.finish()


def loaded(layout: Layout) -> Instance:
    if instance := Instance.load(layout):
        return instance
    raise KunturError(f"{layout.record} is missing")


def _serve(name: str, layout: Layout) -> None:
    if name == "gateway":
        return _serve_gateway(loaded(layout))
    log_to(layout.log_of(name))
    alarm = Alarm()
    return run_service(_role(name, loaded(layout), alarm), alarm, Heartbeat(), layout.ready_file(name).touch)


if __name__ == "__main__":
    service_process(lambda: _serve(sys.argv[1], Layout(Path(os.environ.pop("KUNTUR_DIR")))))
