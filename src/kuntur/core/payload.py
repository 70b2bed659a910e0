"""What a VO adds to its pilots. It travels in each request, so anything long is a file that it names by hash."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Payload:
    files: tuple[str, ...] = ()  # the SHA-256 of each that must be on the factory's shelf; first, their index
    seconds: int = 0  # the longest that its scripts and checks take
