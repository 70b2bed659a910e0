import asyncio
import time

import pytest
from support.credentials import Ca, Issuer, Voms

from kuntur.auth.authority import Authority
from kuntur.auth.config import IdentityConfig


class Site:
    """A site that trusts one CA, one VOMS server and, if a test asks for it, one issuer."""

    audience = "https://ce.example.org:443"

    def __init__(self, folder, runner):
        self.folder, self.state, self.run = folder, folder / "state", runner.run
        self.state.mkdir()
        self.ca = Ca(folder / "certificates")
        self.voms = Voms(self.ca, folder / "vomsdir", "atlas")
        self.pilot = self.ca.issue("pilot")
        self.issuer = None
        self.start()

    def start(self, *, issuer=None, trial=None, guest=None, **keys):
        table = {"ca_dir": "certificates", "voms_dir": "vomsdir", "map": [{"account": "anyone"}]}
        if self.issuer:
            table["issuers"] = {
                "iam": {"url": self.issuer.url, "ca_file": self.issuer.ca_file, **(issuer or {})}
            }
        if trial:
            table["trial"] = True
        config = IdentityConfig.model_validate(table | keys, context={"folder": self.folder})
        self.authority = Authority(config, self.state, audiences=[self.audience], trial=trial, guest=guest)

    def write(self, name, text):
        (self.folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    def token(self, subject="pilot", **options):
        return self.issuer.token(subject, **{"audience": self.audience, **options})

    def admitting(self, credential):
        if isinstance(credential, str):
            return self.authority.admit(credential, [])
        return self.authority.admit(None, getattr(credential, "der", credential))

    def admit(self, credential):
        return self.run(self.admitting(credential))

    def account(self, credential):
        return self.admit(credential).account

    def at_once(self, credentials):
        async def all_of_them():
            return await asyncio.gather(*map(self.admitting, credentials), return_exceptions=True)

        return self.run(all_of_them())

    def upkeep(self, in_use=()):
        return self.run(self.authority.upkeep(in_use))


@pytest.fixture
def site(tmp_path):
    with asyncio.Runner() as runner:
        yield Site(tmp_path, runner)


@pytest.fixture
def issuer(site):
    with Issuer(site.folder / "issuer") as site.issuer:
        site.start()
        yield site.issuer


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on."""

    def move(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return move
