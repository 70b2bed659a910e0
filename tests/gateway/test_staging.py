import asyncio
import base64
import errno
import hashlib
import itertools
import json
import os
import random
import subprocess
import threading
import tracemalloc
import zlib
from ipaddress import ip_address

import psutil
import pytest
from support.grid import eventually
from support.storage import Certificates, Staging, Web, XRootD, running_deputy, sample_job

from kuntur.gateway.description import Input, JobError, Output, RefusalError, Remote
from kuntur.gateway.staging import streams
from kuntur.gateway.staging.checksums import Tally, from_digest
from kuntur.gateway.staging.config import StagingConfig
from kuntur.gateway.staging.credential import Credential
from kuntur.gateway.staging.errors import ForbiddenError
from kuntur.gateway.staging.places import Place, is_internal
from kuntur.gateway.staging.shares import Shares
from kuntur.gateway.staging.stager import Stager
from kuntur.gateway.staging.xrootd_client import redirected

DATA = random.Random(1).randbytes(3 * 1024**2 + 7)
SCHEMES = pytest.mark.parametrize("scheme", ["dav", "root"])
LOOPBACK = ["127.0.0.1", "::1"]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def deputy(module_folder):
    with running_deputy(module_folder / "sessions") as running:
        yield running


@pytest.fixture(scope="module")
def certificates(module_folder):
    return Certificates(module_folder / "pki")


@pytest.fixture(scope="module")
def storage(module_folder):
    with XRootD(module_folder / "storage") as server:
        server.put("data", DATA)
        yield server


@pytest.fixture(scope="module")
def redirector(module_folder, storage):
    with XRootD(module_folder / "redirector", extra=f"xrootd.redirect 127.0.0.1:{storage.port} /") as server:
        yield server


@pytest.fixture
def make(deputy, tmp_path, certificates):
    return lambda **settings: Staging(
        deputy, tmp_path, [certificates.ca_dir], **{"allow": LOOPBACK} | settings
    )


@pytest.fixture
def staging(make):
    return make()


@pytest.fixture
def name():
    return f"n{next(_numbers)}"


def test_the_test_storage_listens_on_loopback_only(storage):
    listening = [
        c.laddr.ip for c in psutil.Process(storage.process.pid).net_connections() if c.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]


@SCHEMES
@pytest.mark.parametrize("content", [b"", DATA], ids=["empty", "large"])
def test_there_and_back(staging, storage, scheme, name, content):
    url = storage.url(scheme, f"{name}/new/folder/file")
    assert staging.send(content, url) == []
    assert (storage.data / name / "new/folder/file").read_bytes() == content
    assert (
        staging.fetch(url, size=len(content), checksum=f"md5:{hashlib.md5(content).hexdigest()}") == content
    )


@SCHEMES
def test_a_proxy_opens_protected_storage(staging, certificates, open_folder, scheme):
    with XRootD(open_folder / "s", certificates) as server:
        url, credential = server.url(scheme, "file"), {"proxy": certificates.proxy}
        staging.send(DATA, url, credential)
        assert staging.fetch(url, credential=credential) == DATA
        with pytest.raises(JobError, match=r"403|Auth failed"):
            staging.fetch(url)
    assert not list(staging.deputy.sessions.glob("*/*.xrootd-*"))


@SCHEMES
def test_a_missing_source_is_not_retried_and_shows_no_secret(staging, storage, scheme):
    with pytest.raises(JobError, match=r"cannot fetch d/in from .*/lost: .*(404|3011)") as raised:
        staging.fetch(storage.url(scheme, "lost?authz=secret").replace("//", "//me:secret@", 1))
    assert "secret" not in str(raised.value) and not staging.lines
    assert (
        staging.fetch(storage.url(scheme, "lost"), "srm://localhost/x", storage.url(scheme, "data")) == DATA
    )


