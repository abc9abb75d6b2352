# Sourced by the other scripts. Installs what is missing, and says what it installs.
# What does not come from the system's package manager goes into .tools/ and .venv/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=$PWD/.tools
export PATH=$PWD/.venv/bin:$PATH:$tools/bin:$tools/conda/bin:/usr/sbin
export PYTHONPATH=$PWD
# Model downloads pass this timeout to epoll (through httpcore2 2.19), which overflows past 24 days.
((${HF_HUB_ETAG_TIMEOUT:-0} < 2000000)) || export HF_HUB_ETAG_TIMEOUT=2000000

has() { command -v "$1" >/dev/null; }
say() { echo "setup: $*" >&2; }

from_apt() {
  local as_root=()
  has apt-get || return 1
  if ((EUID != 0)); then
    has sudo || return 1
    as_root=(sudo)
  fi
  say "installing $1 with apt-get"
  ${as_root[@]+"${as_root[@]}"} sh -c 'apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"' sh $1 >/dev/null
}

from_brew() {
  has brew && say "installing $1 with Homebrew" && brew install -q "$1"
}

from_conda() {
  local conda action=create
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  [[ -n $conda ]] || return 1
  [[ -d $tools/conda ]] && action=install
  say "installing $1 from conda-forge into .tools/"
  "$conda" "$action" -qy -p "$tools/conda" --override-channels -c conda-forge "$1" >/dev/null
}

from_other() {
  local manager
  for manager in "dnf install -qy" "apk add -q" "pacman -S --noconfirm" "zypper -qn install"; do
    has "${manager%% *}" || continue
    say "installing $1 with ${manager%% *}"
    if ((EUID == 0)); then $manager "$1"; else sudo $manager "$1"; fi
    return
  done
  return 1
}

# need PROGRAM DEBIAN_PACKAGE CONDA_PACKAGE OTHER_PACKAGE
need() {
  has "$1" || from_apt "$2" || from_brew "$4" || from_conda "$3" || from_other "$4" || {
    say "$1 is missing, and no package manager here could install it."
    exit 1
  }
}

if ! uv --version >/dev/null 2>&1; then
  say "installing uv into .tools/"
  if ! python3 -m pip --version >/dev/null 2>&1; then
    python3 -m venv "$tools/pip" >/dev/null 2>&1 || from_apt python3-pip
  fi
  "$(command -v "$tools/pip/bin/python" python3 | head -n 1)" -m pip install -q \
    --disable-pip-version-check --upgrade --target "$tools/uv" uv 2>&1 | grep -v "as the 'root'" >&2 || true
  export PATH=$tools/uv/bin:$PATH
  mkdir -p "$tools/bin" && ln -sf "$tools/uv/bin/uv" "$tools/bin/uv"
fi
has valkey-server || need redis-server redis-server redis-server redis
[[ -d .venv ]] || say "installing Python $(<.python-version) and the packages of uv.lock into .venv/"
uv sync -q --locked --compile-bytecode
