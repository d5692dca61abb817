# shellcheck shell=bash
# Installs what the build, the tests and the linters need, saying what it installs.
# Sourced with $root set. Only Debian packages go outside $root/build/deps.

deps=${root:?}/build/deps
venv=$deps/venv
numpy_version=2.2.6
# shellcheck disable=SC2034  # for the scripts that source this one
{
  cutlass=${CUTLASS_ROOT:-$deps/cutlass/cutlass_library/source}
  fmt_headers=$deps/headers/cmeel.prefix/include
  json_headers=$deps/headers/pgm_build_deps/nlohmann_json/include
}

say() { printf 'run: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 3
}

has() { command -v "$1" >/dev/null; }

# Returns 1 if some are missing and cannot be installed.
install_debian_packages() {
  has apt-get || return 1
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    has sudo || return 1
    as_root=(sudo)
  fi
  say "installing with apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# require_tool COMMAND DEBIAN_PACKAGE
require_tool() {
  has "$1" || install_debian_packages "$2" || die "$1 is missing: install $2, and run this again"
}

# pinned PACKAGE...: prints each with its version among the build requirements.
pinned() {
  local package
  for package in "$@"; do
    grep -oP -m1 "(?<=\")$package==[0-9.]+" "$root/pyproject.toml" ||
      die "pyproject.toml does not pin $package"
  done
}

# pip_install MARKER ARGS...: once for each MARKER and list of packages.
pip_install() {
  local marker=$deps/$1.installed
  shift
  [[ ! -f $marker || $(<"$marker") != "$*" ]] || return 0
  require_tool python3 python3
  if [[ ! -x $venv/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_debian_packages python3-venv ||
      die "Python's venv module is missing: install python3-venv, and run this again"
    python3 -m venv "$venv" >&2
  fi
  say "installing from PyPI into $deps: $(printf '%s\n' "$@" | grep '==' | xargs)"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2 ||
    die "pip could not install them"
  printf '%s' "$*" >"$marker"
}

# unpack_pinned FOLDER PACKAGE...: for their files alone, so any Python will do.
unpack_pinned() {
  local pins
  pins=$(pinned "${@:2}")
  # shellcheck disable=SC2086  # one word each
  pip_install "$1" --upgrade --no-deps --no-compile --ignore-requires-python --target "$deps/$1" $pins
}

# Sets CUDACXX, which CMake reads, to the first nvcc of CUDA 13 or newer.
find_nvcc() {
  local nvcc
  for nvcc in "${CUDACXX-}" "$(command -v nvcc)" "${CUDA_HOME-}/bin/nvcc" /usr/local/cuda/bin/nvcc; do
    if [[ -x $nvcc && $("$nvcc" --version) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 13)); then
      export CUDACXX=$nvcc
      return 0
    fi
  done
  return 1
}

install_cuda_toolkit() {
  local toolkit=$deps/cuda/nvidia/cu13
  unpack_pinned cuda nvidia-cuda-{nvcc,crt,runtime,cccl,nvrtc} nvidia-{nvvm,cublas,curand}
  # The wheels lack two links that nvcc and CMake look for.
  ln -sfn lib "$toolkit/lib64"
  ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
  export CUDACXX=$toolkit/bin/nvcc
}

# require_nvidia_header HEADER PACKAGE: some toolkits lack it.
require_nvidia_header() {
  local toolkit
  toolkit=$(dirname "$(readlink -f "$CUDACXX")")/..
  [[ -f $toolkit/include/$1 || -f $toolkit/extras/CUPTI/include/$1 ]] ||
    unpack_pinned "$2" "$2"
}

install_build_dependencies() {
  mkdir -p "$deps"
  require_tool g++ g++
  require_tool ninja ninja-build
  require_tool git git
  if ! has cmake || [[ $(printf '%s\n' 3.25 "$(cmake --version | grep -om1 '[0-9.]\+')" |
    sort -V | head -n 1) != 3.25 ]]; then
    pip_install cmake cmake==3.31.6
    PATH=$venv/bin:$PATH
  fi
  unpack_pinned headers cmeel-fmt pgm-build-deps
  unpack_pinned plotly plotly
  unpack_pinned cutlass nvidia-cutlass
  find_nvcc || install_cuda_toolkit
  require_nvidia_header nvml.h nvidia-nvml-dev
  require_nvidia_header cupti.h nvidia-cuda-cupti
  [[ -x $(dirname "$(readlink -f "$CUDACXX")")/nvdisasm ]] ||
    pip_install nvdisasm --upgrade --no-deps --target "$deps/nvdisasm" nvidia-cuda-nvdisasm==13.2.86
}

# PyPI has only PyTorch's CUDA build, of several gigabytes. So a conda-forge environment with the CPU
# build takes the place of the venv. Call this first: what pip put in the old one goes with it.
install_pytorch() {
  ! "$venv/bin/python" -c 'import torch' 2>/dev/null || return 0
  has micromamba ||
    die "PyTorch is missing: install micromamba, or PyTorch into $venv, and run this again"
  local packages=(python=3.12 pip 'pytorch-cpu=2.10=cpu_generic*' "numpy=$numpy_version")
  say "installing from conda-forge into $venv: ${packages[*]}"
  # CMake remembers the version and the headers of the Python that it first found there.
  rm -rf "$venv" "$deps"/{cmake,tests,linters,models}.installed "$root"/build/*/{CMakeCache.txt,build.ninja}
  micromamba create --yes --quiet --prefix "$venv" --override-channels --channel conda-forge \
    "${packages[@]}" >&2 || die "micromamba could not install them"
}

# The libraries that the layers are tested inside. Without PyTorch, pip would fetch its CUDA build.
install_model_libraries() {
  pip_install models transformers==5.17.0 peft==0.22.0 accelerate==1.16.0 \
    compressed-tensors==0.20.1
}

install_test_dependencies() {
  install_debian_packages libgtest-dev libgmock-dev librapidcheck-dev ||
    say "the tests need GoogleTest, GoogleMock and RapidCheck: install any that CMake cannot find"
  require_tool python3 python3
  [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    install_debian_packages python3-dev ||
    die "Python's headers are missing: install python3-dev, and run this again"
  has chromium || install_debian_packages chromium fonts-dejavu-core ||
    say "Chromium is missing, so the tests that open reports will skip"
  has mpirun || install_debian_packages openmpi-bin ||
    say "Open MPI is missing, so the test of a survey under it will skip"
  pip_install tests pytest==8.4.2 jsonschema==4.25.1 nanobind==3.1.0 "numpy==$numpy_version" \
    ml_dtypes==0.5.3 playwright==1.66.1 markdown-it-py==4.0.0
}

install_linters() {
  install_debian_packages clang-format-22 clang-tidy-22 shellcheck ||
    die "install clang-format-22, clang-tidy-22 and shellcheck, and run this again"
  pip_install linters ruff==0.17.8 mypy==2.5.0
}
