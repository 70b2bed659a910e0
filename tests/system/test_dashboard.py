"""The dashboard of an instance with every role, in a real browser."""

import json
import os
import pty
import re
import select
import ssl
import subprocess
from pathlib import Path

import httpx
import jsonschema
import openapi_spec_validator
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.browser import Tab, browser, visit
from support.grid import CHECKOUT, Gate, Grid, eventually, local_pool
from support.needs import needs_programs

from kuntur.web.server import Access, application

MARKUP = "<img src=x onerror=alert(1)>"
REST = f"""
[factory.entries.broken]
kind = "local"
max_pilots = 1
attrs = {{ Broken = true }}
scripts = ["fails.sh"]
[gateway]
doors = ["arc"]
[accounting]
site = "EXAMPLE"
benchmark = {{ type = "hepscore23", per_core = 10 }}
outgoing = "outgoing"
publish_from = 2026-01-01
[probes.odd]
command = ["/bin/sh", "-c", '''echo "{MARKUP} | 'a\\"b}}'=7 free=58000000000B"; exit 2''']
schedule = "0 0 1 1 *"
[daemons.idler]
command = ["/bin/sleep", "1000"]
"""
MANY = "".join(f'[factory.entries.far{n}]\nkind = "local"\nmax_pilots = 0\n' for n in range(70))


@pytest.fixture(scope="module")
def grid(module_folder):
    match = "match = '(MY.Broken =?= true) == (TARGET.Broken =?= true)'"
    grid, gate = (
        Grid(module_folder / "all roles", local_pool(match, idle="5m", rest=REST + MANY)),
        Gate(module_folder),
    )
    (grid.folder / "fails.sh").write_text(f"#!/bin/sh\necho '{MARKUP}'\nexit 1\n")
    try:
        grid("up")
        grid.variables = variables = grid.json("env")
        token = Path(variables["KUNTUR_WEB_TOKEN_FILE"]).read_text().strip()
        grid.api = httpx.Client(
            base_url=variables["KUNTUR_WEB_URL"], headers={"Authorization": f"Bearer {token}"}, timeout=60
        )
        grid.submit(gate.wait, f"batch_name = {MARKUP}")
        grid.submit(lines="request_memory = 900GB")
        grid.submit(lines="+Broken = true")
        grid.attempt("probe", "run", "odd")
        httpx.post(
            f"{variables['KUNTUR_GATEWAY_URL']}/rest/1.1/jobs?action=new",
            content=f'&(executable="/bin/false")(jobname="{MARKUP}")',
            headers={
                "Authorization": f"Bearer {Path(variables['BEARER_TOKEN_FILE']).read_text().strip()}",
                "Content-Type": "application/rsl",
            },
            verify=ssl.create_default_context(capath=variables["X509_CERT_DIR"]),
        ).raise_for_status()
        eventually(
            lambda: gate.arrivals and grid.api.get("/api/overview").json()["entry_states"].get("failing")
        )
        yield grid
    finally:
        gate.open()
        grid.close()


@pytest.fixture(scope="module")
def chromium():
    needs_programs("chromium")
    with browser() as found:
        yield found


@pytest.fixture
def tab(chromium, grid):
    tab = visit(chromium, grid)
    yield tab
    assert tab.faults == []
    assert all(url.startswith(tab.url) for url in tab.fetched)
    assert not tab.page.query_selector("main img")
    tab.page.context.close()


def examples(grid):
    """A path for each of the description's."""
    description = grid.api.get("/api/openapi.json").json()
    first = {
        kind: grid.api.get(f"/api/{kind}").json()["rows"][0]["id"]
        for kind in ("pilots", "jobs", "gateway/jobs")
    }
    names = first | {"entries": "here", "logs": "factory", "probes": "odd"}
    return description, {
        path: re.sub(r"/api/(.*)/{\w+}", lambda found: f"/api/{found[1]}/{names[found[1]]}", path)
        for path in description["paths"]
    }


def test_every_route_has_an_access_rule_and_only_the_page_itself_is_open(grid):
    routes = application(None, lambda: b"secret").routes
    assert all(
        route.path == "/" or route.path.startswith("/static/")
        for route in routes
        if route.access != Access.TOKEN
    )
    for path in [*examples(grid)[1].values(), "/static/../api/status", "/nowhere"]:
        for header in ("", "Bearer", "Bearer wrong", "Bearer é".encode()):
            assert grid.api.get(path, headers={"Authorization": header}).status_code == 401, path


def test_the_api_answers_as_its_description_says(grid):
    description, paths = examples(grid)
    openapi_spec_validator.validate(description)
    for path, example in paths.items():
        reply = grid.api.get(example).raise_for_status()
        (content,) = description["paths"][path]["get"]["responses"]["200"]["content"].values()
        jsonschema.validate(
            reply.text if path == "/metrics" else reply.json(), description | content["schema"]
        )
    assert grid.api.get("/api/status").json().keys() == grid.json("status").keys()
    for path, status, cause in [
        ("/api/entries/her", 404, 'did you mean "here"'),
        ("/api/logs/..%2F..%2Fsecrets%2Fweb.token", 404, "no such route"),
        ("/api/pilots?limit=0", 400, "limit"),
        ("/api/pilots?limt=5", 400, "limt"),
        ("/api/jobs/99", 404, "there is no job 99"),
        ("/api/accounting?month=soon", 400, "no month"),
    ]:
        reply = grid.api.get(path)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text
    assert grid.api.get("/api/jobs", params={"q": '") || true || ("'}).json()["rows"] == []
    assert [row["id"] for row in grid.api.get("/api/jobs", params={"q": "ALERT(1)"}).json()["rows"]] == [
        "1.0"
    ]


