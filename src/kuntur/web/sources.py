"""What the API's answers are made from."""

import threading
import time
from functools import cached_property
from typing import TYPE_CHECKING

from kuntur.app.instance import Instance
from kuntur.web.history import History
from kuntur.web.picture import Picture, take_picture

if TYPE_CHECKING:
    from kuntur.app.inquiry import Inquiry

_FRESH = 2
_STALE = 10  # until then a page does not wait for a new picture


class Sources:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.history = History(instance.layout.role("web"))
        self.asking = threading.Lock()  # for the inquiry
        self._taking = threading.Lock()
        self._picture: Picture | None = None
        self._taken = 0.0

    @cached_property
    def inquiry(self) -> "Inquiry":
        from kuntur.app.inquiry import Inquiry  # slow to import

        return Inquiry(self.instance)

    def picture(self) -> Picture:
        """However many look, one is taken at a time."""
        age = time.monotonic() - self._taken
        if self._picture is None or age > _STALE:
            return self.fresh_picture()
        if age > _FRESH and not self._taking.locked():
            threading.Thread(target=self.fresh_picture, daemon=True).start()
        return self._picture

    def fresh_picture(self) -> Picture:
        with self._taking:
            if self._picture is None or time.monotonic() - self._taken > _FRESH:
                self._picture = take_picture(self.instance)
                self._taken = time.monotonic()
            return self._picture
