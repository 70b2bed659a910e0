"""The names of a slot's size, limits and identity, which are the entry's to set."""

import re

# No configuration may give these to the slot.
SET_BY_THE_PILOT = re.compile(
    r"cpus|memory|disk|gpus|start|requirements|name|partitionable|my|target|true|false|undefined|error|is|isnt"
    r"|kuntur.*|glidein_(toretire|todie|entry_name)|glideclient_group",
    re.IGNORECASE,
)
# Nor may a VO or a script give it these.
ENTRYS_ATTRIBUTE = re.compile(
    SET_BY_THE_PILOT.pattern
    + r"|total(slot)?(cpus|memory|disk|gpus)|machine|myaddress|classadlifetime|(partitionable|dynamic)slot"
    + r"|glidein_(cpus|maxmemmbs|max_walltime)",
    re.IGNORECASE,
)
# With a daemon's name in front, a setting would win over the plain one.
ENTRYS_SETTING = re.compile(
    r".*\.(start|startd_attrs)|(.*\.)?(num_cpus|memory|disk|reserved_(disk|memory)|num_slots.*|slot(_type_|\d).*"
    r"|machine_resource_(inventory_)?gpus|startd_(name|history)|enable_history_rotation|local_dir|execute"
    r"|collector_host|ccb_address|sec_token_directory|maxjobretirementtime|shutdown_graceful_timeout)",
    re.IGNORECASE,
)
