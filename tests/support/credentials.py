"""A CA, a VOMS server and a token issuer from outside the site, all on this machine."""

import functools
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from cryptography import x509
from joserfc.jwk import ECKey, RSAKey

from kuntur.auth import minting
from kuntur.auth.minting import COMPUTE_SCOPES, PEM
from kuntur.auth.trust import hash_of
from kuntur.core.files import write_atomically

HOUR = 3600
DAY = 24 * HOUR
_KEYS = {
    "CN": x509.NameOID.COMMON_NAME,
    "O": x509.NameOID.ORGANIZATION_NAME,
    "OU": x509.NameOID.ORGANIZATIONAL_UNIT_NAME,
    "emailAddress": x509.NameOID.EMAIL_ADDRESS,
}


@functools.cache
def key_for(purpose):
    """Keys are slow to make, so tests share them."""
    return minting.new_key()


def name(*parts):
    """name("O=Example", "CN=pilot")"""
    return x509.Name(x509.NameAttribute(_KEYS[part.split("=")[0]], part.split("=", 1)[1]) for part in parts)


def chain_in(pem):
    """The certificates of a proxy file, as TLS gives them."""
    blocks = re.findall("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", pem, re.DOTALL)
    return [ssl.PEM_cert_to_DER_cert(block) for block in blocks]


def save(credential, stem):
    """Writes STEM.pem and STEM.key, and returns their paths. For a proxy file, write `credential.pem`."""
    certificate, key = stem.with_suffix(".pem"), stem.with_suffix(".key")
    write_atomically(certificate, credential.certificate.public_bytes(PEM), 0o644)
    write_atomically(key, minting.key_pem(credential.key))
    return certificate, key


def proxy_of(credential, *attributes, lifetime=12 * HOUR, **options):
    """The result has `.der` for TLS, `.pem` for a file, and `.dn`."""
    return credential.proxy(lifetime, attributes, key=key_for(("proxy", len(credential.chain))), **options)


class Ca:
    """Installs itself in `ca_dir`, with a CRL and a signing policy for /O=ORGANISATION/*."""

    def __init__(self, ca_dir, organisation="Example", *, parent=None, title="CA"):
        self.ca_dir, self.organisation, self.revoked = ca_dir, organisation, []
        subject = name(f"O={organisation}", f"CN={title}")
        self.credential = minting.new_ca(subject, key_for(subject), 30 * DAY, parent and parent.credential)
        self.dn = self.credential.dn
        ca_dir.mkdir(parents=True, exist_ok=True)
        self.file = self.write(".0", self.credential.certificate.public_bytes(PEM))
        self.write(".signing_policy", minting.signing_policy(self.dn, f"/O={organisation}/*"))
        self.publish_crl()

    def path(self, suffix):
        return self.ca_dir / f"{hash_of(self.credential.certificate)}{suffix}"

    def write(self, suffix, content):
        write_atomically(self.path(suffix), content, 0o644)
        return self.path(suffix)

    def issue(self, who, *, hosts=(), lifetime=7 * DAY):
        """`who` is a common name, or a whole x509.Name."""
        subject = name(f"O={self.organisation}", f"CN={who}") if isinstance(who, str) else who
        return self.credential.issue(subject, key_for("host" if hosts else "user"), lifetime, hosts)

    def revoke(self, credential):
        self.revoked.append(credential.certificate.serial_number)
        self.publish_crl()

    def publish_crl(self, lifetime=7 * DAY):
        self.write(".r0", self.credential.crl(self.revoked, lifetime))


class Voms:
    """A VO's server, which installs its .lsc file in `voms_dir`."""

    def __init__(self, ca, voms_dir, vo):
        self.vo, self.host = vo, f"voms.{vo}.invalid"
        self.credential = ca.issue(self.host, hosts=[self.host])
        self.lsc = voms_dir / vo / f"{self.host}.lsc"
        self.lsc.parent.mkdir(parents=True, exist_ok=True)
        self.lsc.write_text(f"{self.credential.dn}\n{ca.dn}\n")

    def attributes(self, user, *fqans, lifetime=12 * HOUR):
        return self.credential.attributes(user, self.vo, self.host, fqans or [f"/{self.vo}"], lifetime)

    def proxy(self, user, *fqans):
        return proxy_of(user, self.attributes(user, *fqans))


class HttpsServer:
    """Answers each GET on loopback with `answer(path)`: a status and a body. Use it in a `with`."""

    def __init__(self, ca, folder, answer):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append(self.path)
                status, body = answer(urlsplit(self.path).path)  # ARC asks with a whole URL
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        folder.mkdir(parents=True, exist_ok=True)
        self.credential = ca.issue("localhost", hosts=["localhost", "127.0.0.1"])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*save(self.credential, folder / "server"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Issuer(HttpsServer):
    """Trust it with `url = issuer.url` and `ca_file = issuer.ca_file`. While `down` is set, it answers 503."""

    def __init__(self, folder, path=""):
        ca = Ca(folder / "web-ca", "Web")
        super().__init__(ca, folder, self._answer)
        self.ca_file, self.url = ca.file, f"https://127.0.0.1:{self.port}{path}"
        self.keys, self.down = [ECKey.generate_key("P-256")], False
        self.discovery_path = f"{path.rstrip('/')}/.well-known/openid-configuration"
        self.discovery = {"issuer": self.url, "jwks_uri": f"https://127.0.0.1:{self.port}/jwks"}

    @property
    def jwks(self):
        return {"keys": [minting.public_jwk(key) for key in self.keys]}

    def rotate(self, *, keep_old=True, rsa=False):
        key = RSAKey.import_key(minting.key_pem(minting.new_key())) if rsa else ECKey.generate_key("P-256")
        self.keys = [key, *(self.keys if keep_old else [])]

    def token(self, subject, *, audience, groups=(), scopes=COMPUTE_SCOPES, lifetime=HOUR, claims=None):
        """Signed with the newest key. `claims` override the others, and None removes one."""
        usual = {"iss": self.url, "sub": subject, "aud": audience, "scope": " ".join(scopes)}
        usual["wlcg.groups"] = list(groups) or None
        return minting.wlcg_token(self.keys[0], lifetime, usual | (claims or {}))

    def _answer(self, path):
        document = {self.discovery_path: self.discovery, "/jwks": self.jwks}.get(path)
        return 503 if self.down else 200 if document else 404, json.dumps(document).encode()
