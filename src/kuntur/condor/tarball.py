"""The makers' tarball of HTCondor, from a URL or a file."""

import hashlib
import platform
from pathlib import Path

import httpx

from kuntur.condor.debian import Progress
from kuntur.core.commands import output_of
from kuntur.core.errors import KunturError

_DOWNLOADS = "https://htcss-downloads.chtc.wisc.edu/tarball/25.0/current"
_BUILDS = {
    "rhel": "AlmaLinux",
    "centos": "AlmaLinux",
    "ubuntu": "Ubuntu",
    "amzn": "AmazonLinux",
    "suse": "openSUSE",
}
_LARGEST = 2 * 1024**3


def makers_url(os_release: dict[str, str]) -> str:
    """The long-term release for this system."""
    family = [os_release.get("ID", ""), *os_release.get("ID_LIKE", "").split()]
    build = next((_BUILDS[name] for name in family if name in _BUILDS), None)
    if build is None:
        system = os_release.get("PRETTY_NAME", "this system")
        raise KunturError(f"HTCondor's makers have no build for {system}; set path or tarball under [condor]")
    version = os_release.get("VERSION_ID", "").split(".")[0]
    return f"{_DOWNLOADS}/condor-{platform.machine()}_{build}{version}-stripped.tar.gz"


def fetch_tarball(source: str, sha256: str | None, root: Path, scratch: Path, progress: Progress) -> None:
    archive = _download(source, scratch / "condor.tar", progress) if "://" in source else Path(source)
    with archive.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    if sha256 and digest != sha256.lower():
        raise KunturError(f"{source} has the SHA-256 {digest}, not the {sha256} that [condor] names")
    progress("Unpacking HTCondor", 0)
    unpacked = scratch / "unpacked"
    unpacked.mkdir()
    output_of(
        ["tar", "--extract", "--no-same-owner", "--file", archive, "--directory", unpacked], timeout=900
    )
    masters = [*unpacked.glob("*/sbin/condor_master"), *unpacked.glob("sbin/condor_master")]
    if not masters:
        raise KunturError(f"{source} is not a tarball of HTCondor: it has no sbin/condor_master")
    masters[0].parent.parent.rename(root)
    progress("Unpacking HTCondor", 1)


def _download(url: str, target: Path, progress: Progress) -> Path:
    try:
        with (
            httpx.stream("GET", url, follow_redirects=True, timeout=60) as response,
            target.open("wb") as file,
        ):
            response.raise_for_status()
            if url.startswith("https:") and response.url.scheme != "https":
                raise KunturError(f"{url} leads to {response.url}, which is not protected by TLS")
            total = int(response.headers.get("content-length", 0))
            for chunk in response.iter_raw():
                file.write(chunk)
                if file.tell() > _LARGEST:
                    raise KunturError(f"{url} is larger than 2 GB")
                progress("Downloading HTCondor", file.tell() / total if total else 0)
    except httpx.HTTPError as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise KunturError(f"cannot download {url}: {cause}") from None
    return target
