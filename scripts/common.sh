# shellcheck shell=bash
# What the scripts share. Sourcing it sets `root` to the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Keeps the compiler's cache valid for a checkout in another folder.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

# Installs those of the named Debian packages that are missing.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "not Debian or Ubuntu: make sure that you have the like of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "error: packages are missing, and there is no sudo" >&2
      echo "hint: as root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2 || echo "warning: apt-get update failed; trying the lists at hand" >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

install_build_packages() {
  install_packages g++ cmake ninja-build pkg-config ccache doctest-dev libcfitsio-dev libcli11-dev libfmt-dev \
    libhwloc-dev libopenblas0 libpcap-dev nlohmann-json3-dev libaravis-dev libusb-1.0-0-dev libibverbs-dev \
    librdmacm-dev ibverbs-providers libcpp-httplib-dev libxxhash-dev libeigen3-dev libpng-dev zlib1g-dev \
    libopenmpi-dev openmpi-bin libscalapack-openmpi-dev libhdf5-dev libmatio-dev libstb-dev libtiff-dev
}

python_environment=${XDG_CACHE_HOME:-$HOME/.cache}/tau0/python

# Makes that environment, or brings it up to date.
install_python_packages() {
  local requirements=$root/tests/python/requirements.txt
  cmp -s "$requirements" "$python_environment/requirements.txt" && "$python_environment/bin/python" -c '' && return
  install_packages python3 python3-venv
  echo "installing the tests' Python packages into $python_environment" >&2
  "$python_environment/bin/python" -m pip --version &>/dev/null || python3 -m venv --clear "$python_environment"
  "$python_environment/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" >&2
  cp "$requirements" "$python_environment/"
}

# The build folder for a sanitizer list such as "address,undefined", or for none.
build_folder() {
  echo "$root/build${1:+-${1%%,*}}"
}

# Installs what a build needs and runs CMake, as the variables of scripts/build say.
configure_build() {
  install_build_packages
  local sanitize=${TAU0_SANITIZE:-} nvcc cuda=OFF
  local options=(-DTAU0_SANITIZE="$sanitize" -DCMAKE_BUILD_TYPE=Release ${TAU0_WERROR:+"-DTAU0_WERROR=$TAU0_WERROR"})
  if [[ -n $sanitize ]]; then options+=(-DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1"); fi
  # ThreadSanitizer cannot see the locks inside GLib, which Aravis uses.
  if [[ $sanitize == *thread* ]]; then options+=(-DTAU0_GIGE=OFF); fi
  if command -v ccache >/dev/null; then options+=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache); fi

  nvcc=$(command -v "${CUDACXX:-nvcc}" || true)
  if [[ ${TAU0_CUDA:-ON} == OFF || -n $sanitize ]]; then
    echo "CUDA is turned off: building the CPU engine alone" >&2
  elif [[ -z $nvcc ]]; then
    echo "nvcc is not on the PATH: building the CPU engine alone" >&2
  elif ! "$nvcc" --version | grep -E 'release (1[2-9]|[2-9][0-9])' >/dev/null; then
    echo "nvcc is not that of CUDA 12 or later: building the CPU engine alone" >&2
  else
    cuda=ON
  fi
  cmake -S "$root" -B "$(build_folder "$sanitize")" -G Ninja --log-level=WARNING --no-warn-unused-cli "${options[@]}" \
    -DTAU0_CUDA=$cuda >&2
}

# Runs ctest in a build folder, and then says why any test was skipped. Usage: run_ctest FOLDER [CTEST OPTION...]
run_ctest() {
  local status=0
  ctest --test-dir "$1" --output-on-failure --no-tests=error "${@:2}" || status=$?
  grep -ah '^skipped: ' "$1/Testing/Temporary/LastTest.log" 2>/dev/null | sort -u || true
  return $status
}