@SCHEMES
def test_an_existing_target_stays_unless_the_job_says_so(staging, storage, scheme, name):
    storage.put(name, b"theirs")
    with pytest.raises(JobError, match="exists already"):
        staging.send(b"ours", storage.url(scheme, name))
    assert staging.send(b"ours", storage.url(scheme, name), failureallowed="yes") == ["out"]
    assert (storage.data / name).read_bytes() == b"theirs"
    staging.send(b"ours", storage.url(scheme, name), overwrite="yes")
    assert (storage.data / name).read_bytes() == b"ours"


@SCHEMES
def test_stage_out_can_be_repeated(make, storage, scheme, name):
    job = make().finished_job({"out": b"first"}, Output("out", (Remote(storage.url(scheme, name)),)))
    asyncio.run(make().stage_out(job))
    written = (storage.data / name).stat().st_mtime_ns
    asyncio.run(make().stage_out(job))
    assert (storage.data / name).stat().st_mtime_ns == written
    (make().folder(job) / "out").write_bytes(b"from a rerun")
    asyncio.run(make().stage_out(job))
    assert (storage.data / name).read_bytes() == b"from a rerun"


@SCHEMES
def test_folders_and_lists(staging, storage, scheme, name):
    base = storage.url(scheme, name)
    listed = f'\ufeffa\\ b {base}/listed\r\n\r\n/kept\r\n"d/e" {base}/sub/\r\n'.encode()
    files = {"d/x y": b"1", "d/e/z": b"2", "a b": b"3", "list": listed}
    job = staging.finished_job(files, Output("d/", (Remote(f"{base}/d"),)), Output("@list"), Output("log/"))
    assert asyncio.run(staging.stage_out(job)) == ["list", "kept", "log/"]
    top = storage.data / name
    stored = {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}
    assert stored == {"d/x y": b"1", "d/e/z": b"2", "listed": b"3", "sub/z": b"2"}


@pytest.mark.parametrize(
    ("line", "cause"), [("../x", "leads out"), ("a b", "no URL"), ("a file:///x", "allow_files")]
)
def test_a_bad_list_names_the_cause(staging, line, cause):
    job = staging.finished_job({"list": line.encode(), "a": b""}, Output("@list"))
    with pytest.raises(JobError, match=cause):
        asyncio.run(staging.stage_out(job))


@pytest.mark.parametrize(
    ("failure", "killed", "sent"), [("", False, "s"), ("x", False, "f"), ("x", True, "c")]
)
def test_conditions(staging, storage, name, failure, killed, sent):
    outputs = [
        Output(k, (Remote(storage.url("dav", f"{name}/")),), k == "s", k == "f", k == "c") for k in "sfc"
    ]
    job = staging.finished_job(dict.fromkeys("sfc", b"x"), *outputs)
    job.failure, job.killed = failure, killed
    assert set(asyncio.run(staging.stage_out(job))) == set("sfc") - {sent}
    assert os.listdir(storage.data / name) == [sent]


def test_a_missing_output_stops_no_other(staging, storage, name):
    target = (Remote(storage.url("dav", f"{name}/")),)
    job = staging.finished_job({"b": b"x"}, Output("a", target), Output("b", target))
    with pytest.raises(JobError, match="cannot read the output a: No such file"):
        asyncio.run(staging.stage_out(job))
    assert os.listdir(storage.data / name) == ["b"]


def test_a_job_without_transfers_touches_nothing(tmp_path):
    stager, job = (
        Stager(StagingConfig(), tmp_path, []),
        sample_job(inputs=(Input("a"),), outputs=(Output("/"),)),
    )
    asyncio.run(stager.stage_in(job, None, None, None))
    assert asyncio.run(stager.stage_out(job, None, None, None)) == ["/"]
    assert not os.listdir(tmp_path)


