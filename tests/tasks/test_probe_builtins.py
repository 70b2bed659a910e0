"""The built-in probes that look at files."""

import time

import pytest
from cryptography import x509
from cryptography.x509.oid import NameOID
from dirq.QueueSimple import QueueSimple
from joserfc.jwk import ECKey

from kuntur.app.config import Config
from kuntur.app.layout import Layout
from kuntur.app.probes_builtin import built_in
from kuntur.app.probes_plan import probes_of
from kuntur.auth import minting

DAY = 86400


def check(folder, kind, rest=None, **keys):
    config = Config.model_validate({"probes": {kind: keys}, **(rest or {})}, context={"folder": folder})
    result = built_in(config, Layout(folder), probes_of(config)[kind])
    return f"{result.status}: {result.summary}"


@pytest.fixture(scope="module")
def ca():
    return minting.new_ca(
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "CA")]), minting.new_key(), 20 * DAY
    )


def later(monkeypatch, days):
    moment = time.time() + days * DAY
    monkeypatch.setattr(time, "time", lambda: moment)


@pytest.mark.parametrize(
    ("days", "expected"), [(0, "OK"), (19, "WARNING"), (19.9, "CRITICAL"), (21, "CRITICAL")]
)
@pytest.mark.parametrize("kind", ["certificates", "crls", "tokens"])
def test_expiry(tmp_path, monkeypatch, ca, kind, days, expected):
    (tmp_path / "0123abcd.0").write_bytes(ca.certificate.public_bytes(minting.PEM))
    (tmp_path / "0123abcd.r0").write_bytes(ca.crl([], 20 * DAY))
    token = minting.wlcg_token(ECKey.generate_key("P-256"), 20 * DAY, {"sub": "pilot"})
    (tmp_path / "token").write_text(f"\ufeff# for pilots\r\n{token}\r\n")
    later(monkeypatch, days - 0.1 * (days == 19))
    found = check(tmp_path, kind, paths="token" if kind == "tokens" else ".")
    assert found.startswith(expected) and ("expired on" in found) == (days > 20)
    assert token[-20:] not in found


def test_a_file_that_is_missing_or_spoilt_is_critical(tmp_path, ca):
    (tmp_path / "good.pem").write_bytes(ca.certificate.public_bytes(minting.PEM))
    assert check(tmp_path, "certificates", paths=".", warning="30d").startswith("WARNING")
    (tmp_path / "bad.pem").write_text("text")
    assert check(tmp_path, "certificates", paths=[".", "gone"]).endswith(
        "it holds no certificate (and 1 more)"
    )
    assert check(tmp_path, "crls", paths=".").startswith("UNKNOWN: there is no CRL")


@pytest.mark.parametrize(
    ("warning", "critical", "expected"),
    [("0%", 1, "OK"), ("100 %", "1MB", "WARNING"), ("0%", "9999TB", "CRITICAL")],
)
def test_disk(tmp_path, warning, critical, expected):
    assert check(tmp_path, "disk", warning=warning, critical=critical).startswith(
        f"{expected}: {tmp_path} has "
    )


def test_accounting_lags_while_jobs_are_unpublished_or_messages_unsent(tmp_path, monkeypatch, make_grid):
    ended = int(time.time()) - 5 * DAY
    grid = make_grid(
        '[accounting]\nsite = "SITE"\nbenchmark = { type = "hs23", per_core = 10 }\n'
        'outgoing = "out"\npublish_from = 2020-01-01\n[probes]\n'
    )
    (grid.folder / "history").write_text(
        f'GlobalJobId = "ce#1.0#1"\nOwner = "pilot"\nJobStatus = 4\nJobStartDate = {ended - 60}\nRequestCpus = 1\n'
        f"EnteredCurrentStatus = {ended}\nRemoteWallClockTime = 60\nRemoteUserCpu = 50\nRemoteSysCpu = 1\n*** \n"
    )
    grid("accounting", "ingest", "history")
    assert "CRITICAL  a job has waited to be published for 5 d" in grid("probe", "run", "accounting")
    grid("accounting", "publish")
    section = {"site": "SITE", "benchmark": {"type": "hs23", "per_core": 10}, "publish_from": "2020-01-01"}
    rest = {"accounting": section | {"outgoing": grid.folder / "out"}}
    assert check(grid.state, "accounting", rest).startswith("OK")
    later(monkeypatch, 3)
    assert check(grid.state, "accounting", rest).startswith("WARNING: a message has waited")
    queue = QueueSimple(str(grid.folder / "out"))
    for name in filter(queue.lock, list(queue)):
        queue.remove(name)
    assert check(grid.state, "accounting", rest).startswith("OK")
