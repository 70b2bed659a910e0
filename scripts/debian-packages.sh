#!/bin/sh
# Installs those of the named Debian packages that are missing. For anyone but root it does nothing.
# A name that ends in ? is one that not every release has.
set -eu
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then exit 0; fi
missing=
for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "${package%\?}" 2>/dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0
apt-get update -qq || true # one broken source need not stop us
set --
set -f
for package in $missing; do
    [ "$package" = "${package%\?}" ] || apt-get install --simulate "${package%\?}" >/dev/null 2>&1 || continue
    set -- "$@" "${package%\?}"
done
[ $# -gt 0 ] || exit 0
echo "Installing $*"
# The tests start their own servers, on loopback. The packages' own are not to start now.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod 755 $policy
fi
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