def test_the_process_that_speaks_http_has_no_capability(grid):
    (server,) = [
        each for each in psutil.Process(grid.pid("web")).children() if "kuntur.web.server" in each.cmdline()
    ]
    assert "CapPrm:\t0000000000000000" in Path(f"/proc/{server.pid}/status").read_text()


def test_prometheus_accepts_the_metrics_and_the_rules_name_real_ones(grid):
    needs_programs("promtool")
    text, rules = grid.api.get("/metrics").text, CHECKOUT / "deploy/prometheus/alerts.yml"
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", rules], check=True)
    samples = {
        (s.name, *s.labels.values()): s.value
        for each in text_string_to_metric_families(text)
        for s in each.samples
    }
    assert set(re.findall(r"kuntur_\w+", rules.read_text())) <= {key[0] for key in samples}
    assert samples["kuntur_jobs", "running"] == samples["kuntur_entry_failing", "broken"] == 1
    assert samples["kuntur_probe_value", 'a"b}', "odd", ""] == 7


def test_the_overview_leads_with_what_needs_attention_and_each_page_follows_from_it(tab):
    tab.page.wait_for_selector(".attention >> text=No entry can run 1 job")
    concerns = tab.page.inner_text("main > :first-child")
    assert concerns.index("The probe odd is critical") < concerns.index("Pilots fail at broken")
    assert MARKUP in concerns
    tab.page.wait_for_selector(".chart polyline", state="attached")
    tab.page.click("text=No entry can run")
    assert re.search(r"Why it waits.*900 GB.*Timeline\s+Submitted", tab.at("jobs/2.0"), re.DOTALL)
    tab.go("entries/broken")
    tab.page.click("tr:has-text('failed') a")
    assert MARKUP in tab.page.inner_text("pre")
    assert MARKUP in tab.go("jobs/1.0")
    tab.page.click("dd a")
    tab.page.wait_for_selector("text=Took its first job")
    assert MARKUP in tab.go("gateway")
    tab.page.click("td a")
    tab.page.wait_for_selector(".timeline")
    assert "Core-hours" in tab.go("accounting?by=user")
    assert MARKUP in tab.go("probes/odd")
    assert tab.page.inner_text(".chart:last-child .scale").split() == ["60G", "30G", "0"]
    assert re.search(r"daemon-idler\s+healthy", tab.go("services"))
    assert "working" in tab.go("services/factory")
    assert "no record of a pilot" in tab.go("pilots/none")


def test_it_is_live_and_works_by_keyboard(tab, grid):
    keys = tab.page.keyboard
    keys.press("2")
    assert "far69" not in tab.at("entries")
    tab.page.focus("main input")
    keys.type("far6", delay=60)
    assert "far69" in tab.at("entries?q=far6")
    for key in ("ArrowDown", "j", "j", "k", "Enter"):
        keys.press(key)
    tab.at("entries/far60")
    keys.press("/")
    keys.type("latecomer\n")
    assert "Nothing has that" in tab.at("search?q=latecomer")
    grid.submit(lines="hold = true\nbatch_name = latecomer")
    tab.page.wait_for_selector("td:text('latecomer')")


def test_every_page_fits_a_phone(chromium, grid):
    tab = visit(chromium, grid, viewport={"width": 360, "height": 740}, is_mobile=True)
    for path in (
        "",
        "entries",
        "entries/broken",
        "pilots",
        "jobs",
        "jobs/2.0",
        "gateway",
        "accounting",
        "probes/odd",
    ):
        tab.go(path)
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360, path
    tab.page.context.close()


def test_status_watch_redraws_a_terminal(grid):
    screen, terminal = pty.openpty()
    env, seen = grid.env | {"TERM": "xterm", "COLUMNS": "100", "LINES": "20"}, []
    with subprocess.Popen(
        [*grid.command, "status", "--watch", "-n", "0.2"], stdout=terminal, cwd=grid.folder, env=env
    ) as watch:

        def frames():
            if select.select([screen], [], [], 0.1)[0]:
                seen.append(os.read(screen, 65536))
            return b"".join(seen).count(b"ENTRY") > 1

        try:
            eventually(frames)
        finally:
            watch.terminate()
    assert re.search(rb"ENTRY[^\n]*\nbroken", b"".join(seen))
    lines = grid.start("status", "--watch", "--json")
    assert json.loads(lines.stdout.readline())["running"]
    lines.terminate()


def test_without_the_token_there_is_only_a_login_and_a_new_token_logs_out(chromium, grid):
    tab = Tab(chromium.new_page(), grid.variables["KUNTUR_WEB_URL"])
    tab.page.goto(tab.url)
    for token in ("wrong", Path(grid.variables["KUNTUR_WEB_TOKEN_FILE"]).read_text()):
        tab.page.fill("#token", token)
        tab.page.press("#token", "Enter")
        tab.page.wait_for_selector("text=not this instance's" if token == "wrong" else ".attention")
    grid("web", "--new-token")
    tab.page.wait_for_selector("#token")
    assert "broken" not in tab.page.inner_text("body")
    assert grid.api.get("/api/status").status_code == 401
