"""The few calls into MIT's GSS-API library that Kuntur needs.

The producer carries this file, so it uses only the standard library of Python 3.9.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p

_LIBRARY = ctypes.CDLL("libgssapi_krb5.so.2")
_KRB5, _ONLY_KRB5, _PRINCIPAL = (
    c_void_p.in_dll(_LIBRARY, name)
    for name in ("gss_mech_krb5", "gss_mech_set_krb5", "GSS_KRB5_NT_PRINCIPAL_NAME")
)
_INITIATE, _ACCEPT = 1, 2
_DELEGATE, _MUTUAL, _IN_ORDER_AND_SEALED = 1, 2, 4 | 8 | 16 | 32
_ERRORS = 0xFFFF0000


class GssError(OSError):
    """In the library's words."""


class _Buffer(ctypes.Structure):
    _fields_ = (("length", c_size_t), ("value", c_void_p))

    @classmethod
    def of(cls, data: bytes) -> _Buffer:
        return cls(len(data), ctypes.cast(ctypes.create_string_buffer(data), c_void_p))

    def take(self) -> bytes:
        data = ctypes.string_at(self.value, self.length) if self.length else b""
        _call("release_buffer", byref(self))
        return data


class _Store(ctypes.Structure):
    _fields_ = (("count", c_uint32), ("pairs", ctypes.POINTER(c_char_p)))

    @classmethod
    def of(cls, places: dict[str, str]) -> _Store:
        words = [word.encode() for pair in places.items() for word in pair]
        return cls(len(places), (c_char_p * len(words))(*words))


def _call(name: str, *arguments: object) -> int:
    minor, text = c_uint32(), _Buffer()
    major: int = getattr(_LIBRARY, f"gss_{name}")(byref(minor), *arguments)
    if major & _ERRORS:
        code, kind = (minor.value, 2) if minor.value and major >> 16 in (7, 13) else (major, 1)
        _LIBRARY.gss_display_status(byref(minor), code, kind, None, byref(c_uint32()), byref(text))
        raise GssError(text.take().decode(errors="replace"))
    return major


class _Name:
    def __init__(self, principal: str = "") -> None:
        self.handle = c_void_p()
        if principal:
            _call("import_name", byref(_Buffer.of(principal.encode())), _PRINCIPAL, byref(self.handle))

    def __str__(self) -> str:
        text = _Buffer()
        _call("display_name", self.handle, byref(text), None)
        return text.take().decode(errors="backslashreplace")

    def __del__(self) -> None:
        if self.handle:
            _call("release_name", byref(self.handle))


class Credential:
    def __init__(self) -> None:
        self.handle = c_void_p()

    @classmethod
    def of_client(cls, principal: str = "", **places: str) -> Credential:
        """From `ccache`, filled from `client_keytab` if need be. Default: the caller's own."""
        return cls._acquire(principal, _INITIATE, places)

    @classmethod
    def of_service(cls, principal: str, keytab: str) -> Credential:
        """It keeps no list of tokens seen: its callers make a replayed one worthless."""
        return cls._acquire(principal, _ACCEPT, {"keytab": f"FILE:{keytab}", "rcache": "none:"})

    @classmethod
    def _acquire(cls, principal: str, usage: int, places: dict[str, str]) -> Credential:
        self, name, store = cls(), _Name(principal), _Store.of(places)
        result = (byref(self.handle), None, None)
        _call("acquire_cred_from", name.handle, 0, _ONLY_KRB5, usage, byref(store), *result)
        return self

    def describe(self) -> tuple[str, int]:
        """The principal that it claims to be for, and the seconds left."""
        name, seconds = _Name(), c_uint32()
        _call("inquire_cred", self.handle, byref(name.handle), byref(seconds), None, None)
        return str(name), seconds.value

    def save(self, file: str) -> None:
        store = _Store.of({"ccache": f"FILE:{file}"})
        _call("store_cred_into", self.handle, _INITIATE, _KRB5, 1, 0, byref(store), None, None)

    def __del__(self) -> None:
        if self.handle:
            _call("release_cred", byref(self.handle))


class Context:
    """One end of an authenticated exchange."""

    def __init__(self, credential: Credential) -> None:
        self._handle, self._credential, self._flags = c_void_p(), credential, c_uint32()

    def delegate(self, service: str) -> bytes | None:
        """A token that only `service` can open, with a forwarded ticket in it. None if the KDC forwarded none."""
        token = self._initiate(service, _DELEGATE, b"")
        return token if self._flags.value & _DELEGATE else None

    def greet(self, service: str, answer: bytes = b"") -> bytes:
        """First without an answer, then with that of the service, which proves who it is."""
        return self._initiate(service, _MUTUAL | _IN_ORDER_AND_SEALED, answer)

    def _initiate(self, service: str, flags: int, answer: bytes) -> bytes:
        name, token = _Name(service), _Buffer()
        given = (name.handle, _KRB5, flags, 0, None, byref(_Buffer.of(answer)))
        results = (None, byref(token), byref(self._flags), None)
        _call("init_sec_context", self._credential.handle, byref(self._handle), *given, *results)
        return token.take()

    def accept(self, token: bytes) -> tuple[str, bytes, Credential | None]:
        """Who sent it, the answer for them, and what they delegated."""
        name, answer, delegated = _Name(), _Buffer(), Credential()
        given = (self._credential.handle, byref(_Buffer.of(token)), None)
        results = (byref(name.handle), None, byref(answer), None, None, byref(delegated.handle))
        is_unfinished = _call("accept_sec_context", byref(self._handle), *given, *results)
        reply = answer.take()
        if is_unfinished:
            raise GssError("not a whole Kerberos token")
        return str(name), reply, delegated if delegated.handle else None

    def seal(self, message: bytes) -> bytes:
        token = _Buffer()
        _call("wrap", self._handle, 1, 0, byref(_Buffer.of(message)), None, byref(token))
        return token.take()

    def open(self, token: bytes) -> bytes:
        message, was_sealed = _Buffer(), c_int()
        given = (byref(_Buffer.of(token)), byref(message), byref(was_sealed), None)
        is_out_of_order = _call("unwrap", self._handle, *given)
        data = message.take()
        if is_out_of_order or not was_sealed:
            raise GssError("a message was repeated, or not encrypted")
        return data

    def __del__(self) -> None:
        if self._handle:
            _call("delete_sec_context", byref(self._handle), None)
