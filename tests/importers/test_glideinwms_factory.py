import random
import tomllib
from datetime import UTC, datetime

import pytest
from support.glideinwms_xml import attr, attrs, credentials, entry, factory, frontend, group, tag

from kuntur.core.errors import BadInputError
from kuntur.factory.templates import with_templates
from kuntur.importers.glideinwms.importer import import_glideinwms

HOUR = 3600


def limits(per_entry, per_frontend, *named, **values):
    rows = [tag("per_frontend", name=name, glideins=most) for name, most in named]
    return tag(
        "max_jobs",
        tag("per_entry", glideins=per_entry, idle=40),
        tag("default_per_frontend", glideins=per_frontend, idle=40),
        tag("per_frontends", *rows),
        **values,
    )


def served(**classes):
    def one(name):
        rows = [tag("security_class", name=each, username=f"no-such-{each}") for each in classes[name]]
        return tag("frontend", tag("security_classes", *rows), name=name)

    return tag("security", tag("frontends", *map(one, classes)))


def test_gateways(imported):
    size = {"GLIDEIN_CPUS": "8", "GLIDEIN_MaxMemMBs": 20000, "GLIDEIN_Max_Walltime": 171000}
    asked = {"+xcount": 8, "+maxMemory": 20000, "+maxWallTime": 2880, "+distro": '"RHEL9"', "Request_GPUs": 2}
    others = [
        attr("GLIDEIN_Site", "Campus", job_publish=True),
        attr("HIDDEN", "x", publish=False),
        attr("IsLate", "time() > 5", type="expr", glidein_publish=True),
        attr("STARTD_DEBUG", "$(STARTD_DEBUG) D_SECURITY", type="expr", glidein_publish=True),
        attr("GLIDEIN_Entry_Start", 'Owner != "stranger"', type="expr"),
    ]
    rest = {"GLIDEIN_Resource_Slots": "GPUs,2,type=main", "GLIDEIN_Job_Max_Time": 36000}
    arc = {"request_cpus": 8, "request_memory": 2500, "arc_rte": "ENV/PROXY, X", "batch_queue": '"long"'}
    done = imported(
        factory(
            entry("ce", attrs(*others, **size, **rest), submit=asked, work_dir="OSG", proxy_url="squid:3128"),
            entry(
                "arc",
                attrs(**size),
                submit=arc | {"arc_resources": "<WallTime>171000</WallTime><QueueName>x</QueueName>"},
                gridtype="arc",
                gatekeeper="arc.invalid:8443",
            ),
            entry(
                "whole",
                attrs(GLIDEIN_CPUS="node", GLIDEIN_ESTIMATED_CPUS="32", GLIDEIN_MaxMemMBs=""),
                submit={"+WantWholeNode": "True"},
                gatekeeper="schedd@a.invalid b.invalid",
                config=tag("stale_age", idle=3 * HOUR),
            ),
        )
    )
    ce, arc, whole = (done.entries[name] for name in ("ce", "arc", "whole"))
    assert (ce.kind, ce.gatekeeper, ce.cpus, ce.memory, ce.gpus) == ("htcondor-ce", "ce.invalid", 8, 20000, 2)
    assert (ce.walltime, ce.retire_before, ce.work_dir) == (171000, 10 * HOUR, "$OSG_WN_TMP")
    assert (ce.proxy, ce.start) == ("http://squid:3128", 'Owner != "stranger"')
    assert ce.submit == {"+maxWallTime": 2880, "+distro": '"RHEL9"'}
    assert ce.attrs["GLIDEIN_Site"] == ce.environment["GLIDEIN_Site"] == "Campus"
    assert (ce.parameters, ce.expressions) == ({"HIDDEN": "x"}, {"IsLate": "time() > 5"})
    assert ce.settings == {"STARTD_DEBUG": "$(STARTD_DEBUG) D_SECURITY"}
    assert (arc.rtes, arc.queue, arc.submit) == (("ENV/PROXY", "X"), "long", {})
    assert arc.arc_resources == "<QueueName>x</QueueName>"
    assert (whole.cpus, whole.detect, whole.detect_from) == (32, ("cpus", "memory"), "node")
    assert (whole.whole_node, whole.queue_timeout) == (True, 3 * HOUR)
    assert whole.gatekeeper == "schedd@a.invalid b.invalid:9618"
    assert '"47h30m"' in done.toml


