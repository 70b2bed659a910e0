"""An MIT KDC on loopback, with PKINIT, and a service that takes its tickets."""

import os
import socket
import socketserver
import subprocess
import threading

from kuntur.core.ports import free_port
from support.grid import eventually
from support.slurm import find

PROGRAMS = ("krb5kdc", "kdb5_util", "kadmin.local", "kinit", "kvno", "gss-server", "gss-client", "openssl")
REALM = "KUNTUR.TEST"
SERVICE = f"kuntur/batch@{REALM}"

_CONF = """
[libdefaults]
  default_realm = {realm}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_uri_lookup = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
  udp_preference_limit = 1
  default_rcache_name = none:
[realms]
  {realm} = {{
    kdc = 127.0.0.1:{port}
    pkinit_anchors = FILE:{folder}/ca.pem
    pkinit_kdc_hostname = localhost
    pkinit_eku_checking = kpServerAuth
  }}
"""
# As docs/kerberos.md advises: a certificate serves only for a principal that has pkinit_cert_match.
_KDC_CONF = """
[kdcdefaults]
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
[realms]
  {realm} = {{
    database_name = {folder}/private/database
    key_stash_file = {folder}/private/stash
    max_renewable_life = 1d
    default_principal_flags = +preauth
    pkinit_identity = FILE:{folder}/kdc.pem,{folder}/private/kdc.key
    pkinit_anchors = FILE:{folder}/ca.pem
  }}
[plugins]
  certauth = {{
    disable = pkinit_san
  }}
[logging]
  kdc = FILE:{folder}/private/kdc.log
"""


class Kdc:
    """`folder` must be open to all accounts."""

    def __init__(self, folder, realm=REALM):
        self.folder, self.private, self.conf = folder, folder / "private", folder / "krb5.conf"
        self.private.mkdir(parents=True)
        self.private.chmod(0o700)
        self.port = free_port("127.0.0.1", set())
        self.service_port = free_port("127.0.0.1", {self.port})
        values = {"realm": realm, "folder": folder, "port": self.port}
        self.conf.write_text(_CONF.format(**values))
        (self.private / "kdc.conf").write_text(_KDC_CONF.format(**values))
        self.env = {"PATH": "/usr/bin:/bin", "KRB5_CONFIG": str(self.conf)}
        self._own_env = self.env | {"KRB5_KDC_PROFILE": str(self.private / "kdc.conf")}
        self._certificate("ca")
        signed = ["-CA", folder / "ca.pem", "-CAkey", self.private / "ca.key"]
        uses = ["subjectAltName=DNS:localhost", "extendedKeyUsage=serverAuth", "basicConstraints=CA:false"]
        uses += ["keyUsage=digitalSignature"]
        self._certificate("kdc", *signed, *(word for use in uses for word in ("-addext", use)))
        self._run("kdb5_util", "create", "-s", "-P", os.urandom(8).hex())
        self.keytab, self._storage_keytab = self.add_key("kuntur/batch"), self.add_key("storage/localhost")

    def _run(self, program, *words):
        argv = [find(program), *map(str, words)]
        result = subprocess.run(argv, env=self._own_env, capture_output=True, text=True, timeout=30)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _certificate(self, name, *options):
        files = ["-keyout", self.private / f"{name}.key", "-out", self.folder / f"{name}.pem"]
        self._run(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            f"/CN={name}",
            *files,
            *options,
        )

    def admin(self, *words):
        return self._run("kadmin.local", *words)

    def add_key(self, principal):
        keytab = self.private / f"{principal.replace('/', '_')}.keytab"
        self.admin("addprinc", "-randkey", principal)
        self.admin("ktadd", "-k", keytab, principal)
        return keytab

    def add_user(self, name, life=3600, renewable=7200, pkinit=True):
        self.admin("addprinc", "-pw", name, "-maxlife", f"{life}s", "-maxrenewlife", f"{renewable}s", name)
        if pkinit:
            self.admin("setstr", name, "pkinit_cert_match", f"<SUBJECT>^CN={name}$")

    def login(self, name, *options, account=None):
        """The environment of one who has run kinit."""
        cache = self.folder / f"cache-{os.urandom(4).hex()}"
        env = self.env | {"KRB5CCNAME": f"FILE:{cache}"}
        argv = ["kinit", *(options or ("-f", "-r", "1d")), name]
        subprocess.run(argv, env=env, input=name.encode(), check=True, stdout=subprocess.DEVNULL, timeout=30)
        if account:
            os.chown(cache, account.uid, account.gid)
        return env

    def section(self, ca=True, **keys):
        """The keys of [kerberos]."""
        files = {"keytab": self.keytab, "krb5_conf": self.conf}
        if ca:
            files |= {"ca_certificate": self.folder / "ca.pem", "ca_key": self.private / "ca.key"}
        port = free_port("127.0.0.1", {self.port, self.service_port})
        return {"service": SERVICE, "port": port, **{key: str(path) for key, path in files.items()}, **keys}

    @property
    def visit(self):
        """A shell command that authenticates to the service and prints as whom, or fails."""
        client = f"gss-client -port {self.service_port} 127.0.0.1 storage@localhost hello"
        if_verified = "grep -B99 'Signature verified' | grep ' to \"storage' | cut -d' ' -f1"
        return f"KRB5_CONFIG='{self.conf}' {client} 2>&1 | {if_verified}"

    def visitor(self, cache):
        """Whom the service takes the holder of that cache for."""
        env = self.env | {"KRB5CCNAME": f"FILE:{cache}"}
        result = subprocess.run(["sh", "-c", self.visit], env=env, capture_output=True, text=True, timeout=30)
        return result.stdout.strip('"\n') or None

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        self._kdc = subprocess.Popen([find("krb5kdc"), "-n"], env=self._own_env, stderr=subprocess.DEVNULL)
        eventually(self._listens)

    def stop(self):
        self._kdc.kill()
        self._kdc.wait()

    def _serve(self, line, *_):
        """By itself, gss-server would listen on every address."""
        argv = ["gss-server", "-inetd", "-logfile", self.private / "storage.log", "storage@localhost"]
        env = self.env | {"KRB5_KTNAME": str(self._storage_keytab)}
        subprocess.run(argv, stdin=line, env=env, capture_output=True, timeout=30)

    def __enter__(self):
        self.start()
        self._storage = socketserver.ThreadingTCPServer(("127.0.0.1", self.service_port), self._serve)
        threading.Thread(target=self._storage.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._storage.shutdown()
        self._storage.server_close()
        self.stop()
