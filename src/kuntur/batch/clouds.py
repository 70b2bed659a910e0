"""Virtual machines at EC2 and GCE."""

from kuntur.batch.backend import Backend
from kuntur.batch.grid_options import Ec2Options, GceOptions


class Ec2(Backend[Ec2Options]):
    options_model = Ec2Options
    needs = (("access_key",), ("secret_key",))
    is_cloud = True


class Gce(Backend[GceOptions]):
    options_model = GceOptions
    needs = (("auth_file",),)
    is_cloud = True
