"""The HTCondor that an admin installed on this host, as its own configuration describes it."""

import os
import pwd
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from kuntur.condor.runtime import Runtime, find_runtime
from kuntur.condor.settings import listed, setting
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError
from kuntur.policy.host import Host

if TYPE_CHECKING:
    from kuntur.app.config import Config
    from kuntur.app.instance import Instance

_USUAL_FILES = ("/etc/condor/condor_config", "/usr/local/etc/condor_config", "~condor/condor_config")
_DAEMONS = frozenset({"COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD"})


class Context(Protocol):
    @property
    def config(self) -> "Config": ...

    def running_instance(self) -> "Instance | None": ...


def policy_host(context: Context) -> Host:
    """The running instance's built-in pool, or else the existing one."""
    instance = context.running_instance()
    if instance and instance.config.has_builtin_pool:
        return instance.pool_host
    return existing_host(context.config)


def existing_host(config: "Config") -> Host:
    tools = existing_tools(config)
    # HTCondor insists that only the account of its master can write its configuration.
    owner = tools.config_file.stat().st_uid
    folders = listed(tools, "LOCAL_CONFIG_DIR")
    beside = Path(folders[-1]) if folders else tools.config_file
    return Host(
        Path(setting(tools, "KUNTUR_POLICY_DIR") or beside.parent / "kuntur"),
        tools,
        Path(setting(tools, "LOG")),
        Path(setting(tools, "LOCK")),
        _DAEMONS.intersection(map(str.upper, listed(tools, "DAEMON_LIST"))),
        _account(setting(tools, "CONDOR_IDS"), owner),
        has_root=owner == 0,
    )


def existing_tools(config: "Config") -> Tools:
    if config.condor.path or config.condor.tarball:
        runtime = find_runtime(config.condor, lambda *_: None)
    elif program := shutil.which("condor_config_val"):
        runtime = Runtime(Path(program).resolve().parent.parent)
    else:
        raise BadInputError(
            "condor_config_val is not on the PATH. For an existing pool, put it there or set condor.path. "
            "An instance of Kuntur reads its policy when it starts: `kuntur up` or `kuntur restart`"
        )
    places = [named] if (named := os.environ.get("CONDOR_CONFIG")) else _USUAL_FILES
    for place in map(os.path.expanduser, places):
        if os.path.isfile(place):
            return Tools(runtime, Path(place).absolute())
    raise BadInputError(f"HTCondor's configuration is not at {' or '.join(places)}; set CONDOR_CONFIG")


def _account(ids: str, owner: int) -> Account:
    uid, _, gid = ids.partition(".")
    try:
        if owner:
            return Account.named(pwd.getpwuid(owner).pw_name)
        return Account(pwd.getpwuid(int(uid)).pw_name, int(uid), int(gid)) if ids else Account.named("condor")
    except (KeyError, ValueError):
        raise BadInputError(f"HTCondor's account, {owner or ids or 'condor'}, is not on this host") from None
