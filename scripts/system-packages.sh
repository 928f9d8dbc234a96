#!/bin/sh
# On Debian and Ubuntu, install Qt's libraries and Python's venv module as root, or print the command that does.
# Usage: system-packages.sh PYTHON
set -eu
command -v dpkg-query >/dev/null || exit 0

required="libdbus-1-3 libegl1 libfontconfig1 libgl1 libglib2.0-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0
    libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0 libxkbcommon-x11-0
    fonts-dejavu-core"
"$1" -c 'import ensurepip' 2>/dev/null ||
    required="$required $("$1" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"

missing=""
for package in $required; do
    # Newer releases add "t64" to some names, and still answer to the old ones in apt.
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" "${package}t64" 2>/dev/null |
        grep -qx installed || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
else
    echo "Some system packages are missing. Run this, then run make again:" >&2
    echo "  sudo apt-get update && sudo apt-get install$missing" >&2
    exit 1
fi
