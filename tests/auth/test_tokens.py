import base64
import json
import threading

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey
from support.credentials import DAY, HOUR, Ca, HttpsServer, Issuer, proxy_of

from kuntur.auth import issuers
from kuntur.auth.identity import NotAuthenticatedError, NoVerdictError, Right


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def test_a_token_names_its_client_and_wins_over_a_chain(site, issuer):
    token = site.token(groups=["/cms/production", "/cms"])
    identity = site.run(site.authority.admit(token, proxy_of(site.pilot).der)).identity
    assert (identity.name, identity.vo) == (f"{issuer.url},pilot", "cms")
    assert (identity.groups, identity.rights) == (("/cms/production", "/cms"), set(Right))
    assert site.authority.identity_from_claims(claims_of(token)) == identity
    with pytest.raises(NotAuthenticatedError, match="not a JWT"):
        site.run(site.authority.admit("rubbish", proxy_of(site.pilot).der))


@pytest.mark.parametrize(
    ("scopes", "rights"),
    [
        (["compute.read", "compute.cancel"], {Right.READ, Right.CANCEL}),
        (["compute.create:/"], {Right.CREATE}),
        (["condor:/READ"], {Right.READ}),
        (["condor:/WRITE"], set(Right)),
        (["storage.create:/", "compute.create:/elsewhere", "openid"], set()),
    ],
)
def test_scopes_give_rights(site, issuer, scopes, rights):
    assert site.admit(site.token(scopes=scopes)).identity.rights == rights


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": "https://wlcg.cern.ch/jwt/v1/any"},
        {"aud": ["https://other.example.org", "https://ce.example.org:443"]},
        {"wlcg.ver": "1.3", "nbf": None},
        {"wlcg.ver": None, "ver": "scitoken:2.0", "aud": "ANY"},
    ],
)
def test_tokens_of_either_profile_are_accepted(site, issuer, claims):
    assert site.account(site.token(claims=claims)) == "anyone"


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"aud": "https://other.example.org"}, "audience is .*other.*, not https://ce.example.org:443"),
        ({"aud": None}, "audience"),
        ({"aud": {"a": 1}}, "aud is not text"),
        ({"exp": 1000}, "expired at 1970"),
        ({"exp": None}, "exp is missing"),
        ({"exp": "never"}, "exp is missing, or is not a time"),
        ({"exp": 1e300}, "not a time"),
        ({"nbf": 2**33}, "not valid until"),
        ({"wlcg.ver": "2.0"}, "unknown version"),
        ({"wlcg.ver": None, "ver": "scitoken:3.0"}, "unknown version"),
        ({"sub": None}, "sub is missing"),
        ({"sub": "two\nlines"}, "sub is missing, or is not a short line"),
        ({"wlcg.groups": [1]}, "wlcg.groups is not text"),
        ({"padding": "x" * 20000}, "longer than 16 KB"),
    ],
)
def test_a_bad_token_is_refused_with_the_cause(site, issuer, claims, cause):
    with pytest.raises(NotAuthenticatedError, match=cause):
        site.admit(site.token(claims=claims))
    assert issuer.requests == []


def test_only_the_issuers_own_signature_counts(site, issuer):
    token = site.token()
    header, body, signature = token.split(".")
    claims, kid = claims_of(token), issuer.keys[0].thumbprint()
    for forged, cause in [
        (f"{header}.{encoded(claims | {'sub': 'analyst'})}.{signature}", "signature is wrong"),
        (f"{header}.{body}.", "signature is wrong"),
        (jwt.encode({"alg": "ES256", "kid": kid}, claims, ECKey.generate_key("P-256")), "signature is wrong"),
        (f"{encoded({'alg': 'none'})}.{body}.", "not RS256 or ES256"),
        (jwt.encode({"alg": "HS256"}, claims, OctKey.generate_key(256)), "not RS256 or ES256"),
        (f"{encoded({'alg': 'RS256', 'kid': kid})}.{body}.{signature}", "no RS256 key"),
        (f"{encoded({'alg': 'ES256', 'kid': [1]})}.{body}.{signature}", "no ES256 key"),
        (f"{encoded({'alg': 'ES256', 'crit': 1})}.{body}.{signature}", "signature is wrong"),
        (f"{encoded([])}.{body}.{signature}", "not a JWT"),
        ("é.\udcff.ü", "not a JWT"),
    ]:
        with pytest.raises(NotAuthenticatedError, match=cause):
            site.admit(forged)


def test_an_issuer_that_is_not_configured_is_never_contacted(site, issuer):
    with Issuer(site.folder / "stranger") as stranger:
        with pytest.raises(NotAuthenticatedError, match="does not trust the issuer"):
            site.admit(stranger.token("pilot", audience=site.audience))
        assert stranger.requests == []


