import base64
import os
import random
import subprocess

import pytest
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st
from support.credentials import DAY, HOUR, Ca, HttpsServer, Voms, chain_in, name, proxy_of, save
from support.needs import needs_programs

from kuntur.auth import asn1
from kuntur.auth.bans import Bans
from kuntur.auth.identity import NotAllowedError, NotAuthenticatedError, Right
from kuntur.auth.minting import Credential, signing_policy
from kuntur.auth.names import respelled, slash_form

PILOT = "/O=Example/CN=pilot"
PRODUCTION = "/atlas/Role=production/Capability=NULL"


def refused(site, credential, cause):
    with pytest.raises(NotAuthenticatedError, match=cause):
        site.admit(credential)


def test_a_certificate_and_its_proxies_are_one_client(site):
    proxy = proxy_of(site.pilot)
    for chain in (site.pilot.der, proxy.der, proxy_of(proxy).der, proxy.der + site.ca.credential.der):
        identity = site.admit(chain).identity
        assert (identity.name, identity.issuer, identity.rights) == (PILOT, site.ca.dn, set(Right))
    assert site.authority.verify_chain(proxy.der).expires == proxy.certificate.not_valid_after_utc.timestamp()


def test_chains_that_prove_nothing(site):
    stranger_ca = Ca(site.folder / "elsewhere", "Stranger")
    stranger, analyst = stranger_ca.issue("pilot"), site.ca.issue("analyst")
    in_anothers_name = proxy_of(Credential(stranger.key, analyst.chain)).der[:1] + site.pilot.der
    for chain, cause in [
        ([], "no token and no certificate"),
        ([b"rubbish"], "malformed"),
        (site.pilot.der * 21, "over 20 certificates"),
        (stranger.der + stranger_ca.credential.der, "/O=Stranger/CN=CA, which this site does not trust"),
        (proxy_of(site.pilot).der[:1], "does not trust"),
        (in_anothers_name, "does not trust"),
        (proxy_of(Credential(stranger_ca.credential.key, site.pilot.chain)).der, "signature"),
        (site.pilot.issue(analyst.certificate.subject, analyst.key, DAY).der + site.pilot.der, "invalid CA"),
        (site.ca.issue(name("O=Example", "CN=pilot", "CN=proxy")).der, "legacy Globus proxy"),
        (site.ca.credential.der, "is a CA's"),
        (proxy_of(site.pilot, lifetime=-1).der, "expired at"),
        (proxy_of(site.ca.issue("pilot", lifetime=-1)).der, f"{PILOT} expired at"),
        (proxy_of(proxy_of(site.pilot, policy=asn1.INDEPENDENT)).der, "independent"),
        (proxy_of(site.pilot, policy="1.2.3.4").der, "restricted by the policy 1.2.3.4"),
    ]:
        refused(site, chain, cause)


def test_a_limited_proxy_and_all_made_from_it_only_read(site):
    limited = proxy_of(site.pilot, policy=asn1.LIMITED)
    assert site.admit(proxy_of(limited)).identity.rights == {Right.READ}
    site.start(limited_proxies="full")
    assert site.admit(limited).identity.rights == set(Right)


def test_a_clock_may_run_a_minute_ahead(site, later):
    proxy = proxy_of(site.pilot)  # valid from five minutes ago
    later(-330)
    assert site.account(proxy) == "anyone"
    later(-60)
    refused(site, proxy_of(proxy).der[1:] + site.ca.credential.der, "not yet valid")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda site: site.ca.revoke(site.pilot), f"{PILOT} has been revoked"),
        (lambda site: site.ca.revoke(site.voms.credential), "VOMS attributes.*revoked"),
        (lambda site: site.ca.publish_crl(lifetime=-1), "CRL for /O=Example/CN=CA expired"),
        (lambda site: site.ca.path(".r0").unlink(), "CRL .* is missing"),
        (lambda site: site.ca.path(".r0").write_text("half a file"), "cannot be read"),
        (
            lambda site: site.ca.write(
                ".r0", Credential(site.pilot.key, site.ca.credential.chain).crl([], DAY)
            ),
            "not signed by that CA",
        ),
        (lambda site: site.ca.file.unlink(), "does not trust"),
        (lambda site: site.ca.file.write_text(""), "does not trust"),
        (
            lambda site: site.ca.path(".signing_policy").write_text(signing_policy(site.ca.dn, "/O=X/*")),
            "policy",
        ),
        (lambda site: site.ca.write(".namespaces", 'TO Issuer SELF PERMIT Subject "/O=X/.*"'), "policy"),
        (lambda site: site.voms.lsc.unlink(), "no .lsc file"),
        (lambda site: site.voms.lsc.write_text(f"{site.voms.credential.dn}\n/O=Other/CN=CA"), "no .lsc file"),
    ],
)
def test_a_change_of_trust_acts_on_the_next_request(site, change, cause):
    proxy = site.voms.proxy(site.pilot)
    site.admit(proxy)
    change(site)
    refused(site, proxy, cause)


