import json
import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from support.credentials import DAY, chain_in
from support.needs import lacking, needs_programs

from kuntur.auth.authority import Authority
from kuntur.auth.config import IdentityConfig
from kuntur.auth.identity import NotAllowedError, NotAuthenticatedError
from kuntur.auth.trial import Trial
from kuntur.condor.config import CondorConfig
from kuntur.condor.runtime import find_runtime

URL = "https://localhost:8443/issuer"


def made(site, host="localhost", url=URL):
    trial = Trial(site.folder / "private", site.folder / "published", host, url)
    trial.ensure(site.audience)
    return trial


@pytest.fixture
def trial(site):
    return made(site)


def guests(trial):
    return trial.token_file.read_text(), chain_in(trial.proxy_file.read_text())


def contents(site):
    files = [*(site.folder / "private").iterdir(), *(site.folder / "published").rglob("*")]
    return {file.name: file.read_bytes() for file in files if file.is_file()}


def test_only_the_trials_own_identities_are_guests(site, trial):
    site.start(trial=trial, guest="guest", map=[{"group": "/cms/*", "account": "cms"}])
    mapped = trial.token("pilot", audience=site.audience, groups=["/cms"])
    with_role = chain_in(trial.proxy("analyst", fqans=["/cms/Role=pilot"]))
    (site.folder / "private").rename(site.folder / "closed")  # the service needs none of it
    assert site.account(mapped) == site.account(with_role) == "cms"
    (site.folder / "closed").rename(site.folder / "private")
    for credential in guests(trial):
        client = site.admit(credential)
        assert (client.account, client.identity.vo) == ("guest", "trial")
    with pytest.raises(NotAllowedError, match="not mapped"):
        site.admit(site.pilot)
    assert site.run(site.authority.issuer_keys()) == {URL: trial.jwks}


def test_off_loopback_there_is_no_guest_and_with_the_trial_off_no_trust(site, trial):
    site.start(trial=trial, guest=None, map=[])
    for credential in guests(trial):
        with pytest.raises(NotAllowedError, match="not mapped"):
            site.admit(credential)
    config = IdentityConfig(ca_dir=site.ca.ca_dir)
    site.authority = Authority(config, site.state, audiences=[site.audience], trial=trial, guest="guest")
    for credential in guests(trial):
        with pytest.raises(NotAuthenticatedError, match="does not trust"):
            site.admit(credential)


def test_ensure_changes_only_what_no_longer_fits(site, later):
    def changed(*arguments):
        before = contents(site)
        made(site, *arguments)
        return {name for name, content in contents(site).items() if content != before[name]}

    with ThreadPoolExecutor(4) as threads:
        trial, *_ = threads.map(made, [site] * 4)
    site.start(trial=trial, guest="guest")
    assert [site.admit(credential).identity.vo for credential in guests(trial)] == ["trial"] * 2
    assert changed() == set()
    elsewhere = "ce.example.org", "https://ce.example.org/issuer"
    assert changed(*elsewhere) == {"host.pem", "token", "token.from"}
    later(DAY * 0.6)
    assert changed(*elsewhere) == {"token", "proxy.pem"}
    later(400 * DAY)
    assert {name for name in changed(*elsewhere) if name.endswith((".key", "ca.pem", "host.pem"))} == {
        "host.pem"
    }


def test_secrets_are_private_and_the_rest_is_public_whatever_the_umask(site):
    usual = os.umask(0o077)
    try:
        trial = made(site)
    finally:
        os.umask(usual)
    for file in (trial.token_file, trial.proxy_file, trial.host_key, trial.user_key):
        assert file.stat().st_mode & 0o777 == 0o600
    for path in (site.folder / "published", *(site.folder / "published").rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644)
        assert path.is_dir() or "PRIVATE" not in path.read_text()
    assert "d" not in trial.jwks["keys"][0]


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1"])
def test_tls_accepts_the_host_certificate_and_the_proxy(trial, name):
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server.load_cert_chain(trial.host_certificate, trial.host_key)
    client.load_cert_chain(trial.proxy_file)
    server.verify_mode = ssl.CERT_REQUIRED
    server.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
    client.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_CRL_CHECK_LEAF
    for context in (server, client):
        context.load_verify_locations(capath=trial.ca_dir)
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as thread:
        accepting = thread.submit(server.wrap_socket, far, server_side=True)
        with client.wrap_socket(near, server_hostname=name), accepting.result() as accepted:
            assert accepted.getpeercert(True) == guests(trial)[1][0]


def test_a_public_hosts_certificate_covers_only_that_host(site):
    certificate = x509.load_pem_x509_certificate(made(site, "ce.example.org").host_certificate.read_bytes())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [name.value for name in names] == ["ce.example.org"]


@pytest.mark.parametrize("argv", [["arcproxy", "-I"], ["voms-proxy-info", "-all"]])
def test_grid_tools_verify_the_proxy_and_its_attributes(site, trial, argv):
    needs_programs(argv[0])
    files = {
        "X509_USER_PROXY": trial.proxy_file,
        "X509_CERT_DIR": trial.ca_dir,
        "X509_VOMS_DIR": trial.voms_dir,
    }
    env = {"PATH": os.environ["PATH"], "HOME": site.folder, **files}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        "attribute : /trial" in done.stdout
        and "invalid:15000" in done.stdout
        and "AC is invalid" not in done.stdout
    )


SCITOKENS = """
import ctypes as c, sys
library, url, jwks, audience = sys.argv[1], *map(str.encode, sys.argv[2:])
lib, error, token = c.CDLL(library), c.c_char_p(), c.c_void_p()
class Acl(c.Structure):
    _fields_ = [("authz", c.c_char_p), ("resource", c.c_char_p)]
acls, lib.enforcer_create.restype = c.POINTER(Acl)(), c.c_void_p
assert not lib.keycache_set_jwks(url, jwks, c.byref(error)), error.value
assert not lib.scitoken_deserialize(sys.stdin.buffer.read(), c.byref(token), None, c.byref(error)), error.value
enforcer = c.c_void_p(lib.enforcer_create(url, (c.c_char_p * 2)(audience, None), c.byref(error)))
assert not lib.enforcer_generate_acls(enforcer, token, c.byref(acls), c.byref(error)), error.value
for acl in acls:
    if not acl.authz:
        break
    print(f"{acl.authz.decode()}:{acl.resource.decode()}")
"""


def test_htcondors_token_library_accepts_the_token(site, trial):
    root = find_runtime(CondorConfig(), lambda *_: None).root
    libraries = [*root.glob("lib*/libSciTokens.so.0"), *root.glob("lib*/*/libSciTokens.so.0")]
    if not libraries:
        lacking("needs an HTCondor with libSciTokens")
    # A portable HTCondor brings its own C library, which needs its own loader.
    argv = [*libraries[0].parent.glob("ld.so")]
    argv += [sys.executable, "-c", SCITOKENS, libraries[0], URL, json.dumps(trial.jwks), site.audience]
    env = {"XDG_CACHE_HOME": site.folder, "LD_LIBRARY_PATH": libraries[0].parent}
    done = subprocess.run(argv, input=guests(trial)[0], env=env, capture_output=True, text=True, timeout=60)
    assert {"condor:/READ", "condor:/WRITE"} <= set(done.stdout.split()), done.stderr
