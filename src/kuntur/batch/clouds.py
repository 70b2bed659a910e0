"""Virtual machines at EC2 and GCE. Each runs one pilot, from its user data, and then powers itself off."""

import base64
import gzip
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from kuntur.batch.backend import INDEX_VARIABLE, Batch
from kuntur.batch.grid import GridBackend, verbatim
from kuntur.batch.grid_options import Ec2Options, GceOptions, host_of
from kuntur.condor.ads import Ad
from kuntur.core.commands import CommandError
from kuntur.core.messages import Size

POWER_OFF = "poweroff || poweroff -f"
_METADATA_SERVICES = "-4:169.254.169.254 -6:fd00:ec2::254 -6:fd20:ce::254"
# The metadata service gives out the user data and the machine's own credentials. At GCE its port 53 is the DNS.
_BOOT = """\
set -e
user=kuntur-pilot
id $user >/dev/null 2>&1 || useradd --system --user-group --create-home $user
for service in {services}; do
    ip ${{service%%:*}} rule add to ${{service#*:}} uidrange $(id -u $user)-$(id -u $user) \\
        ipproto tcp dport 54-65534 prohibit || echo "jobs can reach ${{service#*:}}" >&2
done
cd /
exec timeout -k 60 {walltime} setpriv --reuid=$user --regid=$(id -g $user) --clear-groups --inh-caps=-all \\
    env -i PATH=/usr/local/bin:/usr/bin:/bin {index_variable}={index} sh -s <<'{end}'
{script}
{end}
"""

CloudOptionsT = TypeVar("CloudOptionsT", Ec2Options, GceOptions)


def boot_line(batch: Batch, index: int) -> str:
    """One line of sh, which powers off whatever goes wrong before."""
    boot = _BOOT.format(
        services=_METADATA_SERVICES,
        walltime=batch.walltime,
        index_variable=INDEX_VARIABLE,
        index=index,
        script=batch.script,
        end=f"END_{secrets.token_hex(8)}",
    )
    return f"echo {base64.b64encode(gzip.compress(boot.encode())).decode()} | base64 -d | gunzip | sh; {POWER_OFF}\n"


class _Cloud(GridBackend[CloudOptionsT]):
    is_cloud = True

    @classmethod
    def usual_size(cls, cpus: int | None) -> tuple[Size, int]:
        """Few, for each costs money."""
        return super().usual_size(cpus)[0], 10

    def hosts(self) -> list[str]:
        return [host_of(self.options.endpoint)]

    def user_data(self, batch: Batch, folder: Path, start: str, limit: int) -> str:
        for index in range(batch.count):
            text = start + boot_line(batch, index)
            if len(text) > limit:
                raise CommandError(
                    f"the pilot's user data has {len(text):,} bytes; the cloud takes {limit:,}"
                )
            (folder / f"user-data.{index}").touch(0o600)
            (folder / f"user-data.{index}").write_text(text)
        return f"{verbatim(folder)}/user-data.$(Process)"

    def ending(self, ad: Ad) -> tuple[int | None, str]:
        reason = str(ad.get("EC2StatusReasonCode") or "")
        if reason.startswith("Server.SpotInstance"):
            return None, "preempted"
        return None, f"its machine was shut down{reason and f': {reason}'}"


class Ec2(_Cloud[Ec2Options]):
    options_model = Ec2Options
    needs = (("access_key",), ("secret_key",))

    @property
    def resource(self) -> str:
        return f"ec2 {self.options.endpoint}"

    def explained(self, reason: str, ad: Ad) -> str:
        error = re.search(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", reason)
        return ": ".join(error.groups()) if error else reason

    def commands(self, batch: Batch, folder: Path) -> Mapping[str, object]:
        options, profile = self.options, self.options.iam_profile or ""
        ids = [group for group in options.security_groups if group.startswith("sg-")]
        return {
            "executable": f"kuntur-{self.place.instance}-{batch.tag}.$(Process)",  # the machine's name
            "ec2_access_key_id": verbatim(batch.credentials["access_key"]),
            "ec2_secret_access_key": verbatim(batch.credentials["secret_key"]),
            "ec2_user_data_file": self.user_data(batch, folder, "#!/bin/sh\n", 16 * 1024),
            "ec2_ami_id": options.image,
            "ec2_instance_type": options.instance_type,
            "ec2_keypair": options.key_pair,
            "ec2_security_ids": ",".join(ids),
            "ec2_security_groups": ",".join(group for group in options.security_groups if group not in ids),
            "ec2_vpc_subnet": options.subnet,
            "ec2_availability_zone": options.zone,
            "ec2_spot_price": options.spot_price and f"{options.spot_price:f}",
            "ec2_iam_profile_arn" if profile.startswith("arn:") else "ec2_iam_profile_name": profile,
        }


class Gce(_Cloud[GceOptions]):
    options_model = GceOptions
    needs = (("auth_file",),)

    @property
    def resource(self) -> str:
        return f"gce {self.options.endpoint.rstrip('/')} {self.options.project} {self.options.zone}"

    def commands(self, batch: Batch, folder: Path) -> Mapping[str, object]:
        options, machine = self.options, self.options.instance_type
        return {
            "executable": f"kuntur-{self.place.instance}-{batch.tag}.$(Process)",
            "gce_auth_file": verbatim(batch.credentials["auth_file"]),
            "gce_metadata_file": self.user_data(batch, folder, "startup-script=", 256 * 1024),
            "gce_image": options.image,
            "gce_machine_type": machine if "/" in machine else f"zones/{options.zone}/machineTypes/{machine}",
            "gce_preemptible": options.preemptible,
        }
