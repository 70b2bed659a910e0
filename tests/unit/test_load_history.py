import pytest

from kuntur.app.config import load_config
from kuntur.core.errors import BadInputError
from kuntur.web.history import History
from kuntur.web.picture import Load

DAY = 86400


def test_longer_spans_hold_means_and_an_entry_counts_as_zero_while_unused(tmp_path):
    history = History(tmp_path)
    for n, cores in enumerate((8, 0, 0, 0)):
        history.add(DAY + 30 * n, Load(used_cores=cores + 1), {"a": Load(used_cores=cores)})
    assert history.series("hour", "a", DAY + 120).values["used_cores"] == [8, 0, 0, 0]
    assert [history.series("day", entry, DAY + 120).values["used_cores"] for entry in ("", "a")] == [[3], [2]]


def test_history_stops_growing(tmp_path):
    history, sizes = History(tmp_path), []
    for hour in range(0, 24 * 120, 24):
        history.add(hour * 3600, Load(1), {name: Load(1) for name in map(str, range(100))})
        sizes.append((tmp_path / "web.db").stat().st_size)
    assert sizes[-1] <= 1.2 * sizes[len(sizes) // 3]
    assert len(history.series("month", "7", 120 * DAY).times) == 30


def test_the_token_never_crosses_a_network_in_the_clear(tmp_path):
    (file := tmp_path / "kuntur.toml").write_text('[web]\nlisten = "0.0.0.0"')
    with pytest.raises(BadInputError, match="in the clear"):
        load_config(file)
