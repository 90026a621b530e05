# What the scripts share: the packages that Temper needs, and functions that install the missing ones and build.
# It is sourced, runs on bash 3.2, writes only to standard error and leaves standard input unread.
# shellcheck shell=bash disable=SC2034

# Debian and Ubuntu. Of "a|b", either will do and the first is installed.
APT_BUILD="
  ca-certificates
  ccache
  cmake
  g++
  libboost-dev
  libcli11-dev
  libcurl4-openssl-dev|libcurl4-gnutls-dev
  libedit-dev
  libfmt-dev
  libpcre2-dev
  libssl-dev
  libutf8proc-dev
  ninja-build
  nlohmann-json3-dev
  pkg-config|pkgconf
"
# The Metal emulator's.
APT_DEV="
  clang-22
  libclang-rt-22-dev
"
APT_TEST="
  chromium
  g++-aarch64-linux-gnu
  haproxy
  libgmock-dev
  libgtest-dev
  librapidcheck-dev
  mold
  python3-dev
  python3-venv
  qemu-user
  shellcheck
"
APT_LINT="
  clang-format-22
  clang-tidy-22
"

# macOS, which brings its own compiler, libcurl and libedit.
BREW_BUILD="
  boost
  ccache
  cli11
  cmake
  fmt
  ninja
  nlohmann-json
  openssl@3
  pcre2
  pkgconf
  utf8proc
"
BREW_TEST="
  googletest
  python@3.12
  shellcheck
"

# The tests' Python packages are in tests/requirements.txt.
CLANG_MAJOR=22
LLAMA_CPP_VERSION=9222

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
BUILD=$ROOT/build
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/temper
VENV=$CACHE/venv
JOBS=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}