def test_checksums_agree_with_the_tools():
    tally = Tally(["adler32", "md5", "sha256", "cksum"])
    tally.add(DATA[:5])
    tally.add(DATA[5:])
    crc, md5, sha = (
        subprocess.check_output([t], input=DATA).split()[0].decode() for t in ("cksum", "md5sum", "sha256sum")
    )
    encoded = base64.b64encode(bytes.fromhex(sha)).decode()
    sums = from_digest(f"ADLER32={zlib.adler32(DATA):X}, MD5={md5},SHA-256={encoded}, UNIXcksum={crc}, x=y")
    assert sums == {kind: tally.value(kind) for kind in tally.kinds}


@SCHEMES
@pytest.mark.parametrize("facts", [{"checksum": "adler32:1"}, {"size": 5}])
def test_the_jobs_own_checksum_and_size(staging, storage, scheme, facts):
    with pytest.raises(JobError, match=r"but the job says (00000001|5)$"):
        staging.fetch(storage.url(scheme, "data"), **facts)


@SCHEMES
def test_the_real_servers_checksum_is_compared(staging, storage, scheme, name):
    storage.put(name, b"sound")
    assert staging.fetch(storage.url(scheme, name)) == b"sound"
    before = (storage.data / name).stat()
    if not os.listxattr(storage.data / name):
        pytest.skip("needs extended attributes, in which the server keeps checksums")
    storage.put(name, b"rotten")
    os.utime(storage.data / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(JobError, match=r"adler32 checksum is .* but the server says .*tried 3 times"):
        staging.fetch(storage.url(scheme, name))


def test_what_may_pass_is_retried_with_fresh_credentials(make, certificates):
    answers = [(503, {}, b""), (200, {"Content-Length": 9}, b"cut"), (200, {"Digest": "adler32=1"}, b"bad")]
    answers.append((200, {}, b"good"))
    staging, tokens = make(tries=4), (Credential(token=f"t{n}") for n in itertools.count())
    with Web(lambda _: answers.pop(0), certificates) as web:
        job = sample_job(inputs=(Input("in", (Remote(web.url, delegation="other"),), executable=True),))
        session = staging.deputy.session(job.account, job.id)
        asyncio.run(
            staging.stager.stage_in(job, session, lambda name: name and next(tokens), staging.lines.append)
        )
    assert [request.headers["Authorization"] for request in web.requests] == [
        f"Bearer t{n}" for n in range(4)
    ]
    assert (session.path / "in").read_bytes() == b"good" and (session.path / "in").stat().st_mode & 0o100
    assert "503 Service Unavailable; trying again" in staging.lines[0]


def test_a_spoilt_upload_is_removed_and_sent_again(staging):
    stored = []

    def answer(request):
        if request.command == "PUT":
            stored.append(request.body())
        if request.command == "HEAD" and stored:
            return (
                200,
                {"Content-Length": 4, "Digest": f"adler32={zlib.adler32(b'data') + (len(stored) == 1):x}"},
                b"",
            )
        return 404 if request.command == "HEAD" else 201, {}, b""

    with Web(answer) as web:
        staging.send(b"data", f"{web.url}/x")
    assert [request.command for request in web.requests] == ["HEAD", "PUT", "HEAD", "DELETE", "PUT", "HEAD"]


def test_an_upload_follows_a_redirect_and_makes_folders(staging, storage, name):
    made = []

    def answer(request):
        if request.command == "MKCOL":
            possible = request.path == "/a/" or made
            made.extend([request.path] if possible else [])
            return 201 if possible else 409, {}, b""
        return (307, {"Location": storage.url("http", name)}, b"") if made[1:] else (404, {}, b"")

    with Web(answer) as web:
        staging.send(DATA * 10, f"{web.url}/a/b/file")
    assert made == ["/a/", "/a/b/"] and (storage.data / name).read_bytes() == DATA * 10


def test_a_full_disk_is_named_and_retried(make, storage, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(streams, "write", full)
    with pytest.raises(JobError, match=r"the gateway's disk is full .*tried 3 times"):
        make().fetch(storage.url("dav", "data"))


@pytest.mark.parametrize("how", ["dav", "root", "endless", "upload"])
def test_the_largest_file(make, storage, how):
    staging = make(largest_file="1MB")
    with (
        Web(lambda _: (200, {}, itertools.repeat(DATA))) as web,
        pytest.raises(JobError, match=r"limit of 1 MB$"),
    ):
        if how == "upload":
            staging.send(DATA, storage.url("dav", "never"))
        staging.fetch(web.url if how == "endless" else storage.url(how, "data"))


def test_memory_stays_flat(make):
    with Web(lambda _: (200, {}, itertools.repeat(DATA, 30))) as web:
        job = sample_job(inputs=(Input("in", (Remote(web.url),)),))
        tracemalloc.start()
        asyncio.run(make().stage_in(job))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (make().folder(job) / "in").stat().st_size == 30 * len(DATA) and peak < 16 * 1024**2


def test_a_stall_ends_the_try(make):
    released = threading.Event()
    with Web(lambda _: (200, {}, (b"x" for _ in iter(lambda: released.wait(0.05), True)))) as web:
        with pytest.raises(JobError, match="stalled for 1 s"):
            make(stall_timeout=1, tries=1).fetch(web.url)
        released.set()


def test_cancelling_ends_xrdcp_and_leaves_nothing(staging, storage, name):
    with open(storage.data / name, "wb") as huge:
        huge.truncate(20 * 1024**3)
    job = sample_job(
        inputs=(Input("in", (Remote(storage.url("root", name), {"checksum": "no", "cache": "no"}),)),)
    )
    target = staging.folder(job) / "in"

    async def cancel():
        task = asyncio.create_task(staging.stage_in(job))
        await asyncio.to_thread(eventually, lambda: target.exists() and target.stat().st_size)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancel())
    assert not [child for child in psutil.Process().children(recursive=True) if child.name() == "xrdcp"]
    assert target.stat().st_size == 0 and not list(target.parent.parent.glob(f"{job.id}.*"))


def test_shares_are_fair():
    async def scene():
        shares, running, ends = Shares(4), [], {}

        async def transfer(client, number):
            async with shares.turn(client):
                running.append(client)
                await ends.setdefault((client, number), asyncio.Event()).wait()
                running.remove(client)

        async def settled():
            for _ in range(5):
                await asyncio.sleep(0)
            return "".join(sorted(running))

        tasks = [asyncio.create_task(transfer(client, n)) for client in "ab" for n in range(20)]
        assert await settled() == "aaaab"
        tasks[4].cancel()
        for number in range(4):
            ends["a", number].set()
        assert await settled() == "aabb"

    asyncio.run(scene())


INTERNAL = """0.0.0.0 127.8.8.8 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192 168.63.129.16
224.0.0.1 255.255.255.255 :: ::1 fe80::1%1 fd00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1
64:ff9b:1::1 2002:7f00:1:: 2001::1"""


def test_classes_of_addresses():
    assert [text for text in INTERNAL.split() if not is_internal(ip_address(text))] == []
    public = [ip_address(text) for text in ("8.8.8.8", "::ffff:8.8.8.8", "64:ff9b::808:808", "2001:1458::1")]
    assert not any(map(is_internal, public))
    assert all(is_internal(address, own={public[0], public[3]}) for address in public)


NEVER = """http://127.1/ http://0x7f000001/ http://2130706433/ http://017700000001/ http://[::ffff:7f00:1]/
http://LocalHost./ https://a.localhost/ http://se.example@10.0.0.1/ http://\uff11\uff12\uff17.0.0.1/ root://[::1]//x
file:///etc/passwd gsiftp://se.example/x http:///x http://se.example:x/ http://[/ http://%31%30.0.0.1/
root://a.example,localhost//x root://se.example//x?xrd.gsiusrpxy=/p root://se.example//x?a=b&xrdcl.unzip=c"""


@pytest.mark.parametrize("url", NEVER.split())
def test_refused_at_submission(tmp_path, url):
    stager = Stager(StagingConfig(), tmp_path, [])
    for described in ({"inputs": (Input("f", (Remote(url),)),)}, {"outputs": (Output("f", (Remote(url),)),)}):
        with pytest.raises(RefusalError, match=r"cannot (fetch f from|send f to)"):
            stager.check(sample_job(**described).description)


def test_what_the_admin_allows_is_accepted(tmp_path):
    config = StagingConfig(allow=["10.1.2.3/16", "LocalHost"], allow_files=["/data"])
    assert StagingConfig.model_validate_json(config.model_dump_json()) == config
    urls = ["davs://se.example/x", "http://10.1.0.9/", "xroot://localhost//x", "file:///data/x"]
    inputs = tuple(Input("f", (Remote(url),)) for url in urls)
    Stager(config, tmp_path, []).check(sample_job(inputs=inputs).description)
    with pytest.raises(RefusalError, match='"sha1" is unknown'):
        Stager(config, tmp_path, []).check(
            sample_job(inputs=(Input("f", inputs[0].sources, checksum="sha1:0"),)).description
        )


def test_a_name_that_resolves_inwards_is_refused(make, monkeypatch):
    with Web(lambda _: (200, {}, b"inner")) as web:
        monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [(2, 1, 6, "", ("127.0.0.1", web.port))])
        url = f"http://se.example:{web.port}/"
        with pytest.raises(JobError, match=r"se\.example is an internal address"):
            make(allow=[]).fetch(url)
        assert not web.requests
        assert make(allow=["*.example"]).fetch(url) == b"inner"
        assert web.requests[0].headers["Host"] == f"se.example:{web.port}"


