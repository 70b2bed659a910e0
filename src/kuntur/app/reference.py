"""The configuration reference, written from the models. `make docs` saves it."""

import ast
import inspect
import itertools
from collections.abc import Callable, Iterable

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from kuntur.accounting.config import AccountingConfig, Benchmark, Schedd
from kuntur.app.network import NetworkConfig
from kuntur.app.pool_config import BuiltinPoolConfig
from kuntur.app.unit_config import Service
from kuntur.app.web_config import WebConfig
from kuntur.auth.config import CalloutConfig, IdentityConfig, IssuerConfig, MapRule
from kuntur.batch.backend import Options, backend_class
from kuntur.catalog.config import Approved, CatalogConfig, Facts, Nodes, QueueFacts, SiteFacts
from kuntur.condor.config import CondorConfig
from kuntur.condor.pilot_keys import File, Script
from kuntur.core.accounts import AccountsConfig
from kuntur.core.section import Section
from kuntur.core.units import format_duration, format_size, parse_duration, parse_size
from kuntur.factory.config import Downtime, Entry, FactoryConfig, Served
from kuntur.frontend.config import Credential, FactoryLink, FrontendConfig, GroupConfig, PoolConfig
from kuntur.gateway.config import Callout, GatewayConfig, QueueConfig
from kuntur.gateway.routes.config import RouteConfig
from kuntur.gateway.rte.config import RteConfig
from kuntur.gateway.staging.config import StagingConfig
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.kerberos.config import KerberosConfig
from kuntur.policy.rules.config import Group, PolicyConfig, Unit
from kuntur.policy.schedds.config import ScheddsConfig, ZooKeeperConfig
from kuntur.policy.worker.config import Benchmark as WorkersBenchmark
from kuntur.policy.worker.config import WorkerConfig
from kuntur.tasks.daemons.config import DaemonConfig
from kuntur.tasks.probes.config import AlertsConfig, ProbeConfig

