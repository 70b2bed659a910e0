"""Messages in a real collector."""

import sys

from support.grid import local_pool

# The last change goes out while the collector is still reading the many before it.
OVERTAKING = """
from kuntur.condor.board import Board
from kuntur.core.messages import Request
from kuntur.core.waiting import wait_until

writer, reader = Board(Request), Board(Request)
many = {f"key{n}": Request("vo", "main", f"elsewhere{n}", 0, 0) for n in range(200)}
writer.post(many, 600)
many["key199"] = Request("vo", "main", "elsewhere199", 7, 7)

def agreed():
    writer.post(many, 600)
    return many.items() <= reader.read().items()

assert wait_until(agreed, 12), "the change was lost until the next routine sending"
"""


def test_a_change_is_not_undone_by_the_older_message_that_it_overtook(make_grid):
    grid = make_grid(local_pool())
    grid("up")
    grid("exec", "--", sys.executable, "-c", OVERTAKING)
