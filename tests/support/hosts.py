"""Two hosts, as network namespaces joined by a cable."""

import contextlib
import secrets
import subprocess

HUB, WORKER = "10.99.0.1", "10.99.0.2"


def _run(*argv, **options):
    subprocess.run(argv, check=True, capture_output=True, text=True, **options)


def _on(namespace):
    return ["nsenter", f"--net=/run/netns/{namespace}"]


@contextlib.contextmanager
def two_hosts():
    """Yields, for the hub and for the worker, the words that run a command there."""
    hub, worker = (f"kuntur-{secrets.token_hex(3)}" for _ in range(2))
    with contextlib.ExitStack() as stack:
        for name in hub, worker:
            _run("ip", "netns", "add", name)
            stack.callback(_run, "ip", "netns", "delete", name)
        _run(
            "ip",
            "link",
            "add",
            "cable",
            "netns",
            hub,
            "type",
            "veth",
            "peer",
            "name",
            "cable",
            "netns",
            worker,
        )
        for name, address in (hub, HUB), (worker, WORKER):
            _run(*_on(name), "ip", "address", "add", f"{address}/24", "dev", "cable")
            for device in "lo", "cable":
                _run(*_on(name), "ip", "link", "set", device, "up")
        yield _on(hub), _on(worker)


def refuse_inbound(on_host, but_port):
    """What a node behind NAT is like, but for its batch system."""
    rules = f"""table inet nat_like {{ chain input {{
        type filter hook input priority 0; policy drop;
        iif lo accept; ct state established,related accept; tcp dport {but_port} accept;
    }}; }}"""
    _run(*on_host, "nft", "-f", "-", input=rules)