def test_an_issuer_speaks_only_for_its_vo(site, issuer):
    site.start(issuer={"vo": "cms"})
    identity = site.admit(site.token(groups=["/atlas", "/cms", "/cmsx", "/cms/ops"])).identity
    assert (identity.vo, identity.groups) == ("cms", ("/cms", "/cms/ops"))
    assert site.admit(site.token()).identity.vo == "cms"


def test_a_token_seen_before_still_expires(site, issuer, later):
    site.admit(token := site.token())
    later(HOUR + 1)
    with pytest.raises(NotAuthenticatedError, match="expired"):
        site.admit(token)


def test_many_clients_at_once_cause_one_fetch(site, issuer):
    clients = site.at_once([site.token(f"pilot{number}") for number in range(50)])
    assert {client.account for client in clients} == {"anyone"}
    assert issuer.requests == [issuer.discovery_path, "/jwks"]


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(site, issuer):
    site.admit(old := site.token())
    issuer.rotate(keep_old=False, rsa=True)
    assert site.account(site.token()) == "anyone"
    for _ in range(5):
        with pytest.raises(NotAuthenticatedError, match="no ES256 key"):
            site.admit(old)
    assert issuer.requests.count("/jwks") == 2


def test_upkeep_refreshes_keys_after_six_hours(site, issuer, later):
    site.admit(token := site.token(lifetime=DAY))
    issuer.rotate(keep_old=False)
    assert site.upkeep() == [] and site.account(token) == "anyone"
    later(6 * HOUR + 1)
    assert site.run(site.authority.issuer_keys()) == {issuer.url: issuer.jwks}
    with pytest.raises(NotAuthenticatedError, match="no ES256 key"):
        site.admit(token)


def test_keys_outlast_an_outage_and_a_restart_for_two_days(site, issuer, later):
    site.admit(token := site.token(lifetime=7 * DAY))
    issuer.down = True
    later(DAY)
    site.start()
    assert site.account(token) == "anyone"
    assert "status 503" in site.upkeep()[0]
    later(DAY + 1)
    with pytest.raises(NoVerdictError, match="cannot get the keys"):
        site.admit(token)
    issuer.down = False
    later(issuers.RETRY)
    assert site.account(token) == "anyone" and site.upkeep() == []


def test_a_hung_issuer_holds_up_nobody_else(site, monkeypatch):
    monkeypatch.setattr(issuers, "TIMEOUT", 0.5)
    released = threading.Event()
    with Issuer(site.folder / "issuer") as site.issuer:
        web = Ca(site.folder / "issuer/web-ca", "Web")
        with HttpsServer(web, site.folder / "hung", lambda _: (released.wait() and 503, b"")) as hung:
            site.issuer.discovery["jwks_uri"] = f"https://127.0.0.1:{hung.port}/"
            site.start()
            waiting, served = site.at_once([site.token(), site.pilot])
            released.set()
    assert isinstance(waiting, NoVerdictError) and "no answer within" in str(waiting)
    assert served.account == "anyone"


@pytest.mark.parametrize(
    ("discovery", "cause"),
    [
        ({"issuer": "https://other.invalid"}, "calls itself"),
        ({"jwks_uri": "http://127.0.0.1/"}, "not an https"),
    ],
)
def test_a_wrong_discovery_document_gives_no_keys(site, issuer, discovery, cause):
    issuer.discovery |= discovery
    with pytest.raises(NoVerdictError, match=cause):
        site.admit(site.token())


def test_the_issuers_certificate_is_verified_against_the_sites_cas(site, issuer):
    site.start(issuer={"ca_file": None})
    with pytest.raises(NoVerdictError, match="certificate verify failed"):
        site.admit(site.token())
    site.start(issuer={"ca_file": None}, ca_dir=issuer.ca_file.parent)
    assert site.account(site.token()) == "anyone"


@pytest.mark.parametrize(
    "place", ["/vo/.well-known/openid-configuration", "/.well-known/openid-configuration/vo"]
)
def test_an_issuer_with_a_path_is_found_either_way(site, place):
    with Issuer(site.folder / "issuer", "/vo/") as site.issuer:
        site.issuer.discovery_path = place
        site.start()
        assert site.account(site.token()) == "anyone"


def test_keys_from_a_file_follow_the_file(site, issuer):
    site.start(issuer={"jwks_file": site.write("keys.json", json.dumps(issuer.jwks))})
    site.admit(token := site.token())
    site.write("keys.json", "{")
    with pytest.raises(NoVerdictError, match="cannot read its copy"):
        site.admit(token)
    assert "keys.json" in site.upkeep()[0] and issuer.requests == []
