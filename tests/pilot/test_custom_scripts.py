"""Scripts, through the interface that glideinWMS gives them."""

import os
import time
from xml.etree import ElementTree

import psutil
import pytest
from support.grid import eventually

from kuntur.app.processes import is_alive
from kuntur.pilot import gconfig
from kuntur.pilot.bootstrap import PilotError

DETACH = "(setsid sleep 600 & echo $! >{pid}); sleep 600"


def gone(pid_file):
    try:
        return not is_alive(psutil.Process(int(pid_file.read_text())))
    except psutil.NoSuchProcess:
        return True


def test_scripts_run_in_order_with_their_arguments_and_folders(hangar):
    for name in "abcdefghij":
        hangar.script(
            name, 'echo "${0##*/} $1 $2 $(get_work_dir $2)" >>order; [ "${0%/*}" = "$(get_work_dir $2)" ]'
        )
    hangar.prepare(
        factory='scripts = [{file = "j", after_entry = true}, "a"]',
        entry='scripts = ["f", "e"]',
        vo="""scripts = [{file = "i", after_group = true}, "g",
            {file = "d", after_entry = false, after_group = true}, {file = "b", after_entry = false}]""",
        group='scripts = ["h", {file = "c", after_entry = false}]',
    )
    homes = {
        "main": "main",
        "entry": "entry_here",
        "client": "client",
        "client_group": "client_group_physics",
    }
    vos = ["client", "client_group", "client"]
    owners = ["main", *vos, "entry", "entry", *vos, "main"]
    assert (hangar.work / "order").read_text().splitlines() == [
        f"{name} glidein_config {owner} {hangar.work / homes[owner]}"
        for name, owner in zip("abcdfeghij", owners, strict=True)
    ]


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
def test_the_shell_functions(hangar, shell):
    body = r"""set -e
        gconfig_add A.B first; add_config_line AxB other; gconfig_add_safe A.B two  'words  \n*'
        add_config_line "Joined Yes"; gconfig_add Quoted ' "In" '; gconfig_add Zero 0
        for n in 1 2 3 4 5 6 7 8; do gconfig_add_safe "N$n" $n & done; wait
        gconfig_get_bool Joined; if gconfig_get_bool Zero || gconfig_get_bool Absent; then exit 1; fi
        echo "Zero 1" >>"$1"; gconfig_trim
        echo "$(gconfig_get_tolower Joined) $(gconfig_get_trim Quoted) $(gconfig_get joined "$1" -i)" >said
        echo "[$(gconfig_get Absent)] $(gconfig_get Site) $(gconfig_get GLIDEIN_CPUS) $LANG" >>said"""
    hangar.script("check", body, shell)
    hangar.prepare(entry='scripts = ["check"]\nparameters = { Site = "a b" }')
    assert (hangar.work / "said").read_text() == "yes In Yes\n[] a b 3 C\n"
    config = gconfig.load(hangar.work / "glidein_config")
    assert (config["A.B"], config["AxB"], config["Zero"]) == (r"two words  \n*", "other", "1")
    assert [config[f"N{n}"] for n in range(1, 9)] == list("12345678")
    assert len((hangar.work / "glidein_config").read_text().splitlines()) == len(config)


def test_python_scripts_have_gconfig(hangar):
    (hangar.folder / "check").write_text(
        "#!/usr/bin/env gwms-python\nimport gconfig\n"
        "gconfig.gconfig_add('Twice', gconfig.gconfig_get('GLIDEIN_Site') * 2)\n"
        "gconfig.add_condor_config_var('Cores', '$(NUM_CPUS)')\n"
    )
    hangar.script("command", 'main/gconfig.py add Copy "$(main/gconfig.py get Twice)"')
    hangar.prepare(entry='scripts = ["check", "command"]')
    assert gconfig.load(hangar.work / "glidein_config")["Copy"] == "herehere"
    assert hangar.attr("Cores") == "3"


