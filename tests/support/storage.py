"""Session folders, and real storage to stage them from and to."""

import asyncio
import contextlib
import os
import pwd
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509

from kuntur.auth import minting
from kuntur.auth.identity import Identity
from kuntur.auth.trust import hash_of
from kuntur.gateway.deputy.accounts import Eligible
from kuntur.gateway.deputy.client import Deputy
from kuntur.gateway.description import Description, Input, Output, Remote
from kuntur.gateway.job import Job
from kuntur.gateway.staging.config import StagingConfig
from kuntur.gateway.staging.credential import Credential
from kuntur.gateway.staging.stager import Stager
from support.grid import eventually
from support.needs import needs_programs

ACCOUNT = "nobody" if os.getuid() == 0 else pwd.getpwuid(os.getuid()).pw_name


def sample_job(executable="/bin/true", *arguments, owner="analyst", **described):
    identity = Identity("token", owner, "https://issuer.example")
    description = Description(executable, arguments, **described)
    return Job(os.urandom(8).hex(), "arc", identity, ACCOUNT, description, 0)


@contextlib.contextmanager
def running_deputy(folder):
    folder.mkdir(mode=0o755)
    deputy = Deputy(folder, Eligible(1000, ACCOUNT, ()))
    try:
        yield deputy
    finally:
        deputy.process.kill()
        deputy.process.wait()


def _hand_over(*paths):
    for path in paths:
        os.chown(path, pwd.getpwnam(ACCOUNT).pw_uid, -1)


class Certificates:
    """A CA, and from it a certificate for localhost and a user's proxy."""

    def __init__(self, folder):
        def name(text):
            return x509.Name.from_rfc4514_string(f"CN={text},O=Storage")

        self.ca_dir, self.host, self.key = folder / "certificates", folder / "host.pem", folder / "host.key"
        self.ca_dir.mkdir(parents=True)
        ca, key = minting.new_ca(name("CA"), minting.new_key(), 86400), minting.new_key()
        (self.ca_dir / f"{hash_of(ca.certificate)}.0").write_bytes(ca.certificate.public_bytes(minting.PEM))
        host = ca.issue(name("localhost"), key, 86400, ["localhost", "127.0.0.2"])
        self.host.write_bytes(host.certificate.public_bytes(minting.PEM))
        self.key.write_bytes(minting.key_pem(key))
        self.key.chmod(0o400)
        _hand_over(self.host, self.key)
        self.proxy = ca.issue(name("analyst"), key, 86400).proxy(3600).pem


class XRootD:
    """The real server on loopback, speaking XRootD and WebDAV on one port. Its files are in `data`.

    With `certificates` it speaks TLS, and lets in only those who show a proxy. `extra` is more configuration.
    """

    def __init__(self, folder, certificates=None, extra=""):
        needs_programs("xrootd", "xrdcp", "xrdfs")
        self.folder, self.data = folder, folder / "data"
        self.data.mkdir(parents=True)
        _hand_over(folder, self.data)
        # It has no setting for the address, but takes a socket as from systemd.
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self._secure = "s" if certificates else ""
        lines = [f"xrd.port {self.port}", f"xrd.protocol http:{self.port} libXrdHttp.so", "all.export /"]
        lines += [f"oss.localroot {self.data}", f"all.adminpath {folder}", f"all.pidpath {folder}"]
        lines += ["xrootd.chksum adler32 md5", "xrd.network nodnr", extra]
        if certificates:
            (folder / "rights").write_text("u analyst / a\n")
            (folder / "users").write_text('"/O=Storage/CN=analyst" analyst\n')
            host, key, cas = certificates.host, certificates.key, certificates.ca_dir
            lines += [f"xrd.tls {host} {key}", f"xrd.tlsca certdir {cas}", "xrootd.seclib libXrdSec.so"]
            lines += [
                f"sec.protocol gsi -certdir:{cas} -cert:{host} -key:{key} -crl:0 -gridmap:{folder}/users"
            ]
            lines += [f"http.gridmap {folder}/users", "ofs.authorize", f"acc.authdb {folder}/rights"]
        (folder / "config").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        start = "LISTEN_PID=$$ LISTEN_FDS=1 exec xrootd -I v4 -c config 3<&0 </dev/null >log 2>&1"
        entry = pwd.getpwnam(ACCOUNT)
        user = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}
        with self._socket:
            self.process = subprocess.Popen(["sh", "-c", start], stdin=self._socket, cwd=self.folder, **user)
        eventually(lambda: "initialization completed" in self.log[-80:] or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace") if (self.folder / "log").exists() else ""

    def url(self, scheme, name):
        """`scheme` is http, dav or root, and gets its s if the server speaks TLS."""
        return f"{scheme}{self._secure}://localhost:{self.port}/{'/' * (scheme == 'root')}{name}"

    def put(self, name, content):
        (self.data / name).write_bytes(content)
        _hand_over(self.data / name)


class Web(ThreadingHTTPServer):
    """For what a sound server does not do. `answer(request)` gives a status, headers and a body or its parts."""

    def __init__(self, answer, certificates=None, address="127.0.0.1"):
        super().__init__((address, 0), _Request, bind_and_activate=False)
        self.socket.bind(self.server_address)
        self.socket.listen(128)
        self.answer, self.requests = answer, []
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.host, certificates.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.port = self.socket.getsockname()[1]
        host = "localhost" if address == "127.0.0.1" else address
        self.url = f"http{'s' if certificates else ''}://{host}:{self.port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        status, headers, body = self.server.answer(self)
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in (
                ({"Content-Length": len(body)} if isinstance(body, bytes) else {}) | headers
            ).items():
                self.send_header(name, value)
            self.end_headers()
            for part in [body] if isinstance(body, bytes) else body:
                self.wfile.write(part)

    do_PUT = do_HEAD = do_MKCOL = do_DELETE = do_GET

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def log_message(self, *_):
        pass


class Staging:
    """A stager that may reach 127.0.0.1, and waits a hundredth of a second before its second try."""

    def __init__(self, deputy, state, ca_dirs=(), **settings):
        config = StagingConfig(**{"allow": ["127.0.0.1"], "tries": 3} | settings)
        self.stager = Stager(config.model_copy(update={"backoff": 0.01}), state, ca_dirs)
        self.deputy, self.lines = deputy, []

    def folder(self, job):
        return self.deputy.session(job.account, job.id).path

    def finished_job(self, files, *outputs):
        job = sample_job(outputs=outputs)

        async def write():
            for name, content in files.items():
                with await self.deputy.session(job.account, job.id).open(name, write=True) as file:
                    file.write(content)

        asyncio.run(write())
        return job

    def stage_in(self, job, **credential):
        return self.stager.stage_in(*self._arguments(job, credential))

    def stage_out(self, job, **credential):
        return self.stager.stage_out(*self._arguments(job, credential))

    def fetch(self, *urls, owner="analyst", options=None, credential=None, **facts):
        """The content of an input with these sources."""
        job = sample_job(
            owner=owner, inputs=(Input("d/in", tuple(Remote(u, options or {}) for u in urls), **facts),)
        )
        asyncio.run(self.stage_in(job, **credential or {}))
        return (self.folder(job) / "d/in").read_bytes()

    def send(self, content, url, credential=None, **options):
        job = self.finished_job({"out": content}, Output("out", (Remote(url, options),)))
        return asyncio.run(self.stage_out(job, **credential or {}))

    def _arguments(self, job, credential):
        return (
            job,
            self.deputy.session(job.account, job.id),
            lambda _: Credential(**credential),
            self.lines.append,
        )
