"""The store in ZooKeeper: ROOT/users/NAME/{current,old}, and ROOT/closed/SCHEDD."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from kazoo.client import KazooClient
from kazoo.exceptions import KazooException, NoAuthError, NodeExistsError, NoNodeError
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.security import OPEN_ACL_UNSAFE, READ_ACL_UNSAFE, make_digest_acl

from kuntur.core.errors import KunturError
from kuntur.policy.schedds.config import ZooKeeperConfig
from kuntur.policy.schedds.known import Assignment, Known, is_user_name, parsed
from kuntur.policy.schedds.settings import password_in
from kuntur.policy.schedds.store import Change

_BATCH = 250  # users whose requests are in flight at once
_ATTEMPTS = 5
_PARTS = ("current", "old")


class _Record(NamedTuple):
    assignment: Assignment | None
    versions: tuple[int | None, ...]  # of the parts; None for one that is missing
    has_parent: bool


_NO_RECORD = _Record(None, (None, None), has_parent=False)


class ZooKeeperStore:
    def __init__(
        self, config: ZooKeeperConfig, known: Known, timeout: float, on_news: Callable[[], None]
    ) -> None:
        logging.getLogger("kazoo").setLevel(logging.CRITICAL)  # it tells of every retry
        self._config, self._known, self._timeout, self._on_news = config, known, timeout, on_news
        self._users, self._closed = f"{config.root}/users", f"{config.root}/closed"
        self._client: Any = None
        self._is_sound = False
        self._listed = set[str]()
        self._news = set[str]()  # paths; kazoo's thread adds them
        self._unread = dict[str, None]()  # users, the most urgent last

    def refresh(self) -> bool:
        with self._session() as client:
            while self._news:
                path = self._news.pop()
                if path == self._closed:
                    self._known.closed = frozenset(self._wait(client.get_children_async(path, self._watch)))
                elif path == self._users:
                    self._list_users()
                else:
                    self._queue([unquote(path.split("/")[-2])])
            self._read([self._unread.popitem()[0] for _ in range(min(len(self._unread), _BATCH))])
        return bool(self._unread)

    def change(self, changes: Mapping[str, Change]) -> None:
        with self._session():
            self._change(changes)

    def set_closed(self, schedd: str, closed: bool) -> None:
        with self._session() as client, contextlib.suppress(NodeExistsError, NoNodeError):
            path = f"{self._closed}/{schedd}"
            self._wait(client.create_async(path) if closed else client.delete_async(path))
        self._known.closed = self._known.closed | {schedd} if closed else self._known.closed - {schedd}

    def disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.stop()
            client.close()

    @contextlib.contextmanager
    def _session(self) -> Iterator[Any]:
        """Any trouble ends it. A new one has all its watches, and is taken even by servers that lost their data."""
        try:
            if not self._is_sound:
                self._connect()
            yield self._client
        except (KazooException, KazooTimeoutError, OSError) as error:
            self._is_sound = False
            if isinstance(error, OSError):
                raise
            servers = ",".join(self._config.servers)
            if isinstance(error, NoAuthError):
                raise KunturError(
                    f"ZooKeeper at {servers} refuses this host; check its password_file"
                ) from None
            raise KunturError(f"ZooKeeper at {servers} does not answer") from None

    def _connect(self) -> None:
        self.disconnect()
        config, identity, acl = self._config, [], OPEN_ACL_UNSAFE
        if config.password_file:
            password = password_in(config.password_file)
            identity = [("digest", f"{config.user}:{password}")]
            acl = [make_digest_acl(config.user, password, all=True), *READ_ACL_UNSAFE]
        self._client = client = KazooClient(
            list(config.servers), self._timeout, default_acl=acl, auth_data=identity
        )
        connected = client.start_async()
        if not connected.wait(self._timeout):
            raise KazooTimeoutError
        self._is_sound = True
        client.add_listener(self._lose_session)
        steps = config.root.split("/")
        for path in (*("/".join(steps[:n]) for n in range(2, len(steps) + 1)), self._users, self._closed):
            if not self._wait(client.exists_async(path)):
                with contextlib.suppress(NodeExistsError):
                    self._wait(client.create_async(path))
        if identity and self._wait(client.get_acls_async(config.root))[0] == OPEN_ACL_UNSAFE:
            self._seal([self._users, self._closed], acl)
            self._wait(client.set_acls_async(config.root, acl))  # last, as the sign that all is done
        self._restore()
        self._listed = set()
        self._queue(self._known.users)
        self._news |= {self._users, self._closed}

    def _restore(self) -> None:
        """Users whom this host knows and the store does not: it is new, or has lost them."""
        stored = set(map(unquote, self._wait(self._client.get_children_async(self._users))))
        with contextlib.suppress(NoAuthError):  # a host without the password can still follow
            for users in _batches(self._known.users.keys() - stored):
                wanted = {user: self._known.users[user] for user in users}
                commits = {user: self._commit(user, _NO_RECORD, each) for user, each in wanted.items()}
                for user, commit in commits.items():
                    self._landed(user, wanted[user], commit)  # or else another host was quicker

    def _seal(self, paths: list[str], acl: object) -> None:
        """Nodes from before there was a password."""
        for batch in _batches(paths):
            sealed = [self._client.set_acls_async(path, acl) for path in batch]
            listings = [self._client.get_children_async(path) for path in batch]
            for each in sealed:
                self._wait(each)
            self._seal(
                [
                    f"{path}/{name}"
                    for path, each in zip(batch, listings, strict=True)
                    for name in self._wait(each)
                ],
                acl,
            )

    def _lose_session(self, _: object) -> None:
        self._is_sound = False
        self._on_news()

    def _watch(self, event: Any) -> None:
        if event.path:
            self._hear_of(event.path)

    def _hear_of(self, path: str) -> None:
        self._news.add(path)
        self._on_news()

    def _list_users(self) -> None:
        listed = set(self._wait(self._client.get_children_async(self._users, self._watch)))
        self._queue(map(unquote, listed ^ self._listed))
        self._listed = listed

    def _queue(self, users: Iterable[str]) -> None:
        for user in filter(is_user_name, users):
            self._unread.pop(user, None)
            self._unread[user] = None

    def _read(self, users: list[str]) -> dict[str, _Record]:
        asked = {
            user: [self._client.get_async(path, self._watch) for path in self._paths(user)] for user in users
        }
        nodes = {user: list(map(self._node, answers, self._paths(user))) for user, answers in asked.items()}
        parents = {
            user: self._client.exists_async(self._parent(user))
            for user, parts in nodes.items()
            if not parts[0][1]
        }
        records = {}
        for user, ((current, made), (old, kept)) in nodes.items():
            assignment = parsed(current, old, made.last_modified) if made else None
            versions = made and made.version, kept and kept.version
            records[user] = _Record(assignment, versions, bool(made or self._wait(parents[user])))
            self._known.learn(user, assignment)
        return records

    def _node(self, answer: Any, path: str) -> tuple[str, Any]:
        try:
            data, facts = self._wait(answer)
        except NoNodeError:
            # Only this call watches a node that is not there.
            appeared = self._client.exists_async(path, self._watch)
            appeared.rawlink(lambda result: self._hear_of(path) if result.value else None)
            return "", None
        return (data or b"").decode(errors="replace"), facts

    def _change(self, changes: Mapping[str, Change]) -> None:
        for users in _batches(changes):
            for _ in range(_ATTEMPTS):
                commits = {}
                for user, record in self._read(users).items():
                    if (wanted := changes[user](record.assignment)) and wanted != record.assignment:
                        commits[user] = wanted, self._commit(user, record, wanted)
                users = [
                    user
                    for user, (wanted, commit) in commits.items()
                    if not self._landed(user, wanted, commit)
                ]
                if not users:
                    break
            else:
                raise KunturError(f"ZooKeeper did not take the change for {users[0]}; try again")

    def _commit(self, user: str, was: _Record, wanted: Assignment) -> Any:
        paths, transaction = self._paths(user), self._client.transaction()
        if not was.has_parent:
            transaction.create(self._parent(user), b"", self._client.default_acl)
        stays = was.assignment and was.assignment.current == wanted.current
        for path, version, text in zip(
            paths, was.versions, (wanted.current, " ".join(wanted.old)), strict=True
        ):
            if version is None:
                transaction.create(path, text.encode(), self._client.default_acl)
            elif stays and path == paths[0]:  # its time is that of the assignment
                transaction.check(path, version)
            else:
                transaction.set_data(path, text.encode(), version)
        return transaction.commit_async()

    def _landed(self, user: str, wanted: Assignment, commit: Any) -> bool:
        errors = [result for result in self._wait(commit) if isinstance(result, Exception)]
        if refusal := next((error for error in errors if isinstance(error, NoAuthError)), None):
            raise refusal
        if not errors:
            self._known.learn(user, wanted)
        return not errors

    def _parent(self, user: str) -> str:
        return f"{self._users}/{quote(user, safe='@$')}"

    def _paths(self, user: str) -> list[str]:
        return [f"{self._parent(user)}/{part}" for part in _PARTS]

    def _wait(self, answer: Any) -> Any:
        return answer.get(timeout=self._timeout)


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(names)
    while batch := list(itertools.islice(rest, _BATCH)):
        yield batch
