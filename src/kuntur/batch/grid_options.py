"""The keys of the entries that go through HTCondor's grid universe."""

import re
from typing import Annotated
from urllib.parse import urlsplit
from xml.etree import ElementTree

from pydantic import AfterValidator, Field

from kuntur.batch.backend import Options
from kuntur.batch.kinds import shaped
from kuntur.core.section import ConfigPath, Line

_HOST = r"[A-Za-z0-9][A-Za-z0-9.-]*(?::[1-9]\d{0,4})?"
# What runs, with whose credential, and how it is followed.
_RESERVED = re.compile(
    r"universe|jobuniverse|executable|cmd|arg(ument)?s|initialdir|iwd|gridresource|queue|kuntur.*|leave(job)?inqueue"
    r"|(use)?x509userproxy|(use)?scitokens?(file)?|ec2(accesskeyid|secretaccesskey|userdata(file)?)|aws.*"
    r"|gce(auth|metadata)file"
)


def _command_name(name: str) -> str:
    if not (parts := re.fullmatch(r"(?:\+|my\.)?([a-z_]\w*)", name, re.ASCII | re.IGNORECASE)):
        raise ValueError(f'"{name}" is neither a submit command nor "+Attribute"')
    if _RESERVED.fullmatch(parts[1].lower().replace("_", "")):
        raise ValueError(f'"{name}" is set by Kuntur')
    return name


def _command_value(value: bool | int | float | str) -> bool | int | float | str:
    if str(value).rstrip().endswith("\\"):
        raise ValueError("must not end with a backslash")
    return value


def _adl(text: str) -> str:
    try:
        ElementTree.fromstring(f'<Resources xmlns:ng-adl="ng">{text}</Resources>')
    except ElementTree.ParseError as error:
        raise ValueError(f"is not well-formed XML: {str(error).partition(': line')[0]}") from None
    return " ".join(text.split())


def host_of(url: str) -> str:
    """Names under localhost are this host, and HTCondor's helpers ask no resolver about them."""
    host = str(urlsplit(url).hostname)
    return "localhost" if host.endswith(".localhost") else host


def _web_address(url: str) -> str:
    if url.startswith("http:") and host_of(url) not in ("localhost", "127.0.0.1"):
        raise ValueError("must be https: the requests hold the pilots' secrets")
    return url


Word = Annotated[str, shaped(r"[\w@.:/+=-]+", "one word, of letters, digits and _@.:/+=-")]
Endpoint = Annotated[
    str, shaped(rf"https?://{_HOST}(/[\w./-]*)?", '"https://HOST/PATH"'), AfterValidator(_web_address)
]


class GridOptions(Options):
    submit: dict[
        Annotated[str, AfterValidator(_command_name)],
        Annotated[bool | int | float | Line, AfterValidator(_command_value)],
    ] = Field(default_factory=dict)
    """Further submit commands, such as `{ "+distro" = '"RHEL9"' }`. They override Kuntur's; `""` leaves one out."""


class GatewayOptions(GridOptions):
    queue: Word | None = None
    """The site's queue. Default: the gateway's choice."""
    whole_node: bool = False
    """Whether a pilot asks for all of a node."""
    ca_dir: ConfigPath | None = None
    """The authorities that may vouch for the gateway. Default: `/etc/grid-security/certificates`, and the system's."""
    audience: Line | None = None
    """What tokens for this gateway name as their audience. Default: its `host:port`, with `https://` for `arc`."""


class HTCondorCEOptions(GatewayOptions):
    """Pilots go to an HTCondor-CE, or to the `condor` door of a Kuntur gateway."""

    gatekeeper: Annotated[str, shaped(rf"([\w.@-]+ )?{_HOST}", '"ce.example.org" or "SCHEDD HOST:PORT"')]
    """`HOST`, `HOST:PORT`, or `SCHEDD HOST:PORT` if the schedd is not named after the host. The usual port is 9619."""
    project: Word | None = None
    """The project to charge at the site."""


class ArcOptions(GatewayOptions):
    """Pilots go to an ARC CE's REST interface, or to the `arc` door of a Kuntur gateway."""

    gatekeeper: Annotated[
        str, shaped(rf"(https://)?{_HOST}(/[\w./-]*)?", '"ce.example.org" or "https://HOST:PORT/arex"')
    ]
    """`HOST`, `HOST:PORT`, or a URL such as `https://HOST:PORT/arex`. The usual port is 443."""
    rtes: tuple[Annotated[str, shaped(r"[\w@.:/+= -]+", '"ENV/PROXY" or "NAME OPTION"')], ...] = ()
    """Runtime environments, such as `["ENV/PROXY"]`. Options follow a name, after spaces."""
    arc_resources: Annotated[str, AfterValidator(_adl)] = ""
    """Further ADL elements for `Resources`. A `WallTime` or `IndividualPhysicalMemory` here replaces Kuntur's."""


class CloudOptions(GridOptions):
    image: Word
    """The machine image. It needs Python 3.9 or later, and cloud-init or Google's guest environment."""
    instance_type: Word
    """Such as `"m7i.2xlarge"` or `"n2-standard-8"`. The entry's `cpus` and `memory` should describe it."""


class Ec2Options(CloudOptions):
    """Each pilot is a virtual machine at Amazon EC2, or at a cloud with its interface."""

    endpoint: Endpoint
    """Such as `"https://ec2.eu-west-1.amazonaws.com"`. The name must start with `ec2.REGION.`."""
    key_pair: Word | None = None
    """The name of a key pair, for logging in. Default: none."""
    security_groups: tuple[Word, ...] = ()
    """Names, or ids such as `"sg-0a1b"`. A pilot needs no open port."""
    subnet: Word | None = None
    """The id of a VPC subnet."""
    zone: Word | None = None
    """The availability zone."""
    spot_price: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The most to pay for an hour, in dollars. With it, pilots are spot instances."""
    iam_profile: Word | None = None
    """The name or ARN of an instance profile."""


class GceOptions(CloudOptions):
    """Each pilot is a virtual machine at Google Compute Engine."""

    project: Word
    """The project's id."""
    zone: Word
    """Such as `"europe-west1-b"`."""
    endpoint: Endpoint = "https://www.googleapis.com/compute/v1"
    """The address of the API."""
    preemptible: bool = False
    """Whether Google may take the machines back, at a lower price."""
