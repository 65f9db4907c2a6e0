#!/usr/bin/env bash
# Builds Ziggs on Debian or Ubuntu, and first installs whatever is missing. The compiler must be GCC 16 or later.
#
#   tools/setup.sh demo [CMAKE_OPTION...]   then compiles a shipped pattern and tunes it
#   tools/setup.sh test [CMAKE_OPTION...]   then runs the tests
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv=$PWD/.venv

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here, so nothing is installed. The build needs the likes of: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || sudo=(sudo)
  # An unrelated repository that is down should not stop the install.
  "${sudo[@]}" apt-get update || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}"
}

# Python packages go into the project's own .venv, never into the system.
install_python_packages() {
  if [[ ! -x $venv/bin/pip ]]; then
    install_packages python3 python3-venv
    python3 -m venv "$venv"
  fi
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# NVIDIA's wheels hold all that the GPU parts need of the CUDA Toolkit: cuda.h, nvrtc.h and NVRTC itself.
# They stay apart from the other packages, since PyTorch pins other versions of them.
install_cuda() {
  install_python_packages --upgrade --target "$venv/cuda" 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cuda-runtime==13.0.*'
  cmake -B build -DZIGGS_CUDA_ROOT="$venv/cuda/nvidia/cu13"
}

configure() {
  install_packages ca-certificates g++ cmake ninja-build pkg-config zlib1g-dev libzip-dev libxxhash-dev libeigen3-dev \
    nlohmann-json3-dev libcli11-dev libspdlog-dev catch2
  PATH=$venv/bin:$PATH
  if ! printf 'cmake version 4.4\n%s\n' "$(cmake --version | head -n 1)" | sort -C -V; then
    install_python_packages 'cmake>=4.4'
    hash -r
  fi
  # Unlike -G, the variable leaves a build directory that has another generator alone.
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S . -B build "$@"
  if grep -q '^ZIGGS_CUDA_MISSING' build/CMakeCache.txt; then install_cuda; fi
}

main() {
  case ${1:-} in
    demo)
      configure "${@:2}"
      cmake --build build --parallel "$(nproc)" --target ziggs-sched ziggs-tune
      build/bin/ziggs-sched compile patterns/bigbird.json
      build/bin/ziggs-tune patterns/bigbird.json
      build/bin/ziggs-sched show schedules/bigbird.zsched -o schedules/bigbird.html
      ;;
    test)
      install_python_packages -r tests/requirements.txt
      # The tests build the wheel too, which then takes most of its objects from the cache.
      install_packages ccache
      if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD; fi
      configure -DZIGGS_TESTS=ON "${@:2}"
      cmake --build build --parallel "$(nproc)"
      ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)"
      ;;
    *)
      echo "usage: tools/setup.sh demo|test [CMAKE_OPTION...]" >&2
      exit 2
      ;;
  esac
}

# .ci/run sources this file for the installers.
if [[ ${BASH_SOURCE[0]} == "$0" ]]; then main "$@"; fi
