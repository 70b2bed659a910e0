import json
import subprocess

import pytest
from support.grid import COMMAND

SCRIPT = """# description: the site's tailoring
# param:LEAST:int:1000:The least memory
case $1 in
0) joboption_memory=${LEAST:-1000} ;;
1) export TOOL=$2; [ "$2" != broken ] ;;
2) touch tidied ;;
esac
"""


@pytest.fixture
def rte(tmp_path):
    (tmp_path / "rtes/ENV").mkdir(parents=True)
    (tmp_path / "rtes/ENV/SITE").write_text(SCRIPT)
    config = '[gateway.rte]\nfolders = ["rtes"]\nparams."ENV/SITE" = { LEAST = 3936, LAEST = 1 }\n'
    (tmp_path / "kuntur.toml").write_text(config)
    command = [COMMAND, "--dir", tmp_path / "state", "rte"]
    return lambda *words: subprocess.run([*command, *words], cwd=tmp_path, capture_output=True, text=True)


def test_list_and_show(rte):
    listed = rte("list", "--json")
    assert [one["name"] for one in json.loads(listed.stdout)] == ["ENV/GLITE", "ENV/PROXY", "ENV/SITE"]
    assert 'unknown parameter "LAEST"; did you mean "LEAST"?' in listed.stderr
    assert "LEAST 3936 1000 int The least memory" in " ".join(rte("show", "ENV/SITE").stdout.split())
    unknown = rte("show", "ENV/SIGHT")
    assert unknown.returncode == 2 and 'did you mean "ENV/SITE"' in unknown.stderr


def test_test_shows_what_each_stage_did(rte):
    result = json.loads(rte("test", "ENV/SITE", "root", "--json").stdout)
    assert result["options"] == ["-joboption_memory=2000", "+joboption_memory=3936"]
    assert (result["environment"], result["files"], result["failure"]) == (["+TOOL=root"], ["tidied"], "")
    failed = rte("test", "ENV/SITE", "broken")
    assert failed.returncode == 1 and "ENV/SITE failed in stage 1" in failed.stderr