@pytest.mark.parametrize(
    "form", ["http://127.0.0.2:{}/", "//0x7f.2:{}/", "http://[::ffff:127.0.0.2]:{}/", "file:///{}"]
)
def test_no_redirect_leads_inwards(staging, form):
    with (
        Web(lambda _: (200, {}, b"inner"), address="127.0.0.2") as inner,
        Web(lambda _: (307, {"Location": form.format(inner.port)}, b"")) as outer,
    ):
        for transfer in (staging.fetch, lambda url: staging.send(b"x", url)):
            with pytest.raises(JobError, match=r"internal address|no HTTP URL"):
                transfer(outer.url)
    assert not inner.requests


def test_proxy_variables_are_ignored(staging, storage, monkeypatch):
    with Web(lambda _: (200, {}, b"proxied")) as web:
        for variable in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(variable, web.url)
        monkeypatch.setenv("no_proxy", "")
        assert staging.fetch(storage.url("http", "data")) == DATA


def test_xrootd_redirects_are_checked(make, storage, redirector, name):
    url = redirector.url("root", name)
    make().send(DATA, url)
    assert (storage.data / name).read_bytes() == DATA == make().fetch(url)
    with pytest.raises(JobError, match=r"127\.0\.0\.1 is an internal address"):
        make(allow=["localhost"]).fetch(url)
    with pytest.raises(JobError, match=r"127\.0\.0\.1 is an internal address"):
        make(allow=["localhost"]).send(b"x", url, overwrite="yes")
    assert (storage.data / name).read_bytes() == DATA