@pytest.mark.parametrize("short", ["proxy", "attributes", "crl"])
def test_a_chain_seen_before_still_expires(site, later, short):
    lifetimes = {"proxy": HOUR, "attributes": HOUR, "crl": HOUR, short: 30}
    site.ca.publish_crl(lifetimes["crl"])
    attributes = site.voms.attributes(site.pilot, lifetime=lifetimes["attributes"])
    site.admit(proxy := proxy_of(site.pilot, attributes, lifetime=lifetimes["proxy"]))
    later(31)
    refused(site, proxy, "expired")


def test_the_admin_hears_of_a_stale_crl_until_it_is_renewed(site):
    site.admit(site.pilot)
    stamp = site.authority.stamp()
    assert site.upkeep() == [] and site.authority.stamp() == stamp
    site.ca.path(".r0").write_bytes(site.ca.credential.crl([], -100))
    assert "expired" in site.upkeep()[0] and site.authority.stamp() != stamp
    site.ca.publish_crl()
    assert site.upkeep() == [] and site.account(site.pilot) == "anyone"


def test_a_site_may_do_without_crls_but_not_with_stale_ones(site):
    site.start(crls="if-present")
    site.ca.path(".r0").unlink()
    assert site.account(site.pilot) == "anyone"
    site.ca.publish_crl(lifetime=-1)
    refused(site, site.pilot, "expired")


def test_a_subordinate_ca_is_bound_by_its_parent(site):
    site.start(crls="if-present")
    child = Ca(site.ca.ca_dir, parent=site.ca, title="Child CA")
    site.admit(user := child.issue("pilot"))
    site.ca.revoke(child.credential)
    refused(site, user, "Child CA has been revoked")
    unknown = Ca(site.folder / "elsewhere", parent=site.ca, title="Unknown CA")
    refused(site, unknown.issue(name("O=Other", "CN=pilot")).der + unknown.credential.der, "signing policy")


def test_a_ca_signs_only_its_own_names(site):
    for subject in (name("O=Other", "CN=pilot"), name("O=Example/x", "CN=pilot")):
        refused(site, site.ca.issue(subject), "signing policy of /O=Example/CN=CA does not cover")
    site.ca.path(".signing_policy").unlink()
    rules = f'# a comment\nTO Issuer "{site.ca.dn}" \\\n  PERMIT Subject "/O=(Example|Other)/.*"\n'
    site.ca.write(".namespaces", rules + 'TO Issuer SELF \\\n DENY Subject ".*/CN=stranger"\n')
    assert site.account(site.ca.issue(name("O=Other", "CN=pilot"))) == "anyone"
    refused(site, site.ca.issue("stranger"), "signing policy")


VALUES = st.lists(st.sampled_from([*"a/\\+=*,é\n ", "CN=", "/CN=", "\\x0A"]), min_size=1, max_size=6).map(
    "".join
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["CN", "O"]), VALUES), min_size=1, max_size=3))
def test_a_value_never_reads_as_further_parts(parts):
    text = slash_form(name(*(f"{key}={value}" for key, value in parts)))
    assert text.isprintable() and respelled(text) == text
    if len(parts) > 1:
        as_one = name(
            f"{parts[0][0]}={parts[0][1]}" + "".join(f"/{key}={value}" for key, value in parts[1:])[:40]
        )
        assert slash_form(as_one) != text


def test_attributes_give_a_vo_and_groups(site):
    cms = Voms(site.ca, site.folder / "vomsdir", "cms")
    proxy = proxy_of(
        site.pilot, site.voms.attributes(site.pilot, PRODUCTION, "/atlas"), cms.attributes(site.pilot)
    )
    identity = site.admit(proxy_of(proxy)).identity
    assert (identity.vo, identity.groups) == ("atlas", (PRODUCTION, "/atlas", "/cms"))
    assert site.admit(proxy_of(proxy, cms.attributes(site.pilot))).identity.groups == ("/cms",)


def test_attributes_that_do_not_verify_refuse_the_proxy(site):
    def by(server, *fqans):
        return server.attributes(site.pilot, "atlas", site.voms.host, fqans or ["/atlas"], HOUR)

    genuine = site.voms.attributes(site.pilot, "/atlas/Role=analysis")
    altered = type(genuine).load(genuine.dump().replace(b"Role=analysis", b"Role=lcgadmin"))
    look_alike = Ca(site.folder / "elsewhere", title="Other CA").issue(site.voms.host)
    for attributes, cause in [
        (altered, "signature is wrong"),
        (site.voms.attributes(site.ca.issue("analyst")), "another certificate"),
        (site.voms.attributes(site.ca.issue("pilot")), "another certificate"),
        (site.voms.attributes(site.pilot, lifetime=-1), "expired"),
        (site.voms.attributes(site.pilot, "/atlas", "/atlasx"), "not an FQAN of that VO"),
        (by(Voms(site.ca, site.folder / "vomsdir", "cms").credential), "no .lsc file"),
        (by(site.pilot), "no .lsc file"),
        (by(look_alike), "does not trust"),
    ]:
        refused(site, proxy_of(site.pilot, attributes), cause)


