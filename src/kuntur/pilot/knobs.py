"""HTCondor's configuration syntax."""

from __future__ import annotations

import os
from collections.abc import Mapping


def verbatim(value: object) -> str:
    """A value that HTCondor reads back unchanged, with no macro expanded in it."""
    text = str(value)
    if "\n" in text or "\r" in text:
        raise ValueError(f"HTCondor's configuration cannot hold a line break: {text!r}")
    # A backslash at the end would join the next line to this one.
    return text.replace("$", "$(DOLLAR)") + ("$(KUNTUR_NOTHING)" if text.endswith("\\") else "")


class Lines(str):
    """A value of several lines, each with its line end."""


def render(knobs: Mapping[str, object]) -> str:
    """Values may use macros; pass any outside text through `verbatim` first."""
    return "".join(
        f"{name} @=end\n{value}@end\n" if isinstance(value, Lines) else f"{name} = {value}\n"
        for name, value in knobs.items()
    )


def quoted_word(value: object) -> str:
    """One word of an argument list or an environment that stands in double quotes."""
    return "'{}'".format(verbatim(value).replace("'", "''").replace('"', '""'))


def log_mark(logs: object) -> str:
    """The log folder among its arguments marks a process as one instance's."""
    return f"-log {quoted_word(logs)}"


def without_condor(environment: Mapping[str, str]) -> dict[str, str]:
    """Less the variables through which another HTCondor would reach in."""
    return {
        key: value
        for key, value in environment.items()
        if not key.upper().startswith(("_CONDOR_", "CONDOR_"))
    }


def aimed_at(release: object, config_file: object) -> dict[str, str]:
    """The variables with which the tools in that folder come first, and read that file."""
    path = [f"{release}/bin", f"{release}/sbin", *os.environ.get("PATH", os.defpath).split(os.pathsep)]
    return {"CONDOR_CONFIG": str(config_file), "PATH": os.pathsep.join(dict.fromkeys(path))}


# A cloud's collector relays only what has this. Being private, it is kept apart from the rest of an update.
UPDATE_MARK = "_condor_privKunturUpdate"
CLOUD_AD_LIFETIME = 45
CLOUD_BROKER = "cloud-broker"


def relayed(collector: str) -> dict[str, object]:
    """For a startd at a cloud's collector. Its ads cannot be withdrawn, so they are renewed often."""
    return {
        UPDATE_MARK: "true",
        "STARTD_ATTRS": f"$(STARTD_ATTRS) {UPDATE_MARK}",
        "UPDATE_INTERVAL": CLOUD_AD_LIFETIME // 3,
        "CCB_ADDRESS": f"{verbatim(collector.partition('?')[0])}?sock={CLOUD_BROKER}",
    }


# What every daemon and tool of Kuntur's shares: nothing of the host's own set-up, and no open door.
ISOLATED = {
    "LOCAL_CONFIG_FILE": "",
    "LOCAL_CONFIG_DIR": "",
    "USER_CONFIG_FILE": "",
    "SEC_DEFAULT_AUTHENTICATION": "REQUIRED",
    "SEC_DEFAULT_ENCRYPTION": "REQUIRED",
    "SEC_DEFAULT_INTEGRITY": "REQUIRED",
    "SEC_DEFAULT_AUTHENTICATION_METHODS": "IDTOKENS",
    "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
    "SEC_DEFAULT_CRYPTO_METHODS": "AES",
    "WANT_UDP_COMMAND_SOCKET": "false",
    "MAIL": "/bin/true",
    "BASE_CGROUP": "",
    "CREATE_CORE_FILES": "false",
}
