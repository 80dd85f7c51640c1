#!/usr/bin/env bash
# Installs the committed package into new environments outside the checkout, and runs
# `gamedyn demo` in each: from a built wheel; from a git URL; with every dependency at its declared
# floor; and as in a hosted notebook, whose jax must stay in place.
#
#   benchmarks/install_check.sh python3.11 python3.12 python3.13
#
# DEMO_OPTIONS="--players 60 --epochs 1" makes the demo smaller, and CHECKS="floors" picks checks.
# The floors are for the oldest supported Python.
set -euo pipefail

if [ $# -eq 0 ]; then
    echo "Usage: $0 PYTHON..." >&2
    exit 2
fi
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
url="git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH JAX_COMPILATION_CACHE_DIR
export PIP_DISABLE_PIP_VERSION_CHECK=1

"$1" -m venv "$scratch/builder"
"$scratch/builder/bin/pip" wheel --quiet --no-deps --wheel-dir "$scratch" "$url"
wheel=$(echo "$scratch"/gamedyn_jax-*.whl)

floors=$(git -C "$checkout" show HEAD:pyproject.toml |
    sed -nE '/^dependencies/,/^]/s/^ *"([a-z0-9_-]+)>=([0-9.]+).*/\1==\2/p')

install_wheel() { bin/pip install --quiet "$wheel"; }
install_url() { bin/pip install --quiet "$url"; }
# shellcheck disable=SC2086
install_floors() { bin/pip install --quiet "$wheel" $floors; }
install_notebook() {
    local jax
    jax=$(grep '^jax==' <<<"$floors")
    bin/pip install --quiet "$jax" && bin/pip freeze | grep '^jax\(lib\)\?==' >before || return
    bin/pip install --quiet "$wheel" "$jax" && bin/pip freeze | grep '^jax\(lib\)\?==' | cmp - before
}

# Each check has its own home for compiled programs, so that every demo starts cold.
check() (
    place=$scratch/check
    rm -rf "$place" && "$1" -m venv "$place" && cd "$place" || exit
    "install_$2" && bin/pip check || exit
    started=$SECONDS
    # shellcheck disable=SC2086
    XDG_CACHE_HOME=$place/cache bin/gamedyn demo --out out ${DEMO_OPTIONS:-} || exit
    test -s out/forecast/report.html && test -s out/levels/report.html || exit
    echo "$(bin/python --version), $(bin/pip freeze | grep '^jax=='), demo in $((SECONDS - started)) s"
)

status=0
for python in "$@"; do
    for source in ${CHECKS:-wheel url floors notebook}; do
        if check "$python" "$source" >"$scratch/log" 2>&1; then
            echo "ok      $source: $(tail -n 1 "$scratch/log")"
        else
            echo "FAILED  $source: $python"
            tail -n 30 "$scratch/log"
            status=1
        fi
    done
done
exit $status
