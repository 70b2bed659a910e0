#!/bin/sh
# Prints the path of an Apptainer for the tests: the installed one, or conda-forge's in the user's cache.
# Neither Debian 12 nor 13 has a package of it.
set -eu
command -v apptainer && exit
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kuntur/apptainer
if [ ! -e "$prefix/.complete" ]; then
    conda=$(PATH=$PATH:/usr/local/bin:$HOME/.local/bin && command -v micromamba || command -v mamba || command -v conda) || {
        echo "install apptainer, or micromamba to fetch it" >&2
        exit 1
    }
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge apptainer >&2
    touch "$prefix/.complete"
fi
echo "$prefix/bin/apptainer"
