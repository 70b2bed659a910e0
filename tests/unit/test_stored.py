"""What a released Kuntur stored opens whole."""

import json
import shutil
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(new, old, strict=True))
    return old in (new, isinstance(new, dict) and new["file"])  # a script is now a table


def test_an_instance_record_of_version_0_1_opens_whole(tmp_path):
    layout = Layout(tmp_path)
    shutil.copy(Path(__file__).with_name("instance-1.json"), layout.record)
    stored = json.loads(layout.record.read_text()) | {"folder": str(tmp_path)}
    instance = Instance.load(layout)
    assert holds(instance.model_dump(mode="json"), stored)
    assert instance.ports == {"port": stored["port"], "web_port": stored["web_port"]}
