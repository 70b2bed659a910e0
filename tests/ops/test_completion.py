"""Tab completion, in real shells."""

import json
import subprocess
import sys

from support.grid import COMMAND, Grid, local_pool
from support.needs import needs_programs

from kuntur.cli.main import _COMMANDS

# Calls the function that bash has registered, as it does on a tab.
TAB = """
eval "$(kuntur completion bash)"
function=$(complete -p kuntur | sed 's/.*-F \\([^ ]*\\).*/\\1/')
for line; do
    eval "COMP_WORDS=($line)"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMPREPLY=()
    "$function" kuntur
    echo "${COMPREPLY[*]}"
done
"""


def in_shell(grid, *words):
    environment = grid.env | {"PATH": f"{COMMAND.parent}:{grid.env['PATH']}"}
    result = subprocess.run(
        words, cwd=grid.folder, env=environment, capture_output=True, text=True, timeout=90
    )
    assert result.stderr == ""
    return result.stdout.splitlines()


def tabs(grid, lines):
    assert dict(zip(lines, in_shell(grid, "bash", "-c", TAB, "bash", *lines), strict=True)) == lines


def test_bash_offers_commands_options_and_the_files_names(tmp_path):
    grid = Grid(tmp_path, local_pool(rest='[probes.scratch]\ncommand = ["true"]'))
    (tmp_path / "bad.toml").write_text("[")
    lines = {
        "kuntur doc": "doctor",
        "kuntur vo add --sh": "--share",
        "kuntur entry test ''": "here",
        "kuntur probe history scr": "scratch",
        "kuntur -c bad.toml doctor ''": "",
        "kuntur logs ''": "",
    }
    tabs(grid, lines)
    assert not grid.state.exists()


def test_bash_offers_logs_and_pilots(make_grid):
    grid = make_grid(local_pool(rest="[web]\nenabled = false"))
    grid("entry", "test", "here")
    (pilot,) = (each["id"] for each in grid.json("pilot", "list"))
    tabs(grid, {"kuntur logs fac": "factory", "kuntur pilot show ''": pilot})


def test_the_commands_are_listed_without_importing_them(tmp_path):
    program = (
        "import atexit, json, sys; from kuntur.cli.main import main;"
        "atexit.register(lambda: print(json.dumps([*sys.modules]))); main(prog_name='kuntur')"
    )
    grid = Grid(
        tmp_path, env={"_KUNTUR_COMPLETE": "bash_complete", "COMP_WORDS": "kuntur ", "COMP_CWORD": "1"}
    )
    *offered, modules = in_shell(grid, sys.executable, "-c", program)
    assert [line.removeprefix("plain,") for line in offered] == list(_COMMANDS)
    assert not {"pydantic", "kuntur.cli.run"} & {*json.loads(modules)}


def test_fish(tmp_path):
    needs_programs("fish")
    steps = "kuntur completion fish | source; complete -C 'kuntur doctor h'"
    assert in_shell(Grid(tmp_path, local_pool()), "fish", "--no-config", "-c", steps) == ["here"]


def test_zsh(tmp_path):
    """Outside the line editor, so `_describe` and `compadd` print what they are given."""
    needs_programs("zsh")
    steps = """
    compdef() { function=$1 }; compadd() { print -l ${(P)@[-1]} }
    eval "$(kuntur completion zsh)"; words=(kuntur doctor h) CURRENT=3; $function; true
    """
    assert in_shell(Grid(tmp_path, local_pool()), "zsh", "-fc", steps) == ["here"]