def test_condor_vars_reach_the_slot_the_configuration_and_jobs(hangar):
    body = r"""
        gconfig_add Text 'a "b" $(LOG)'; add_condor_vars_line Text S - + Y Y +
        gconfig_add Count 4; add_condor_vars_line Count I - Old N Y -; add_condor_vars_line Count I - New N Y @
        gconfig_add Knob 77; add_condor_vars_line Knob C - CLAIM_WORKLIFE N N -
        add_condor_vars_line Fallback S '$GLIDEIN_Site' + N Y WHERE
        add_condor_vars_line Unset S - + N Y +
        gconfig_add Flavour changed; gconfig_add GLIDECLIENT_Start 'TARGET.Fine'
        echo 'MAX_STARTD_LOG = 5' >condor_config.d/10-log; echo 'MAX_STARTD_LOG = 6' >condor_config.d/20-log~"""
    hangar.script("check", body)
    hangar.prepare(
        vo='scripts = ["check"]\nattrs = { Flavour = "plain" }\nenvironment = { Flavour = "plain" }'
    )
    attrs = {name: hangar.attr(name) for name in ("Text", "Old", "New", "Fallback", "Unset", "Flavour")}
    assert list(attrs.values()) == [r'"a \"b\" $(LOG)"', None, "4", '"here"', None, '"changed"']
    assert (hangar.knob("CLAIM_WORKLIFE"), hangar.attr("CLAIM_WORKLIFE")) == ("77", None)
    assert hangar.knob("MAX_STARTD_LOG") == "5"
    assert "&& (TARGET.Fine) &&" in hangar.knob("START")
    wanted = {"Text": 'a "b" $(LOG)', "New": "4", "WHERE": "here", "Flavour": "changed"}
    assert wanted.items() <= hangar.outfit.extras.environment.items()


def test_the_entry_keeps_its_size_limits_and_identity(hangar):
    body = r"""
        gconfig_add NUM_CPUS 64; add_condor_vars_line NUM_CPUS C - + N N -
        gconfig_add KunturVO other; add_condor_vars_line KunturVO S - + N Y -
        printf 'MEMORY = 9999\nSTART = true\nCOLLECTOR_HOST = elsewhere\n' >condor_config.d/more"""
    hangar.script("check", body)
    hangar.prepare(
        vo='scripts = ["check"]\nattrs = { glidein_site = "mine" }\nsettings = { A = 1, B = 1 }',
        group='settings = { b = 2, C = "runs on \\\\" }',
        entry="settings = { A = 3 }",
    )
    knobs = [hangar.knob(name) for name in ("NUM_CPUS", "MEMORY", "COLLECTOR_HOST", "A", "B")]
    assert knobs == ["3", "1024", "127.0.0.1:9", "3", "2"]
    assert (hangar.attr("KunturVO"), hangar.attr("GLIDEIN_Site")) == ('"local"', '"here"')
    assert hangar.knob("START").startswith("time() < MY.GLIDEIN_ToRetire")
    assert "a script may not set NUM_CPUS" in hangar.log


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            '"$error_gen" -error id WN_Resource "<5 GB\n& falling" Free 3; exit 1',
            "check: WN_Resource: <5 GB & falling",
        ),
        ('"$error_gen" -ok id; echo its own words >&2; exit 1', "check: its own words"),
        ("add_condor_vars_line Needed S - + Y Y -", "condor_vars requires Needed"),
        ("echo 'use nothing : such' >condor_config.d/bad", "cannot read its configuration.*bad"),
    ],
)
def test_a_failure_names_its_cause(hangar, body, reason):
    hangar.script("earlier", '"$error_gen" -error id Config "but it exits with 0"')
    hangar.script("check", body)
    with pytest.raises(PilotError, match=reason):
        hangar.prepare(entry='scripts = ["earlier", "check"]')


def test_a_missing_interpreter_is_named(hangar):
    hangar.script("check", "true", shell="/no/shell")
    with pytest.raises(PilotError, match="lacks the program in its #! line"):
        hangar.prepare(entry='scripts = ["check"]')


