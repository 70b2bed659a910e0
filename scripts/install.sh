#!/bin/sh
# Makes .venv, and installs the requirement $1 into it. PYTHON names the interpreter to use.
set -eu
cd "$(dirname "$0")/.."
# Root's pilots run under another account, which needs a Python outside root's home.
scripts/debian-packages.sh python3 python3-venv ca-certificates

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    echo "Kuntur needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python3" >&2
    exit 1
}

# Without python3-venv, which only root can install, a new environment has no pip. Take Debian's, unpacked.
add_pip() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mkdir "$scratch/partial"
    set -- -qq -o Dir::State::Lists="$scratch" -o Dir::Cache="$scratch" -o Debug::NoLocking=true
    apt-get "$@" update 2>/dev/null || true
    (cd "$scratch" && apt-get "$@" download python3-pip-whl && dpkg-deb -x python3-pip-whl_*.deb .)
    set -- "$scratch"/usr/share/python-wheels/pip-*.whl
    .venv/bin/python "$1/pip" install --quiet --no-index "$1"
}

if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
    find_python
    "$python" -m venv --clear --without-pip .venv
    .venv/bin/python -m ensurepip >/dev/null 2>&1 || add_pip
fi
echo "Installing Kuntur into .venv"
.venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable "$1"
# pip does this for all but an editable package, and the services' accounts cannot write here.
.venv/bin/python -m compileall -q src
