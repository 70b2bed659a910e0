"""`kuntur doctor` on instances that run, with each thing broken for real."""

import contextlib
import json
import os
import signal

import psutil
from support.gateway import site
from support.grid import Grid, eventually, local_pool

from kuntur.core.files import write_atomically

QUIET = "[web]\nenabled = false\n"


def doctor(grid, *words):
    """Its exit status, and each check's worst finding as one line."""
    result = grid.attempt("doctor", "--json", *words)
    findings = sorted(json.loads(result.stdout)["findings"], key=lambda each: each["level"] == "broken")
    assert all(bool(each["fix"]) == (each["level"] != "ok") for each in findings)
    return result.returncode, {each["check"]: f"{each['level']}: {each['text']}" for each in findings}


def test_it_is_clean_and_writes_nothing_with_no_file(tmp_path):
    grid = Grid(tmp_path)
    assert grid("doctor").endswith("Nothing is wrong.\n")
    assert not list(tmp_path.iterdir())
    grid.configure("[frontend]\nidle = 1\n")
    assert doctor(grid)[0] == 2


def test_an_instance_as_it_goes_wrong(make_grid):
    failing = '[factory.entries.bad]\nkind = "local"\ncpus = 1\npython = "/bin/false"\npriority = 9\n'
    grid = make_grid(config := local_pool(rest=QUIET))
    grid("up")
    status, found = doctor(grid, "--pilot")
    assert status == 0 and {line.partition(":")[0] for line in found.values()} == {"ok"}
    assert "its slot" in found["pilot here"] and {"schedd", "collector", "ports", "secrets"} < set(found)

    grid.configure(config + failing)
    assert "factory.entries.bad" in doctor(grid)[1]["configuration"]
    grid("reload")
    grid.submit()
    eventually(lambda: any(entry["note"] for entry in grid.json("status")["entries"]))
    os.kill(schedd := grid.pid("schedd"), signal.SIGSTOP)
    try:
        status, found = doctor(grid, "--timeout", "3s")
    finally:
        os.kill(schedd, signal.SIGCONT)
    assert status == 1 and found["schedd"].startswith("broken") and found["collector"].startswith("ok")
    assert "in a row" in found["entry bad"] and "can run no Python" in found["accounts"]

    for process in grid.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    ledger = grid.state / "factory/factory.db"
    for file in (kept := {file: file.read_bytes() for file in ledger.parent.glob("factory.db*")}):
        file.write_text("damaged" * 100)
    found = doctor(grid)[1]
    for file, content in kept.items():
        file.write_bytes(content)
    assert "has died" in found["services"] and "cannot be read" in found["ledger"]


def test_gateways_that_take_and_refuse_a_credential(make_site, tmp_path):
    gateway = make_site(site(rest=QUIET, doors='["arc", "condor"]'))
    status, found = doctor(gateway)
    assert status == 0 and {line.partition(":")[0] for line in found.values()} == {"ok"}
    good, variables = gateway.token("pilot"), gateway.variables
    write_atomically(tmp_path / "good", good)
    write_atomically(tmp_path / "bad", good[:-8] + "A" * 8)
    credentials = {
        "good": ("token", "good"),
        "bad": ("token", "bad"),
        "x509": ("proxy", gateway.proxy("pilot")),
    }
    config = "[frontend]\n" + "".join(
        f'[frontend.credentials.{name}]\nkind = "{kind}"\nfile = "{file}"\nentries = ["{name}-*"]\n'
        for name, (kind, file) in credentials.items()
    )
    doors = {"arc": gateway.url, "htcondor-ce": variables["KUNTUR_GATEWAY_SCHEDD"]}
    for name in (*credentials, "none"):
        for kind, address in doors.items():
            config += f'[factory.entries.{name}-{kind}]\nkind = "{kind}"\ngatekeeper = "{address}"\n'
            config += f'ca_dir = "{variables["X509_CERT_DIR"]}"\n'
    config += f'[factory.entries.good-untrusted]\nkind = "arc"\ngatekeeper = "{gateway.url}"\n'
    status, found = doctor(Grid(tmp_path, config), "--timeout", "20s")
    assert status == 1
    assert found["entry good-arc"].endswith("takes the token")
    assert found["entry x509-arc"].endswith("takes the proxy")
    assert found["entry good-htcondor-ce"].endswith("takes the token")
    assert "refuses the token" in found["entry bad-arc"] and "signature" in found["entry bad-arc"]
    assert "does not take the token" in found["entry bad-htcondor-ce"]
    assert "needs a token or a proxy" in found["entry none-arc"]
    assert "CERTIFICATE_VERIFY_FAILED" in found["entry good-untrusted"]
    assert good not in str(found)
