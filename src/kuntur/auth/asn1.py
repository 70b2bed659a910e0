"""The structures of RFC 3820 proxies and VOMS attributes (GFD.182) that asn1crypto lacks."""

from typing import Any, ClassVar

from asn1crypto import cms, core, x509

PROXY_INFO = "1.3.6.1.5.5.7.1.14"
INHERIT_ALL = "1.3.6.1.5.5.7.21.1"
INDEPENDENT = "1.3.6.1.5.5.7.21.2"
LIMITED = "1.3.6.1.4.1.3536.1.1.1.9"
VOMS_FQANS = "1.3.6.1.4.1.8005.100.100.4"
VOMS_EXTENSION = "1.3.6.1.4.1.8005.100.100.5"
VOMS_SIGNERS = "1.3.6.1.4.1.8005.100.100.10"

Fields = list[tuple[Any, ...]]


class ProxyPolicy(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar[Fields] = [
        ("language", core.ObjectIdentifier),
        ("policy", core.OctetString, {"optional": True}),
    ]


class ProxyInfo(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar[Fields] = [("path_length", core.Integer, {"optional": True}), ("policy", ProxyPolicy)]


def _nested_list_of(item: type) -> Any:
    inner = type("List", (core.SequenceOf,), {"_child_spec": item})
    return type("Lists", (core.SequenceOf,), {"_child_spec": inner})


AttributeCertificates = _nested_list_of(cms.AttributeCertificateV2)
Signers = _nested_list_of(x509.Certificate)