def test_the_forms_of_an_xrootd_redirect():
    place = Place.of("roots://head.example//f?a=1&b=2")
    assert redirected(place, "disk.example?&b=3", 1095).url == "roots://disk.example:1095//f?a=1&b=3"
    assert redirected(place, "root://disk.example//g", -1).url == "roots://disk.example:1094//g?a=1&b=2"
    for text in ("file://localhost/etc/passwd", "/etc/passwd", "https://disk.example/"):
        with pytest.raises(ForbiddenError):
            redirected(place, text, -1)


def test_a_metalink_is_only_a_file(staging, storage):
    link = f'<metalink xmlns="urn:ietf:params:xml:ns:metalink"><file name="x"><url>file://localhost{storage.data}/data</url></file></metalink>'
    storage.put("x.meta4", link.encode())
    assert staging.fetch(storage.url("root", "x.meta4")) == link.encode()


def test_file_urls_stay_in_allowed_folders(make, storage, open_folder, name):
    staging = make(allow_files=[storage.data])
    staging.send(b"x", f"file://{storage.data}/{name}/a%20b")
    assert staging.fetch(f"file://{storage.data}/{name}/a b") == b"x"
    (open_folder / "outside").write_text("x")
    (storage.data / name / "link").symlink_to(open_folder / "outside")
    for path in (f"{name}/link", "%2e%2e/config"):
        with pytest.raises(JobError, match=r"leads out|allow_files"):
            staging.fetch(f"file://{storage.data}/{path}")


