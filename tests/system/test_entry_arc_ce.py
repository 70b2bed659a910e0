"""A pilot through ARC CE itself."""

from support.arc_ce import arc_ce
from support.credentials import Issuer
from support.grid import eventually
from support.grid_entries import QUICK, table


def test_a_job_runs_through_arc_with_a_token_and_down_ends_its_pilot(open_folder, make_grid):
    with Issuer(open_folder / "issuer") as issuer, arc_ce(open_folder / "arc", issuer) as (address, ca_dir):
        issuer.rotate(keep_old=False, rsa=True)
        token = open_folder / "token"
        token.write_text(issuer.token("pilot", audience=f"https://{address}"))
        entry = {"gatekeeper": address, "ca_dir": str(ca_dir), "queue": "fork", "cpus": 1, "memory": "4GB"}
        grid = make_grid(
            table("frontend.credentials.pilot", kind="token", file=str(token))
            + table("factory.entries.north", kind="arc", max_pilots=1, walltime="1h", **entry)
            + QUICK
        )
        grid("run", grid.job_file('echo "$GLIDEIN_Entry_Name $(id -un)"'))
        assert (grid.folder / "job0.0.out").read_text() == "north nobody\n"
        assert grid.pilot_processes()
        grid("down")
        eventually(lambda: not grid.pilot_processes())
