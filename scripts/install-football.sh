#!/usr/bin/env bash
# Installs Google Research Football for the given Python. The wheel is built once, and then reused.
set -euo pipefail

VERSION=2.10.2
DEBIAN_PACKAGES=(
    cmake build-essential python3-dev libgl1-mesa-dev libgl1-mesa-dri libegl1-mesa-dev
    libsdl2-dev libsdl2-image-dev libsdl2-ttf-dev libsdl2-gfx-dev
    libboost-python-dev libboost-thread-dev libboost-filesystem-dev libboost-system-dev
)
# Not the wheel's own list: that omits six, and asks for pygame, which would overwrite mpe2's pygame-ce.
PYTHON_PACKAGES=(six psutil absl-py opencv-python-headless)
# The engine spreads its vector arithmetic over many files, which only the linker can inline. None of these flags
# changes a result. -gtoggle undoes the -g in the engine's own flags.
ENGINE_FLAGS="-flto=auto -fvisibility=hidden -fno-math-errno -DNDEBUG -gtoggle"
CACHE="${XDG_CACHE_HOME:-$HOME/.cache}/entity-marl"
CONSTRAINTS="$(dirname "$0")/../constraints.txt"

fail() {
    echo "install-football: $*" >&2
    exit 1
}

minor_version() {
    "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])'
}

install_debian_packages() {
    local package missing=() as_root=()
    for package in "${DEBIAN_PACKAGES[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || fail "there is no sudo. As root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "Installing Debian packages: ${missing[*]}"
    "${as_root[@]}" apt-get update
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}"
}

require_system_version() {
    local system
    system=$(minor_version /usr/bin/python3)
    [[ $minor == "$system" ]] ||
        fail "$python is Python $minor, but the engine links the system's Boost.Python, which is for $system." \
            "Make the environment with Python $system."
}

build_wheel() (
    echo "Building gfootball $VERSION into $CACHE. This takes about 10 CPU-minutes, once."
    mkdir -p "$CACHE"
    # On the cache's file system, so that the wheel arrives whole, by a rename.
    work=$(mktemp -d "$CACHE/build.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    "$python" -m venv "$work/venv"
    # Activated, because the engine's build script runs whichever python3 is first on PATH.
    source "$work/venv/bin/activate"
    python -m pip install setuptools wheel psutil
    # Without the cache of pip, which would hand back a wheel built with other flags.
    CXXFLAGS="$ENGINE_FLAGS ${CXXFLAGS:-}" python -m pip wheel --no-cache-dir --no-build-isolation --no-deps "gfootball==$VERSION" -w "$work"
    mv "$work/${wheel##*/}" "$wheel"
)

(($# == 1)) || fail "give the Python to install for, as in: $0 .venv/bin/python"
python=$1
command -v "$python" >/dev/null || fail "there is no Python at $python."
command -v apt-get >/dev/null ||
    fail "this script needs apt-get (Debian or Ubuntu). docs/football.md lists what to install elsewhere."
minor=$(minor_version "$python")
wheel="$CACHE/gfootball-$VERSION-cp${minor/./}-cp${minor/./}-linux_$(uname -m).whl"

# Refuse before installing anything, unless the system's Python is itself among the missing packages.
[[ ! -x /usr/bin/python3 ]] || require_system_version
install_debian_packages
require_system_version
[[ -f $wheel ]] || build_wheel

"$python" -m pip install -c "$CONSTRAINTS" "${PYTHON_PACKAGES[@]}"
# gym's own list adds only gym-notices, which would print a warning whenever SB3 is imported.
"$python" -m pip install --no-deps gym==0.26.2 "$wheel"
if ! report=$("$python" -c 'import gfootball.env' 2>&1); then
    echo "$report" >&2
    fail "the engine doesn't load. If the system was upgraded, delete $wheel, uninstall gfootball and run this again."
fi
echo "Google Research Football $VERSION is installed."
