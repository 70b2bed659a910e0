import pytest

from kuntur.importers.arc import import_arc


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["control/rte/default/ENV/PROXY"], "Yes"),
        (["control/rte/enabled/ENV/PROXY"], "Yes"),
        (["control/rte/enabled/ENV/PROXY", "control/rte/params/ENV/PROXY"], "No"),
        (["control/rte/enabled/ENV/PROXY", "own/ENV/PROXY"], None),
        (["control/rte/enabled/ENV/GLITE"], None),
    ],
)
def test_a_site_that_used_arcs_own_script_keeps_its_copy_of_the_ca_folder(tmp_path, files, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('COPY_CACERT_DIR="No"\n')
    (tmp_path / "arc.conf").write_text(
        f"[lrms]\nlrms = slurm\n[arex]\ncontroldir = {tmp_path}/control\nruntimedir = {tmp_path}/own\n[queue:grid]\n"
    )
    params = import_arc([tmp_path / "arc.conf"]).table("gateway", "rte", "params", "ENV/PROXY")
    assert params.get("COPY_CACERT_DIR") == expected