_INTRODUCTION = """\
# Configuration

<!-- Written by `make docs` from the models in the source. -->

Kuntur reads the file named by `-c` or `KUNTUR_CONFIG`, or else `./kuntur.toml`. A host runs the roles whose
sections are in its file. The roles are `frontend`, `factory`, `gateway`, `pool`, `worker`, `accounting`, `catalog`,
`probes` and `daemons`. With no file, or one that has none of those, it runs the first two, with one `local` entry.
`kuntur check` validates a file; `reload`, `up` and `run` apply a changed one.

| Kind of value | Written as |
|---|---|
| Size | `"16GB"`, `"1.5 GiB"`, `"512M"`. Units are binary, as in HTCondor. A bare number is MB. |
| Duration | `"90s"`, `"30m"`, `"1h30m"`, `"2 days"`, `"1-12:00:00"`. A bare number is seconds. |
| Expression | A ClassAd expression, as in a submit file. Put it in `'single quotes'`. |
| Path | Relative to the file's folder. |

Keys ignore letter case, and `-` stands for `_`. An unknown key is an error. The file is UTF-8, up to 16 MB.
"""
_FORMATS: dict[object, Callable[[int], str]] = {parse_duration: format_duration, parse_size: format_size}
_KINDS = ("slurm", "htcondor", "htcondor-ce", "arc", "ec2", "gce")
_TABLES: list[tuple[str, type[BaseModel], Iterable[str]]] = [
    ("`[frontend]`", FrontendConfig, ()),
    ("`[frontend.groups.NAME]`", GroupConfig, ()),
    ("`[frontend.pool]`", PoolConfig, ()),
    ("`[frontend.factories.NAME]`", FactoryLink, ()),
    ("`[frontend.credentials.NAME]`", Credential, ()),
    ("`[factory]`", FactoryConfig, ()),
    ("`[factory.entries.NAME]`", Entry, ()),
    ("An entry or a gateway's queue of any kind", Options, ()),
    *(
        (f'With `kind = "{kind}"`', backend_class(kind).options_model, Options.model_fields)
        for kind in _KINDS
    ),
    ("One of `scripts = [{ ... }]`", Script, ()),
    ("One of `files = [{ ... }]`", File, ()),
    ("An entry's `downtimes = [{ ... }]`", Downtime, ()),
    ("`[factory.frontends.NAME]`", Served, ()),
    ("`[pool]`", BuiltinPoolConfig, ()),
    ("`[worker]`", WorkerConfig, ()),
    ("`[worker.benchmark]`", WorkersBenchmark, ()),
    ("`[gateway]`", GatewayConfig, ()),
    ("`[gateway.queues.NAME]`", QueueConfig, ()),
    ("`[gateway.routes.NAME]`", RouteConfig, ()),
    ("`[gateway.identity]`", IdentityConfig, ()),
    ("`[gateway.identity.issuers.NAME]`", IssuerConfig, ()),
    ("`[[gateway.identity.map]]`", MapRule, ()),
    ("`[gateway.identity.callout]`", CalloutConfig, ()),
    ("`[[gateway.callouts]]`", Callout, ()),
    ("`[gateway.rte]`", RteConfig, ()),
    ("`[gateway.staging]`", StagingConfig, ()),
    ("`[gateway.describe]`", SiteFacts, ()),
    ("`[gateway.queues.NAME.describe]`", QueueFacts, Facts.model_fields),
    ("One of its `nodes = [{ ... }]`", Nodes, ()),
    ("`[catalog]`", CatalogConfig, ()),
    ("`[catalog.approved.ENTRY]`", Approved, ()),
    ("`[policy]`", PolicyConfig, ()),
    ("`[policy.unit]`", Unit, ()),
    ("`[policy.groups.NAME]`", Group, ()),
    ("`[schedds]`", ScheddsConfig, ()),
    ("`[schedds.zookeeper]`", ZooKeeperConfig, ()),
    ("`[kerberos]`", KerberosConfig, ()),
    ("`[drain]`", DrainConfig, ()),
    ("`[accounting]`", AccountingConfig, ()),
    ("Its `benchmark`", Benchmark, ()),
    ("One of its `schedds = [{ ... }]`", Schedd, ()),
    ("`[probes.NAME]`", ProbeConfig, ()),
    ("`[alerts]`", AlertsConfig, ()),
    ("`[daemons.NAME]`", DaemonConfig, ()),
    ("`[web]`", WebConfig, ()),
    ("`[network]`", NetworkConfig, ()),
    ("`[condor]`", CondorConfig, ()),
    ("`[accounts]`", AccountsConfig, ()),
    ("`service`, in a [site's description](deploying.md)", Service, ()),
]


def reference_page() -> str:
    return "\n".join([_INTRODUCTION, *(_table(*table) for table in _TABLES)])


def _table(title: str, model: type[BaseModel], inherited: Iterable[str]) -> str:
    meanings = _meanings(model)
    rows = [
        f"| `{key}` | {meanings[key]}{_default(field, meanings[key])} |"
        for key, field in model.model_fields.items()
        if key in meanings and key not in inherited
    ]
    about = f"{model.__doc__}\n\n" if model.__doc__ else ""
    return "\n".join([f"## {title}\n\n{about}| Key | Meaning |\n|---|---|", *rows, ""])


def _meanings(model: type[BaseModel]) -> dict[str, str]:
    """The fields' docstrings. pydantic can read them, but would at the start of every command."""
    meanings = {}
    for base in reversed([each for each in model.__mro__ if issubclass(each, Section)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                    meanings[key] = " ".join(text.split())
    return meanings


def _default(field: FieldInfo, meaning: str) -> str:
    if field.is_required():
        return " Required."
    if not isinstance(field.default, int | str) or field.default == "" or "Default:" in meaning:
        return ""
    if isinstance(field.default, bool):
        return f" Default: `{str(field.default).lower()}`."
    formats = (_FORMATS.get(getattr(rule, "func", None)) for rule in field.metadata)
    shown = next(filter(None, formats), None)
    return f" Default: {shown(int(field.default)) if shown else f'`{field.default}`'}."


if __name__ == "__main__":
    print(reference_page(), end="")
