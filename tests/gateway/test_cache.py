import asyncio
import hashlib
import os
import threading
import time
from email.utils import formatdate

import pytest
from support.grid import eventually
from support.storage import Certificates, Staging, Web, XRootD, running_deputy, sample_job

from kuntur.gateway.description import Input, JobError, Remote

DATA = b"shared" * 50_000


@pytest.fixture(scope="module")
def deputy(module_folder):
    with running_deputy(module_folder / "sessions") as running:
        yield running


@pytest.fixture(scope="module")
def certificates(module_folder):
    return Certificates(module_folder / "pki")


@pytest.fixture
def make(deputy, tmp_path, certificates):
    return lambda **settings: Staging(
        deputy, tmp_path, [certificates.ca_dir], allow=["localhost"], **settings
    )


class Source:
    def __init__(self):
        self.content, self.sent = DATA, 0

    def __call__(self, request):
        etag = f'"{hashlib.md5(self.content).hexdigest()}"'
        if request.headers["If-None-Match"] == etag:
            return 304, {}, b""
        self.sent += 1
        return 200, {"ETag": etag}, self.content


def job_for(url, owner="analyst"):
    return sample_job(owner=owner, inputs=(Input("in", (Remote(url),)),))


def hits(staging):
    return sum("from the cache" in line for line in staging.lines)


def test_many_jobs_at_once_fetch_once(make):
    staging = make(transfers=4)
    with Web(source := Source()) as web:
        jobs = [job_for(web.url, f"user{number % 3}") for number in range(30)]

        async def all_at_once():
            await asyncio.gather(*map(staging.stage_in, jobs))

        asyncio.run(all_at_once())
    assert (source.sent, hits(staging)) == (1, 29)
    assert all((staging.folder(job) / "in").read_bytes() == DATA for job in jobs)


def test_another_job_takes_over_from_a_cancelled_one(make):
    staging, released = make(), threading.Event()

    def parts():
        yield b"a"
        released.wait(20)
        yield b"b"

    async def scene(first, second):
        leader = asyncio.create_task(staging.stage_in(first))
        await asyncio.to_thread(eventually, lambda: web.requests)
        follower = asyncio.create_task(staging.stage_in(second))
        await asyncio.sleep(0)
        leader.cancel()
        await asyncio.wait([leader])
        released.set()
        await follower

    with Web(lambda _: (200, {"ETag": '"1"', "Content-Length": 2}, parts())) as web:
        asyncio.run(scene(job_for(web.url), job := job_for(web.url)))
    assert (staging.folder(job) / "in").read_bytes() == b"ab"


def test_it_outlasts_a_restart_and_notices_a_change(make):
    with Web(source := Source()) as web:
        assert make().fetch(web.url) == make().fetch(web.url) == DATA and source.sent == 1
        source.content = b"changed"
        assert make().fetch(web.url) == b"changed"
        for wish in ("no", "renew"):
            make().fetch(web.url, options={"cache": wish})
        make(cache=False).fetch(web.url)
    assert source.sent == 5


@pytest.mark.parametrize(
    ("headers", "kept"),
    [
        ({}, False),
        ({"Last-Modified": formatdate(0, usegmt=True)}, True),
        ({"Last-Modified": formatdate(time.time() + 3600, usegmt=True), "ETag": '"1"'}, False),
        ({"ETag": 'W/"1"'}, False),
        ({"ETag": '"1"', "Cache-Control": "no-store"}, False),
    ],
)
def test_only_what_can_be_validated_is_kept(make, headers, kept):
    staging = make()
    with Web(lambda _: (200, headers, DATA)) as web:
        assert staging.fetch(web.url) == staging.fetch(web.url) == DATA
    assert hits(staging) == kept


@pytest.mark.parametrize("scheme", ["dav", "root"])
def test_with_real_storage(make, open_folder, scheme):
    staging = make()
    with XRootD(open_folder / "s") as storage:
        url = storage.url(scheme, "f")
        storage.put("f", b"one")
        assert staging.fetch(url) == staging.fetch(url) == b"one" and hits(staging) == 1
        (storage.data / "f").unlink()
        with pytest.raises(JobError, match=r"404|3011"):
            staging.fetch(url)
        storage.put("f", b"two")
        assert staging.fetch(url) == b"two"


def test_a_protected_file_is_its_owners_alone(make, certificates):
    """The server gives each user other content under one URL and one ETag."""
    staging, files = make(), {"Bearer a": b"secret", "Bearer s": b"poison"}

    def answer(request):
        content = files.get(request.headers["Authorization"])
        return (200, {"ETag": '"1"'}, content) if content else (403, {}, b"")

    with Web(answer, certificates) as web:
        for _ in range(2):
            assert staging.fetch(web.url, owner="stranger", credential={"token": "s"}) == b"poison"
            assert staging.fetch(web.url, owner="analyst", credential={"token": "a"}) == b"secret"
        assert hits(staging) == 2
        for owner, credential in (("stranger", {}), ("analyst", {"token": "revoked"})):
            with pytest.raises(JobError, match="403"):
                staging.fetch(web.url, owner=owner, credential=credential)


def test_a_damaged_copy_is_not_given_out(make, tmp_path):
    staging, checksum = make(), f"sha256:{hashlib.sha256(DATA).hexdigest()}"
    with Web(Source()) as web:
        staging.fetch(web.url)
        (kept,) = (tmp_path / "cache").iterdir()
        with open(kept, "r+b") as file:
            file.write(b"X")
        assert staging.fetch(web.url, checksum=checksum) == DATA
        assert staging.fetch(web.url) == DATA
        os.truncate(kept, 5000)
        assert staging.fetch(web.url) == DATA


def test_a_cache_that_cannot_be_written_fails_no_job(make, tmp_path):
    (tmp_path / "cache").write_text("in the way")
    with Web(Source()) as web:
        assert make().fetch(web.url) == DATA


def test_size_and_lifetime(make, tmp_path):
    staging, folder = make(cache_size="1MB", cache_lifetime="1h"), tmp_path / "cache"
    with Web(source := Source()) as web:
        for name in "abcadeaa":
            staging.fetch(f"{web.url}/{name}")
    assert source.sent == 5 and sum(path.stat().st_size for path in folder.iterdir()) < 1024**2
    old, *others = folder.iterdir()
    (folder / "the admin's").touch()
    (folder / f"{'0' * 64}.new").touch()
    for path in (old, folder / "the admin's"):
        os.utime(path, (0, time.time() - 3700))
    asyncio.run(staging.stager.upkeep())
    assert set(folder.iterdir()) == {*others, folder / "the admin's"}