def test_logins_and_clouds(imported, tmp_path):
    for name in ("access", "secret"):
        (tmp_path / name).write_text(name)
    keys = {"type": "key_pair", "absfname": tmp_path / "access", "keyabsfname": tmp_path / "secret"}
    login = keys | {"type": "key_pair+username", "trust_domain": "hpc", "remote_username": "pilot"}
    cloud = {"auth_method": "key_pair", "trust_domain": "cloud", "gatekeeper": "https://ec2.invalid"}
    done = imported(
        factory(
            entry(
                "hpc",
                submit={"batch_queue": "wide", "batch_extra_submit_args": "--qos=low -C cpu", "+Odd": 1},
                gridtype="batch slurm",
                gatekeeper="other@login.invalid:2222",
                auth_method="key_pair",
                trust_domain="hpc",
            ),
            entry("pbs", gridtype="batch pbs"),
            entry("aws", submit={"ec2_spot_price": "0.2"}, gridtype="ec2", vm_type="m5.large", **cloud),
            entry("imageless", gridtype="ec2", **cloud | {"trust_domain": "other"}),
            entry(
                "google",
                submit={"gce_project_name": "p", "gce_availability_zone": "z", "gce_preemptible": "True"},
                gridtype="gce",
                gatekeeper="https://gce.invalid/compute/v1",
                vm_id="image",
                vm_type="n2",
            ),
        ),
        frontend(group("main", credentials(login, keys | {"trust_domain": "cloud", "vm_id": "ami-1"}))),
    )
    assert list(done.entries) == ["aws", "google", "hpc"]
    aws, google, hpc = done.entries.values()
    assert (hpc.kind, hpc.ssh, hpc.ssh_port) == ("slurm", "pilot@login.invalid", 2222)
    assert (hpc.ssh_key, hpc.partition) == (tmp_path / "secret", "wide")
    assert hpc.sbatch_args == ("--qos=low", "-C", "cpu")
    assert (aws.image, aws.instance_type, aws.spot_price) == ("ami-1", "m5.large", 0.2)
    assert (google.project, google.zone, google.preemptible) == ("p", "z", True)
    assert {each.kind: (each.file.name, each.entries) for each in done.frontend.credentials.values()} == {
        "access_key": ("access", ("aws",)),
        "secret_key": ("secret", ("aws",)),
    }
    assert "entry pbs" in done.note('"batch pbs"')
    assert "entry hpc" in done.note("+Odd")
    assert "entry imageless" in done.note("commented out: ")
    assert "# [factory.entries.imageless]" in done.toml


def test_a_remote_htcondor_pool_is_never_taken_for_the_local_one(imported):
    done = imported(factory(entry("pool", gridtype="batch condor", gatekeeper="pilot@login.invalid")))
    assert 'ssh = "pilot@login.invalid"' in done.toml
    assert all(each.ssh == "pilot@login.invalid" for each in done.entries.values())


def test_frontends_allow_lists_and_limits(imported):
    def only(*rows):
        return tag("allow_frontends", *(tag("allow_frontend", name=vo, security_class=it) for vo, it in rows))

    xml = factory(
        entry("open", config=limits(900, 100, ("big:frontend", 500))),
        entry("halved", config=limits(900, 200, ("big:frontend", 1000), num_factories=2)),
        entry("private", only(("big", "All"), ("vo", "other")), config=limits(60, 100)),
        entry("partial", only(("big", "frontend"), ("small", "frontend")), config=limits(900, 50)),
        head=served(big=["frontend", "second"], small=["frontend"], vo=["frontend"]),
        factory_name="test",
    )
    done = imported(xml, frontend(group("main", credentials({"absfname": "/no/token"}))))
    assert {name: each.max_pilots for name, each in done.entries.items()} == {
        "halved": 450,
        "open": 900,
        "partial": 900,
        "private": 60,
    }
    big, small = done.factory.frontends.values()
    assert (big.entries, small.entries) == (("halved", "open", "private"), ("halved", "open", "partial"))
    assert (small.max_pilots_per_entry, small.account) == (100, None)
    assert "partial" in done.note("one max_pilots_per_entry")
    assert "entry partial" in done.note("closed to big")
    assert '!stringListMember(TARGET.GLIDEIN_Entry_Name, "partial,private")' in done.frontend.match


def test_the_only_frontends_limit_is_the_entrys(imported):
    done = imported(factory(entry("a", config=limits(900, 100))), frontend(group("main")))
    assert (done.entries["a"].max_pilots, done.entries["a"].max_queued) == (100, 40)


def test_later_files_replace_entries_and_the_main_file_comes_first(imported, tmp_path):
    folder = tmp_path / "etc"
    (folder / "config.d").mkdir(parents=True)
    first = [entry(name, attrs(From="main", Old="x")) for name in "abc"]
    (folder / "glideinWMS.xml").write_text(factory(*first, head=attrs(Type="itb"), factory_name="test"))
    (folder / "config.d/10.xml").write_text(
        factory(entry("b", attrs(From="10")), entry("c", attrs(From="10")))
    )
    (folder / "config.d/20.xml").write_text(
        factory(entry("b", attrs(From="20")), head=attrs(Type="production"))
    )
    (folder / "README").write_text("not XML")
    done = imported(factory(entry("c", enabled="false")), folder)
    assert {name: each.attrs["From"] for name, each in done.entries.items()} == {"a": "main", "b": "20"}
    assert "Old" not in done.entries["b"].attrs
    assert done.entries["a"].attrs["Type"] == "production"