def test_attributes_of_an_unknown_vo_bring_a_ban_but_no_mapping(site):
    proxy = Voms(site.ca, site.folder / "elsewhere", "cms").proxy(site.pilot)
    assert site.admit(proxy).identity.groups == ()
    site.start(map=[{"group": "/cms", "account": "cms"}])
    with pytest.raises(NotAllowedError, match=r"not mapped.*cannot verify its attribute '/cms'"):
        site.admit(proxy)
    site.start()
    Bans(site.state / "bans").add("/cms/*", "left the site")
    for chain in (proxy.der, proxy_of(proxy, site.voms.attributes(site.pilot)).der):
        with pytest.raises(NotAllowedError, match="left the site"):
            site.admit(chain)
        with pytest.raises(NotAllowedError, match="left the site"):
            site.authority.verify_chain(chain)


def test_an_lsc_file_may_have_several_chains_and_any_line_ends(site):
    lines = [
        "/O=Old/CN=voms",
        "/O=Old/CN=CA",
        "------ NEXT CHAIN ------",
        f"{site.voms.credential.dn} ",
        site.ca.dn,
    ]
    site.voms.lsc.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert site.admit(site.voms.proxy(site.pilot)).identity.vo == "atlas"


@pytest.mark.filterwarnings("ignore")
def test_damaged_attributes_never_crash_and_never_add_a_group(site):
    genuine = site.voms.attributes(site.pilot, PRODUCTION)
    chance, outcomes = random.Random(1), set()
    for _ in range(400):
        damaged = bytearray(genuine.dump())
        damaged[chance.randrange(4, len(damaged))] ^= 1 << chance.randrange(8)
        try:
            outcomes.add(site.admit(proxy_of(site.pilot, type(genuine).load(bytes(damaged)))).identity.groups)
        except NotAuthenticatedError:
            outcomes.add("refused")
    assert "refused" in outcomes and outcomes <= {"refused", (), (PRODUCTION,)}


def real_proxy(site, *argv):
    certificate, key = save(site.pilot, site.folder / "user")
    proxy = site.folder / "proxy"
    files = {"X509_USER_CERT": certificate, "X509_USER_KEY": key, "X509_USER_PROXY": proxy}
    env = {"PATH": os.environ["PATH"], "HOME": site.folder, "X509_CERT_DIR": site.ca.ca_dir, **files}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)
    assert proxy.exists(), done.stdout + done.stderr
    return chain_in(proxy.read_text())


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        (["-rfc"], set(Right)),
        (["-rfc", "-newformat"], set(Right)),
        (["-rfc", "-limited"], {Right.READ}),
        (["-proxyver", "2"], "legacy"),
        (["-rfc", "-vomslife", "1", "-pastac", "7200"], "expired"),
        (["-rfc", "-acextension", "1.2.3.4/true:text"], "critical extension 1.2.3.4"),
    ],
)
def test_proxies_from_voms_proxy_fake(site, options, outcome):
    needs_programs("voms-proxy-fake")
    certificate, key = save(site.voms.credential, site.folder / "voms")
    server = ["-hostcert", certificate, "-hostkey", key, "-voms", "atlas", "-uri", f"{site.voms.host}:15000"]
    chain = real_proxy(site, "voms-proxy-fake", *server, "-fqan", PRODUCTION, "-fqan", "/atlas", *options)
    if isinstance(outcome, str):
        refused(site, chain, outcome)
    else:
        identity = site.admit(chain).identity
        assert (identity.name, identity.groups, identity.rights) == (PILOT, (PRODUCTION, "/atlas"), outcome)


def test_a_proxy_that_arcproxy_gets_from_a_voms_server(site):
    needs_programs("arcproxy")
    attributes = base64.encodebytes(site.voms.attributes(site.pilot, PRODUCTION).dump())
    with HttpsServer(
        site.ca, site.folder / "web", lambda _: (200, b"<voms><ac>%s</ac></voms>" % attributes)
    ) as web:
        site.write("vomses", f'"atlas" "localhost" "{web.port}" "{web.credential.dn}" "atlas"\n')
        chain = real_proxy(site, "arcproxy", "-V", site.folder / "vomses", "-S", "atlas")
    identity = site.admit(chain).identity
    assert (identity.name, identity.groups, identity.rights) == (PILOT, (PRODUCTION,), set(Right))
    assert x509.load_der_x509_certificate(chain[0]).issuer == site.pilot.certificate.subject