def test_error_gen_writes_xml(hangar):
    hangar.script("check", '"$error_gen" -error "a&b" Network "<down>" Tries 3')
    hangar.prepare(entry='scripts = ["check"]')
    root = ElementTree.parse(hangar.work / "otrb_output.xml").getroot()
    assert (root.tag, root.get("id"), root.findtext("result/status")) == ("OSGTestResult", "a&b", "ERROR")
    assert {each.get("name"): each.text for each in root.iter("metric")} == {
        "failure": "Network",
        "Tries": "3",
    }
    assert root.findtext("detail").strip() == "<down>"


def test_a_timeout_ends_the_scripts_whole_tree_and_no_other(hangar):
    hangar.script("daemon", "setsid sleep 600 & echo $! >daemon.pid")
    hangar.script("hang", DETACH.format(pid="hang.pid"))
    started = time.monotonic()
    with pytest.raises(PilotError, match="hang did not end within 1 s"):
        hangar.prepare(entry='scripts = ["daemon", {file = "hang", timeout = 1}]')
    try:
        # Neither the first script's unspent 600 s nor its daemon's open output held anything up.
        assert time.monotonic() - started < 30
        eventually(lambda: gone(hangar.work / "hang.pid"))
        assert not gone(hangar.work / "daemon.pid")
    finally:
        psutil.Process(int((hangar.work / "daemon.pid").read_text())).kill()


def test_periodic_scripts_publish_and_one_that_hangs_delays_no_other(hangar):
    hang = DETACH.format(pid="../hang.pid")
    hangar.script("moody", f'echo "Mood = 1"; if [ -e ../sulk ]; then {hang}; fi')
    hangar.script("count", 'echo >>"$1.n"; echo "Runs = $(wc -l <"$1.n")"; echo "Cpus = 99"; echo chatter')
    hangar.prepare(
        vo='scripts = [{file = "moody", period = 1, timeout = 3}, {file = "count", period = 1, prefix = ""}]'
    )
    pipe, ad = os.open(hangar.work / "periodic.ads", os.O_RDONLY | os.O_NONBLOCK), {}

    def shows(name, value):
        hangar.outfit.periodic.tick()
        try:
            lines = os.read(pipe, 1 << 16).decode().splitlines()
        except BlockingIOError:
            lines = []
        ad.update(line.split(" = ") for line in lines if line != "-")
        return ad.get(name) == value

    (hangar.work / "sulk").touch()
    assert shows("GLIDEIN_PS_Mood", "1")
    eventually(lambda: shows("Runs", "3"))
    eventually(lambda: shows("GLIDEIN_PS_OK", "false"))
    (hangar.work / "sulk").unlink()
    assert ad["GLIDEIN_PS_FAILED_LAST_REASON"] == '"moody did not end within 3 s"'
    eventually(lambda: gone(hangar.work / "hang.pid"))
    eventually(lambda: shows("GLIDEIN_PS_OK", "true"))
    assert (ad["GLIDEIN_PS_FAILING_LIST"], ad["GLIDEIN_PS_FAILED_LIST"]) == ('""', '"moody"')
    assert "Cpus" not in ad
    os.close(pipe)


def test_cleanup_scripts_run_last_even_after_a_failure(hangar):
    hangar.script("check", "echo 'echo sourced >>cleaned' >.gwms.d/exec/cleanup/a.sh; exit 1")
    for name in ("keyed", "named"):
        hangar.script(name, f"echo {name} >>cleaned; exit 1")
    scripts = 'scripts = [{file = "keyed", cleanup = true}, "named", "check"]'
    with pytest.raises(PilotError, match="check"):
        hangar.prepare(vo=f'{scripts}\nparameters = {{ GLIDEIN_CLEANUP_SCRIPT = "named" }}')
    assert not (hangar.work / "cleaned").exists()
    hangar.outfit.scripts.clean_up(60)
    assert (hangar.work / "cleaned").read_text().split() == ["keyed", "named", "sourced"]
