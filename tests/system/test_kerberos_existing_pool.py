"""Plain renewal in an existing pool whose one master has both sides."""

import time

import tomlkit
from support.grid import eventually
from support.kdc import PROGRAMS, REALM, Kdc
from support.needs import needs_programs, needs_root
from support.policy_pool import WITH_NODE, PolicyPool

LIFE = 10


def test_a_ticket_is_renewed_in_the_sandbox_and_goes_with_the_job(open_folder):
    needs_root("as HTCondor passes on tickets only then")
    needs_programs(*PROGRAMS)
    pool = PolicyPool(open_folder / "pool", WITH_NODE)
    user = pool.queue()
    name, end, seen = user.account.name, user.folder / "end", user.folder / "seen"
    with Kdc(open_folder / "kdc") as kdc:
        kdc.add_user(name, LIFE, 600)
        keys = {"worker_keytab": str(kdc.add_key("host/localhost")), "ticket_life": LIFE, "linger": 3}
        said = pool.apply(tomlkit.dumps({"kerberos": kdc.section(ca=False, **keys)}))
        assert "ends with the renewable life" in said
        script = f"touch {seen}; while [ ! -e {end} ]; do sleep 0.2; done; {kdc.visit} > {seen}"
        (user.folder / "job.sh").write_text(script)
        (user.folder / "job.sub").write_text(f"executable = /bin/sh\narguments = {user.folder}/job.sh\nqueue")

        def credentials():
            return list(pool.folder.glob(f"kuntur/kerberos*-credentials/{name}.*"))

        with pool:
            cache = kdc.login(name, account=user.account)["KRB5CCNAME"]
            began = time.time()
            submit = [pool.runtime.program("condor_submit"), "job.sub"]
            user("/usr/bin/env", f"KRB5CCNAME={cache}", *submit)
            # Pilots and other nodes without a monitor do not match.
            assert "TARGET.HasKerberosMonitor" in user("condor_q", "-af:r", "Requirements")
            eventually(seen.exists)
            assert len(credentials()) == 5
            eventually(lambda: time.time() > began + LIFE + 1)
            assert kdc.visitor(cache.removeprefix("FILE:")) is None
            end.touch()
            eventually(lambda: not credentials())
            assert seen.read_text() == f'"{name}@{REALM}"\n'
