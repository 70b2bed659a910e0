import shutil

from support.grid import CHECKOUT


def test_the_example_with_every_role_runs_as_it_stands(make_grid, tmp_path):
    leftovers = shutil.ignore_patterns("*.out", "outgoing")
    grid = make_grid(folder=shutil.copytree(CHECKOUT / "examples/grid", tmp_path / "grid", ignore=leftovers))
    grid("run", "hello.sub")
    assert "@kuntur-" in (grid.folder / "hello.1.out").read_text(), "only a pilot has two cores"
    probes = {each["name"]: each["status"] for each in grid.json("probe", "run")}
    assert {probes[name] for name in ("gateway", "collector", "schedd", "accounting")} == {"OK"}
    assert "main" in grid("catalog")
    grid("accounting", "ingest")
    report = grid.json("accounting", "report", "--by", "vo")
    assert (
        sum(
            row["jobs"]
            for view in ("allocations", "payloads")
            for row in report[view]
            if row["vo"] == "astro"
        )
        == 2
    )
    grid("accounting", "publish")
    assert any(b"Site: EXAMPLE" in file.read_bytes() for file in grid.folder.glob("outgoing/*/*"))