say() { printf '%s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }

die() {
  say "error: $*"
  exit 1
}

usage() {
  say "usage: $*"
  exit 2
}

# CUDA's and Homebrew's installers leave their folders off the PATH.
if ! has nvcc && [ -x /usr/local/cuda/bin/nvcc ]; then PATH=$PATH:/usr/local/cuda/bin; fi
if ! has brew && [ -x /opt/homebrew/bin/brew ]; then PATH=$PATH:/opt/homebrew/bin; fi

apt_get() {
  local sudo=sudo
  if [ "$(id -u)" = 0 ]; then sudo=; fi
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" </dev/null >&2
}

# apt_missing LIST prints the packages of LIST that are not installed.
apt_missing() {
  local installed entry name
  # shellcheck disable=SC2086
  installed=$(dpkg-query -W -f '<${Package} ${db:Status-Status}>' ${1//|/ } 2>/dev/null || true)
  for entry in $1; do
    for name in ${entry//|/ }; do
      case $installed in *"<$name installed>"*) continue 2 ;; esac
    done
    printf '%s ' "${entry%%|*}"
  done
}

# Packages that this release lacks (Ubuntu has no clang 22) are noted, so that they cost one search and not one a run.
apt_install() {
  local name wanted='' offered='' absent=$CACHE/apt-absent
  for name in $(apt_missing "$1"); do
    grep -qsxF "$name" "$absent" || wanted="$wanted $name"
  done
  [ -n "$wanted" ] || return 0
  if [ "$(id -u)" != 0 ] && ! has sudo; then
    say "warning: there is no sudo; as root, run: apt-get install$wanted"
    return 0
  fi
  say "Installing$wanted"
  local updated=yes
  apt_get update --error-on=any || updated=no # One broken source need not stop the others from serving.
  for name in $wanted; do
    if [ $updated = no ] || apt-cache show "$name" >/dev/null 2>&1; then
      offered="$offered $name"
    else
      say "warning: this release has no package $name"
      mkdir -p "$CACHE"
      echo "$name" >>"$absent"
    fi
  done
  [ -n "$offered" ] || return 0
  # shellcheck disable=SC2086
  apt_get install -y --no-install-recommends $offered || say "warning: could not install$offered"
}

brew_install() {
  local name prefix wanted=''
  has brew || die "Homebrew is needed on macOS: install it, then run this again"
  prefix=$(brew --prefix)
  for name in $1; do
    [ -d "$prefix/opt/$name" ] || wanted="$wanted $name"
  done
  [ -n "$wanted" ] || return 0
  say "Installing$wanted"
  # shellcheck disable=SC2086
  brew install $wanted </dev/null >&2
}

# install_packages APT_LIST BREW_LIST
install_packages() {
  if [ "$(uname)" = Darwin ]; then
    brew_install "$2"
  elif has apt-get; then
    apt_install "$1"
  fi
  { has cmake && has ninja; } || die "CMake and Ninja are missing; docs/building.md lists what to install"
}

find_python() {
  local python
  for python in python3 python3.12 python3.11 python3.13; do
    if "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  die "the tests need Python 3.11 or newer, with its venv module"
}

pip_install() { "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check "$@" </dev/null >&2; }

install_venv() {
  local python requirements=$ROOT/tests/requirements.txt
  if [ ! -x "$VENV/bin/python" ] || [ ! -x "$VENV/bin/pip" ]; then
    python=$(find_python)
    "$python" -m venv --clear "$VENV" >&2
  fi
  if ! cmp -s "$requirements" "$VENV/requirements.txt"; then
    say "Installing the tests' Python packages in $VENV"
    pip_install -r "$requirements"
    cp "$requirements" "$VENV/requirements.txt"
  fi
}

# clang_tool NAME prints the path of the system's NAME if it has the right version, or else installs the wheel's.
clang_tool() {
  command -v "$1-$CLANG_MAJOR" && return
  case $("$VENV/bin/$1" --version 2>/dev/null) in
    *"version $CLANG_MAJOR."*) ;;
    *) pip_install "$1==$CLANG_MAJOR.*" || return ;;
  esac
  echo "$VENV/bin/$1"
}

# Without it, the tests that compare against llama.cpp skip and say so.
install_llama_cpp() {
  local prefix=$CACHE/llama.cpp
  if ! has micromamba || ls "$prefix/conda-meta/llama.cpp-$LLAMA_CPP_VERSION"-* >/dev/null 2>&1; then return; fi
  say "Installing llama.cpp, as an oracle for the tests, in $prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "llama.cpp=$LLAMA_CPP_VERSION=cpu*" </dev/null >&2 || say "warning: could not install llama.cpp"
}

cached() { sed -n "s/^$1:[A-Z]*=//p" "$BUILD/CMakeCache.txt" 2>/dev/null; }

# configure [OPTION...] turns these CMake options on. Others keep their values, so that one script does not undo
# another's build.
configure() {
  local option flags='' python='' current=yes
  # CMake cannot use the cache of a checkout that has moved, or of another generator.
  if [ ! "$(cached CMAKE_HOME_DIRECTORY)" -ef "$ROOT" ] || [ "$(cached CMAKE_GENERATOR)" != Ninja ]; then
    rm -rf "$BUILD/CMakeCache.txt" "$BUILD/CMakeFiles" "$BUILD/build.ninja"
  fi
  [ -f "$BUILD/build.ninja" ] || current=no
  # The Python package is built with the tests' environment, which may have been deleted since.
  if [ "$(cached TEMPER_PYTHON)" = ON ] && [ ! -x "$(cached Python_EXECUTABLE)" ]; then
    flags=-DTEMPER_PYTHON=OFF current=no
  fi
  for option in "$@"; do
    flags="$flags -D$option=ON"
    [ "$(cached "$option")" = ON ] || current=no
    if [ "$option" = TEMPER_PYTHON ]; then python=$VENV/bin/python; fi # The one that has nanobind.
  done
  # shellcheck disable=SC2086
  [ $current = yes ] || cmake -S "$ROOT" -B "$BUILD" -G Ninja --log-level=WARNING $flags \
    ${python:+"-DPython_EXECUTABLE=$python"} </dev/null >&2
}

# Silent when there is nothing to do.
build() {
  cmake --build "$BUILD" --parallel "$JOBS" --target "$@" </dev/null |
    { grep --line-buffered -vE 'Re-checking globbed directories|^ninja: no work to do' >&2 || true; }
}
