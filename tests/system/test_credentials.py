"""Tokens that are renewed and revoked, and credentials that expire."""

import subprocess
import time

import pytest
from support.gateway import script
from support.grid import eventually, local_pool

from kuntur.auth.expiry import claims_of
from kuntur.auth.idtokens import PILOT_RIGHTS, SigningKey
from kuntur.pilot.knobs import UPDATE_MARK

TOKEN = "cat ../../tokens/pilot"


def token_in(grid, job):
    grid("run", job)
    return job.with_suffix(".0.out").read_text().strip()


def with_token(grid, token, folder, *words, ad=""):
    (folder / "tokens").mkdir(exist_ok=True)
    (folder / "tokens/token").touch(0o600)
    (folder / "tokens/token").write_text(token)
    config = f"COLLECTOR_HOST = 127.0.0.1:{grid.record['port']}\nSEC_TOKEN_DIRECTORY = {folder}/tokens\n"
    (folder / "config").write_text(config + "SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS\n")
    tools = grid.record["runtime"]["root"]
    env = {"CONDOR_CONFIG": str(folder / "config"), "PATH": f"{tools}/bin:{tools}/sbin"}
    return subprocess.run(words, input=ad, env=env, capture_output=True, text=True).returncode == 0


def is_accepted(grid, token, folder, right="ADVERTISE_STARTD"):
    return with_token(grid, token, folder, "condor_ping", "-type", "collector", right)


def test_a_cloud_pilot_can_join_under_its_own_entry_and_do_nothing_else(make_grid, tmp_path):
    cloud = 'kind = "ec2"\nendpoint = "http://127.0.0.1:1"\nimage = "ami-1"\ninstance_type = "m5.large"'
    grid = make_grid(local_pool(rest=f"[factory.entries.sky]\n{cloud}\nmax_pilots = 0"))
    grid("up")
    domain, pool = f"kuntur-{grid.record['id']}", f"127.0.0.1:{grid.record['port']}"
    key = SigningKey(grid.state / "secrets/keys/POOL", domain)
    token = key.token(f"sky@cloud.{domain}", PILOT_RIGHTS)
    rights = ("READ", "WRITE", "DAEMON", "ADVERTISE_STARTD")
    assert not any(is_accepted(grid, token, tmp_path, right) for right in rights)
    local, relay = key.token(f"here@pilots.{domain}", PILOT_RIGHTS), f"{pool}?sock=cloud-pilots"
    own, trusted = "slot1@kuntur-1@sky.cloud.invalid", "slot1@kuntur-2@host"
    for sender, collector, command, name, kind in (
        (local, pool, "UPDATE_STARTD_AD", trusted, "Machine"),
        (local, pool, "UPDATE_STARTD_AD", "request", "KunturRequest"),
        (token, relay, "UPDATE_STARTD_AD", trusted, "Machine"),
        (token, relay, "INVALIDATE_STARTD_ADS", trusted, "Machine"),
        (token, relay, "UPDATE_STARTD_AD", "slot1@kuntur-1@here.cloud.invalid", "Machine"),
        (token, relay, "UPDATE_STARTD_AD", own.replace("slot1", "slot2"), "KunturOffer"),
        (token, relay, "UPDATE_STARTD_AD", own, "Machine"),
    ):
        ad = f'MyType = "{kind}"\nName = "{name}"\nGLIDEIN_Entry_Name = "here"\nMyAddress = "<127.0.0.1:1>"\n'
        ad += f"{UPDATE_MARK} = true\n"
        with_token(grid, sender, tmp_path, "condor_advertise", "-pool", collector, command, "-", ad=ad)
    eventually(lambda: grid.ads("condor_status", own))
    ads = grid.ads("condor_status", "-any", "-constraint", "GLIDEIN_Entry_Name =!= undefined")
    found = {ad["Name"]: (ad["GLIDEIN_Entry_Name"], "@cloud." in ad["AuthenticatedIdentity"]) for ad in ads}
    assert found == {own: ("sky", True), trusted: ("here", False)}


def test_complaint_12_a_pilot_outlives_its_token_in_the_queue_and_at_work(make_grid, slurm):
    entry = 'kind = "slurm"\nsbatch_args = ["--hold"]\nmax_pilots = 1'
    grid = make_grid(local_pool("token_lifetime = 8\nmin_pilots = 1", entry), env=slurm.env)
    grid("up")
    (pilot,) = eventually(slurm.jobs)
    submitted = time.time()
    eventually(lambda: time.time() > submitted + 9)
    slurm("scontrol", "release", pilot)
    first = claims_of(token_in(grid, grid.job_file(TOKEN)))
    assert first["iat"] > submitted
    eventually(lambda: time.time() > first["exp"])
    grid("restart")  # so it must show a token again
    assert claims_of(token_in(grid, grid.job_file(TOKEN)))["exp"] > first["exp"]
    assert slurm.jobs() == [pilot]


def test_one_entrys_tokens_are_revoked_and_no_others(make_grid, tmp_path):
    other = '[factory.entries.other]\nkind = "local"\ncpus = 1\nmax_pilots = 1'
    grid = make_grid(local_pool(entry="max_pilots = 1", idle="5m", rest=other))
    jobs = {
        name: grid.job_file(TOKEN, f'requirements = GLIDEIN_Site == "{name}"') for name in ("here", "other")
    }
    tokens = {name: token_in(grid, job) for name, job in jobs.items()}
    grid("entry", "revoke", "here")
    assert [is_accepted(grid, token, tmp_path) for token in tokens.values()] == [False, True]
    (ended,) = eventually(grid.ended_pilots)
    assert (ended["entry"], "tokens were revoked" in ended["reason"]) == ("here", True)
    assert is_accepted(grid, token_in(grid, jobs["here"]), tmp_path)


def test_complaint_13_an_expired_credential_is_called_that_and_warned_of_ahead(make_grid, tmp_path):
    (tmp_path / "key").write_text("any")
    key, file = SigningKey(tmp_path / "key", "https://issuer.invalid"), tmp_path / "site.token"
    file.write_text(key.token("pilot", lifetime=-1))
    generator = script(
        tmp_path / "generator", 'echo "no token for $KUNTUR_ENTRY at $KUNTUR_AUDIENCE" >&2; exit 1'
    )
    entries = "".join(
        f'[factory.entries.{name}]\nkind = "arc"\ngatekeeper = "https://127.0.0.1:1/arex"\n'
        for name in ("a", "b", "c")
    )
    credentials = f'[frontend.credentials.site]\nkind = "token"\nfile = "{file}"\nentries = ["a"]\n'
    credentials += (
        f'[frontend.credentials.made]\nkind = "token"\ngenerator = ["{generator}"]\nentries = ["b"]\n'
    )
    grid = make_grid(f"[frontend]\n{credentials}{entries}")
    assert f"{file} expired on" in grid("check")
    grid("up")
    cluster = grid.submit(lines='requirements = GLIDEIN_Site == "a"')
    eventually(lambda: "the credential site expired on" in grid("why", cluster))
    assert "no token for b at https://127.0.0.1:1" in grid("entry", "test", "b", status=1)
    assert "c needs a token or a proxy" in grid("entry", "test", "c", status=1)
    long_ago = time.time() - 9 * 86400
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: long_ago)
        old = key.token("pilot", lifetime=10 * 86400)
    file.write_text(old)
    assert "site.token expires in 24 h" in grid("status")