def test_entry_sets(imported):
    members = tag("entries", *(tag("entry", name=name, gatekeeper=f"{name}.invalid") for name in "ab"))
    sets = tag("entry_sets", tag("entry_set", attrs(GLIDEIN_CPUS="4"), members, alias="pair"))
    done = imported(factory(head=sets))
    assert [(each.gatekeeper, each.cpus) for each in done.entries.values()] == [
        ("a.invalid", 4),
        ("b.invalid", 4),
    ]


def test_downtimes(imported, tmp_path):
    file = tmp_path / "glideinWMS.downtimes"
    file.write_text(
        "#Start End Entry\n"
        "2020-01-01T00:00:00+00:00 2020-01-02T00:00:00+00:00 factory All All # over\n"
        "2020-01-01T01:00:00+01:00 None a All All # new roof\n"
        "2999-01-01T00:00:00Z 2999-01-02T00:00:00Z factory\n"
        "2020-01-01T00:00:00Z None b vo All\n"
    )
    done = imported(factory(entry("a"), entry("b")), file)
    roof, far = done.entries["a"].downtimes
    assert (roof.start, roof.end, roof.reason) == (datetime(2020, 1, 1, tzinfo=UTC), None, "new roof")
    assert done.entries["b"].downtimes == (far,)
    assert "downtimes:5" in done.note("downtime is left out")


def test_a_bad_entry_or_value_costs_only_itself_and_equal_losses_share_a_line(imported):
    good = [entry(f"e{n}", attrs(GLEXEC_BIN="NONE"), verbosity="std") for n in range(400)]
    odd = entry(
        "odd name", attrs(attr("Cpus", "3"), Note='"\n[x]', Fine="'''\\"), submit={"universe": "local"}
    )
    done = imported(factory(*good, odd, entry("nowhere", gatekeeper=""), entry("unsure", enabled="maybe")))
    assert len(done.entries) == 401
    assert done.entries["odd_name"].attrs["Fine"] == "'''\\"
    assert "400 entries" in done.note("GLEXEC_BIN")
    for words in ("attrs.Cpus", "submit.universe", 'lacks "gatekeeper"', '"maybe"'):
        assert done.note(words)
    assert len(done.notes.splitlines()) < 15


def test_templates_expand_to_exactly_each_entrys_settings(tmp_path):
    pick = random.Random(1)
    choices = {"GLIDEIN_Site": list("ABCD"), "GLIDEIN_CPUS": ["8", "8", "1"], "X": [1, 1, "1"], "Y": ["y"]}
    entries = [
        entry(
            f"e{n}",
            attrs(**{key: pick.choice(each) for key, each in choices.items() if pick.random() < 0.95}),
            config=limits(pick.choice([1000, 50, 50]), 5000),
            **pick.choice([{}, {"gridtype": "arc", "gatekeeper": f"arc{n}.invalid"}]),
        )
        for n in range(120)
    ]
    (tmp_path / "f.xml").write_text(factory(*entries))
    result = import_glideinwms([tmp_path])
    written = tomllib.loads(result.toml)["factory"]
    assert written["defaults"] and written["templates"]
    usual = {"max_pilots": 1000, "max_queued": 200}
    assert {name: usual | each for name, each in with_templates(written)["entries"].items()} == result.entries


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: b'\n\n<?xml version="1.0" encoding="ISO-8859-1"?>' + text.encode("latin-1"),
    ],
)
def test_files_as_people_save_them(imported, tmp_path, saved):
    (tmp_path / "saved.XML").write_bytes(saved(factory(entry("a", attrs(Town="Zürich")))))
    assert imported(tmp_path).entries["a"].attrs["Town"] == "Zürich"


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (['<!DOCTYPE glidein [<!ENTITY a "b">]><glidein factory_name="&a;"/>'], "entities are refused"),
        (['<!DOCTYPE glidein [<!ENTITY a SYSTEM "0.xml">]><glidein>&a;</glidein>'], "entities are refused"),
        (["<glidein><entries></glidein>"], "not valid XML.*line 1"),
        (["<glidein>" * 5000], "not valid XML"),
        (["<html/>"], "not <glidein> or <frontend>"),
        ([frontend(group("a"))] * 2, "each a whole frontend"),
        ([frontend()], "no <group>"),
        ([], "no XML file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, texts, cause):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.xml").write_text(text)
    with pytest.raises(BadInputError, match=cause):
        import_glideinwms([tmp_path])
