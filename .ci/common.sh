# What each script here starts with. It goes to the root of the checkout, and makes a scratch folder that is removed at
# the end. Kernels are cached in that folder, unless NUMTENSOR_CACHE_DIR names another.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source .ci/together.sh
source .ci/find_python.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH
export NUMTENSOR_CACHE_DIR="${NUMTENSOR_CACHE_DIR:-$scratch/kernels}" PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1

step() { printf '\n=== %s (at %d s)\n' "$1" "$SECONDS"; }

# new_environment NAME EXTRAS installs the checkout with these extras in $scratch/NAME.
new_environment() {
    python3 -m venv "$scratch/$1"
    "$scratch/$1/bin/pip" install --no-compile ".[$2]"
}

# Runs benchmarks once, on the installed package. asv keeps its description of the machine in the home folder.
try_benchmarks() {
    HOME="$scratch" asv machine --yes > /dev/null
    HOME="$scratch" asv run --python=same --quick --dry-run --show-stderr "$@"
}
