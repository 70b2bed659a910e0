"""Files on their way from a VO or a factory to the node."""

import http.server
import io
import json
import subprocess
import tarfile
import threading
from dataclasses import replace

import pytest
from pydantic import ValidationError
from support.grid import eventually

from kuntur.batch.backend import INDEX_VARIABLE
from kuntur.core.errors import KunturError
from kuntur.core.payload import Payload
from kuntur.factory.launch import Launcher
from kuntur.factory.pilot_config import PilotConfig
from kuntur.pilot import gconfig
from kuntur.pilot.bootstrap import CANNOT_JOIN, TAMPERED, PilotError
from kuntur.pilot.report import SIGNATURE_HEADER, sealed_answer
from kuntur.pilot.tarballs import unpack

FILE, LINK, HARD = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def tarball(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o4777
            member.size, member.linkname = (len(text), "") if kind == FILE else (0, text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def test_files_tarballs_and_wrappers_are_in_place(hangar):
    members = [("./bin/tool", FILE, "text"), ("same", HARD, "bin/tool"), ("shared", LINK, "/cvmfs")]
    tarball(hangar.folder / "tools.tgz", *members)
    (hangar.folder / "data.csv").write_bytes(b"a\r\n")
    (hangar.folder / "50-more").write_bytes(b"\xef\xbb\xbfMORE = 1\r\n")
    for name in ("first", "second"):
        (hangar.folder / name).write_bytes(f"export SEEN=$SEEN.{name}\r\n".encode())
    hangar.prepare(
        vo="""wrappers = ["second"]
        files = [{file = "tools.tgz", unpack = "../tools", key = "TOOLS"}, "data.csv",
            {file = "50-more", condor_config = true}]""",
        factory='wrappers = ["first"]',
    )
    config, tools = gconfig.load(hangar.work / "glidein_config"), hangar.work / "tools"
    assert config["TOOLS"] == config["GLIDECLIENT_TOOLS"] == str(tools)
    assert ((tools / "same").read_text(), str((tools / "shared").readlink())) == ("text", "/cvmfs")
    assert (tools / "bin/tool").stat().st_mode & 0o7777 == 0o755
    assert (hangar.work / "client/data.csv").read_bytes() == b"a\r\n"
    assert hangar.knob("MORE") == "1"
    job = [hangar.knob("USER_JOB_WRAPPER"), "printenv", "SEEN"]
    assert subprocess.check_output(job, text=True) == ".first.second\n"


@pytest.mark.parametrize(
    "members",
    [
        [("../kept", FILE, "new")],
        [("{top}/kept", FILE, "new")],
        [("up", LINK, ".."), ("up/kept", FILE, "new")],
        [("it", LINK, "../kept"), ("it", FILE, "new")],
        [("it", HARD, "../kept"), ("it", FILE, "new")],
        [("loop", LINK, "loop"), ("loop/../../kept", FILE, "new")],
        [("loop", LINK, "loop"), ("up", LINK, ".."), ("loop/../up/kept", FILE, "new")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_a_tarball_writes_nothing_outside_its_folder(tmp_path, members):
    (tmp_path / "kept").write_text("old")
    members = [(name.format(top=tmp_path), kind, text) for name, kind, text in members]
    with pytest.raises(PilotError, match=r"cannot unpack bad\.tgz"):
        unpack(tarball(tmp_path / "bad.tgz", *members), tmp_path / "in", within=tmp_path)
    assert (tmp_path / "kept").read_text() == "old"


def test_a_payload_is_small_and_follows_an_edit(hangar):
    assert hangar.configure().request().payload == Payload()
    hangar.script("check", "true")
    attrs = ", ".join(f'Name{n} = "value"' for n in range(500))
    hangar.configure(vo=f'scripts = [{{file = "check", timeout = 7}}]\nattrs = {{ {attrs} }}')
    before = hangar.request()
    assert (len(before.payload.files), before.payload.seconds) == (2, 7)
    assert hangar.entry.preparation(before.payload) == hangar.entry.preparation(Payload()) + 7
    assert str(hangar.folder) not in (hangar.shelf.folder / before.payload.files[0]).read_text()
    hangar.script("check", "false")
    eventually(lambda: hangar.request() != before)
    assert hangar.manifest(before)["scripts"] != hangar.manifest()["scripts"]
    (hangar.folder / "check").unlink()
    with pytest.raises(KunturError, match="check: No such file"):
        hangar.configure(vo='scripts = ["check"]').request()


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"wrappers": ["{secret}"]}, "not among the files that it sent"),
        ({"wrappers": ["/{other}/name"]}, "not among the files that it sent"),
        ({"wrappers": ["/{other}/.."]}, "must name a file"),
        ({"files": [{"file": "/{other}/name", "unpack": "../../up"}]}, "relative path"),
        ({"attrs": {"KunturVO": "other"}}, "reserved"),
        ({"expressions": {"GLIDEIN_CPUS": "64"}}, "its entry sets"),
        ({"settings": {"startd.num_cpus": 64}}, "its entry sets"),
        ({"settings": {"A": "1\nNUM_CPUS = 64"}}, "not valid"),
        ({"expressions": {"A": '"\\nNUM_CPUS = 64"'}}, "control character"),
        ({"start": "true) || (true"}, "not valid"),
        ({"cvmfs": ["../etc"]}, "not valid"),
        ({"cvmfs": ["slow.example.org"]}, "may take 30 s, not 0 s"),
        ({"attrs": {"A": "a" * 2**20}}, "more than 1MB"),
    ],
)
def test_the_factory_checks_what_a_vo_sends(hangar, keys, refusal):
    request = hangar.configure().request()
    (hangar.folder / "secret").write_text("of the factory")
    index = json.dumps({"vo": keys}).replace("{secret}", str(hangar.folder / "secret"))
    digest = hangar.shelf.put(index.replace("{other}", hangar.shelf.put(b"another VO's")).encode())
    with pytest.raises(KunturError, match=refusal):
        hangar.manifest(replace(request, payload=Payload((digest,))))
    assert all(file.read_bytes() != b"of the factory" for file in hangar.shelf.folder.iterdir())


@pytest.mark.parametrize("change", [{"group": "../up"}, {"payload": Payload(("../secret",))}])
def test_a_request_names_no_path(hangar, change):
    (hangar.folder / "secret").write_text("{}")
    with pytest.raises(KunturError):
        hangar.manifest(replace(hangar.configure().request(), **change))
    assert (hangar.folder / "secret").exists()


def test_mistakes_in_the_keys_are_named(hangar):
    (hangar.folder / "plain").write_text("echo")
    hangar.configure(entry='scripts = ["plain", "absent"]', vo='files = [{file = "plain", unpack = "in"}]')
    assert list(hangar.entry.paths()) == ["scripts[0]", "scripts[1]"]
    assert "must start with a line such as" in "".join(hangar.entry.problems())
    assert "is not a tarball" in "".join(hangar.frontend.problems())
    with pytest.raises(ValidationError, match='has the name "plain" twice'):
        hangar.configure(entry='scripts = ["plain"]\nfiles = ["in/plain"]')


def test_a_damaged_file_on_the_shelf_is_put_there_anew(hangar):
    file = hangar.shelf.folder / hangar.configure().manifest()["condor"]
    hangar.manifest()
    file.write_bytes(b"damaged")
    hangar.manifest()
    assert file.read_bytes() == hangar.bundle.read_bytes()


def fly(hangar, send):
    """A real pilot, whose every download `send` writes."""

    class Middle(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            send(self.wfile, (hangar.shelf.folder / self.path.rpartition("/")[2]).read_bytes())

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(sealed_answer("key", self.headers[SIGNATURE_HEADER], b"{}"))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Middle) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        launcher = Launcher(
            f"http://127.0.0.1:{server.server_port}", hangar.shelf, hangar.bundle, hangar.factory
        )
        secrets = {"token": "token", "report_key": "key"}
        batch = launcher.batch("tag", 1, hangar.entry, hangar.offer, hangar.request(), secrets, warm=False)
        environment = {INDEX_VARIABLE: "0", "PATH": "/usr/bin:/bin", "TMPDIR": str(hangar.folder)}
        try:
            return subprocess.run(
                ["sh"], input=batch.script, text=True, env=environment, capture_output=True, timeout=60
            )
        finally:
            server.shutdown()


@pytest.mark.parametrize("victim", [None, b"data", b"export"])
def test_a_file_changed_in_transit_stops_the_pilot_before_any_script(hangar, victim):
    hangar.script("mark", f"touch '{hangar.folder}/ran'; exit 1")
    (hangar.folder / "data").write_text("data")
    (hangar.folder / "wrapper").write_text("export A=1")
    hangar.configure(
        factory='scripts = ["mark"]',
        vo='files = ["data"]\nwrappers = ["wrapper"]\nscripts = [{file = "mark", cleanup = true}]',
    )
    pilot = fly(
        hangar, lambda out, content: out.write(content + b"\n" * bool(victim and content.startswith(victim)))
    )
    assert (pilot.returncode == TAMPERED, (hangar.folder / "ran").exists()) == (bool(victim), not victim)


def test_a_download_that_stalls_cannot_outlast_the_preparation(hangar, monkeypatch):
    monkeypatch.setattr(PilotConfig, "preparation", lambda *_: 1)
    over = threading.Event()
    bundle = hangar.bundle.read_bytes()
    pilot = fly(
        hangar.configure(), lambda out, content: over.wait(60) if content == bundle else out.write(content)
    )
    over.set()
    assert pilot.returncode == CANNOT_JOIN
    assert "it was not ready within 1 s" in pilot.stdout
