"""The monitor, as the master starts it."""

import os

from kuntur.core.service import Alarm, Role
from kuntur.policy.kerberos.config import MonitorSettings


def role(text: str, alarm: Alarm) -> Role:
    settings = MonitorSettings.model_validate_json(text)
    if settings.config.krb5_conf:
        os.environ["KRB5_CONFIG"] = str(settings.config.krb5_conf)
    os.chdir("/")  # for the hooks
    if settings.is_worker:
        from kuntur.policy.kerberos.execute import ExecuteMonitor

        return ExecuteMonitor(settings, alarm)
    from kuntur.policy.kerberos.submit import SubmitMonitor

    return SubmitMonitor(settings, alarm)
