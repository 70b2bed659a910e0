"""The socket at which this host's users ask. The kernel says who they are."""

import contextlib
import json
import logging
import os
import pwd
import socket
import threading
import time
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from kuntur.core.accounts import account_exists
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.sockets import peer_uid
from kuntur.policy.schedds.ask import address_in
from kuntur.policy.schedds.desk import Desk
from kuntur.policy.schedds.known import Assignment, Known, is_user_name
from kuntur.policy.schedds.settings import Settings

log = logging.getLogger(__name__)

_LONGEST_QUESTION = 4096
_CALLS_AT_ONCE = 32  # of one account
_MOVES_A_MINUTE = 10


class Question(BaseModel):
    verb: Literal["assign", "show", "users", "list", "move", "close", "open", "empty", "retire"]
    user: str | None = None
    schedd: str | None = None


class Reception:
    def __init__(self, settings: Settings, desk: Desk, known: Known) -> None:
        self._settings, self._desk, self._known = settings, desk, known
        self._lock = threading.Lock()
        self._calls, self._moves, self._minute = Counter[int](), Counter[int](), 0
        self._listener = socket.socket(socket.AF_UNIX)
        with address_in(str(settings.state)) as address:
            Path(address).unlink(missing_ok=True)
            self._listener.bind(address)
            os.chmod(address, 0o666)
        self._listener.listen(1024)

    def take_call(self) -> None:
        line, _ = self._listener.accept()
        uid = peer_uid(line)
        with self._lock:
            if self._calls[uid] >= _CALLS_AT_ONCE:
                return _reply(line, KunturError(f"you have {_CALLS_AT_ONCE} questions open already"))
            self._calls[uid] += 1
        return threading.Thread(target=self._serve, args=[line, uid], daemon=True).start()

    def _serve(self, line: socket.socket, uid: int) -> None:
        outcome: object = KunturError("the service failed; see its log")
        try:
            line.settimeout(self._settings.config.timeout)
            with line.makefile("rb") as stream:
                outcome = self.answer(uid, Question.model_validate_json(stream.readline(_LONGEST_QUESTION)))
        except ValidationError:
            outcome = BadInputError(f"not a question, or longer than {_LONGEST_QUESTION} bytes")
        except (KunturError, OSError) as error:
            outcome = error
        except Exception:
            log.exception("a question of uid %d", uid)
        _reply(line, outcome)
        with self._lock:
            self._calls[uid] -= 1

    def answer(self, uid: int, question: Question) -> Any:
        verb, desk, schedd = question.verb, self._desk, question.schedd
        is_admin = uid in (0, self._settings.account.uid)
        if verb == "list":
            return desk.overview()
        if verb == "users":
            return [_shown(user, each) for user, each in sorted(self._known.users.copy().items())]
        caller = self._name_of(uid)
        if verb in ("close", "open", "empty", "retire"):
            if not is_admin:
                raise KunturError(f"only root and {self._settings.account.name} may {verb} a schedd")
            done = self._manage(verb, schedd or "")
            log.info("%s: %s %s", caller, verb, done["schedd"])
            return done
        user = self._checked(question.user or caller)
        if verb == "show" and user != caller:
            return _shown(user, self._known.users.get(user))
        if user != caller and not is_admin:
            raise KunturError(f"only root and {self._settings.account.name} may move another user")
        if verb != "move":
            return _shown(user, desk.assign(user))
        if not is_admin:
            self._allow_move(uid)
        assignment = desk.move(user, schedd, may_be_closed=is_admin)
        log.info("%s: move %s to %s", caller, user, assignment.current)
        return _shown(user, assignment)

    def _manage(self, verb: str, schedd: str) -> dict[str, Any]:
        if verb == "empty":
            return self._desk.empty(schedd)
        if verb == "retire":
            return {"schedd": self._desk.retire(schedd)}
        return {"schedd": self._desk.set_closed(schedd, verb == "close")}

    def _name_of(self, uid: int) -> str:
        if self._settings.is_personal and uid == 0:
            return self._settings.account.name
        try:
            return pwd.getpwuid(uid).pw_name
        except KeyError:
            raise KunturError(f"user id {uid} has no name on this host") from None

    def _checked(self, user: str) -> str:
        settings = self._settings
        if not is_user_name(user):
            raise BadInputError(f"{user!r} cannot be a user's name")
        own = [] if settings.is_personal else ["root", settings.account.name]
        if user in own or any(fnmatchcase(user, pattern) for pattern in settings.config.exempt):
            raise BadInputError(f"{user} is not assigned a schedd; name a user")
        if user not in self._known.users and not account_exists(user):
            raise BadInputError(f"there is no user {user}")
        return user

    def _allow_move(self, uid: int) -> None:
        if not self._settings.config.users_may_move:
            raise KunturError("only an admin may move users here")
        with self._lock:
            if self._minute != (minute := int(time.monotonic() / 60)):
                self._moves, self._minute = Counter(), minute
            self._moves[uid] += 1
            if self._moves[uid] > _MOVES_A_MINUTE:
                raise KunturError(f"you may move {_MOVES_A_MINUTE} times a minute")


def _shown(user: str, assignment: Assignment | None) -> dict[str, object]:
    return {
        "user": user,
        **(assignment._asdict() if assignment else {"current": None, "old": (), "since": 0}),
    }


def _reply(line: socket.socket, outcome: object) -> None:
    reply = {"answer": outcome}
    if isinstance(outcome, Exception):
        reply = {"error": str(outcome), "status": getattr(outcome, "exit_status", 1)}
    with line, contextlib.suppress(OSError):
        line.sendall(json.dumps(reply).encode())