def token(scope):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'scope': scope}).encode()).decode().rstrip('=')}.c2ln"


@pytest.mark.parametrize(
    ("secure", "address", "token_hosts", "follows"),
    [
        (1, "127.0.0.1", [], 1),
        (0, "127.0.0.1", [], 0),
        (1, "127.0.0.2", [], 0),
        (1, "127.0.0.2", ["127.0.0.2"], 1),
    ],
)
def test_where_a_token_goes(make, certificates, secure, address, token_hosts, follows):
    staging, secret = (
        make(allow=["127.0.0.0/8"], token_hosts=token_hosts),
        token("storage.read:/ compute.read"),
    )
    with (
        Web(lambda _: (200, {}, b"x"), certificates if secure else None, address) as disk,
        Web(lambda _: (302, {"Location": disk.url}, b""), certificates) as head,
    ):
        staging.fetch(head.url, credential={"token": secret})
    assert head.requests[0].headers["Authorization"] == f"Bearer {secret}"
    assert ("Authorization" in disk.requests[0].headers) == follows


@pytest.mark.parametrize(("secure", "scope"), [(False, "storage.read:/"), (True, "compute.create")])
def test_where_no_token_goes(staging, certificates, secure, scope):
    with Web(lambda _: (200, {}, b"x"), certificates if secure else None) as web:
        staging.fetch(web.url, credential={"token": token(scope)})
    assert "Authorization" not in web.requests[0].headers


def test_a_redirect_cannot_put_the_token_into_a_plain_url(staging, certificates):
    with (
        Web(lambda _: (200, {}, b"x")) as disk,
        Web(lambda _: (302, {"Location": f"{disk.url}/?authz=Bearer%20s3cret"}, b""), certificates) as head,
        pytest.raises(JobError, match="plain HTTP with the token"),
    ):
        staging.fetch(head.url, credential={"token": "s3cret"})
    assert not disk.requests


def test_a_server_that_is_down_is_retried(staging):
    with Web(None) as web:
        pass
    with pytest.raises(JobError, match=r"localhost failed: Connection refused \(tried 3 times\)"):
        staging.fetch(web.url)
    with pytest.raises(JobError, match=r"\(tried 3 times\)"):
        staging.fetch(f"root://127.0.0.1:{web.port}//x")


def test_a_public_server_that_dislikes_the_token(staging, certificates):
    with Web(
        lambda request: (404 if request.headers["Authorization"] else 200, {}, b"x"), certificates
    ) as web:
        assert staging.fetch(web.url, credential={"token": "t"}) == b"x"


def test_the_servers_certificate_is_checked(make, certificates, tmp_path):
    with Web(lambda _: (200, {}, b"x"), certificates) as web:
        with pytest.raises(JobError, match=r"is not trusted: .*issuer"):
            make(ca_dir=tmp_path).fetch(web.url)
        with pytest.raises(JobError, match=r"is not trusted: .*mismatch"):
            make().fetch(f"https://127.0.0.1:{web.port}/")
    assert not web.requests
