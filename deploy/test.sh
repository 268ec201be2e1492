#!/usr/bin/env bash
# Tests deploy/ against real servers, all on loopback. `make test-deploy` runs this; arguments are passed to pytest.
# DEPLOY_PARTS selects among kubernetes, slurm and image, and the default is all three.
set -euo pipefail
cd "$(dirname "$0")/.."

tools_directory=$PWD/build/tools
export PATH=$tools_directory/bin:$PATH:/usr/sbin

has_program() {
    command -v "$1" >/dev/null
}

exit_with_error() {
    echo "deploy/test.sh: $1" >&2
    exit 1
}

install_conda_packages() {
    has_program micromamba || exit_with_error "install micromamba, or put the programs of conda-forge's $* on the PATH"
    local subcommand=create
    if [[ -d $tools_directory/conda-meta ]]; then
        subcommand=install
    fi
    micromamba $subcommand --quiet --yes --prefix "$tools_directory" --override-channels --channel conda-forge "$@"
}

prepare_kubernetes() {
    local packages=()
    has_program etcd || packages+=(etcd)
    has_program kube-apiserver || packages+=(kubernetes-server=1.34 kubernetes-client=1.34)
    has_program weed || packages+=(seaweedfs)
    if ((${#packages[@]} > 0)); then
        install_conda_packages "${packages[@]}"
    fi
    # A separate virtual environment, so that the operator's pins do not change the Dask version under test.
    if [[ ! -x $tools_directory/bin/kopf ]]; then
        python -m venv "$tools_directory/operator"
        "$tools_directory/operator/bin/pip" install --quiet --no-compile \
            dask-kubernetes==2026.3.0 kopf==1.45.2 kr8s==0.20.15
        mkdir -p "$tools_directory/bin"
        ln -sf ../operator/bin/kopf "$tools_directory/bin/kopf"
    fi
}

prepare_image() {
    ((EUID == 0)) || exit_with_error "the image test needs root; exclude it with DEPLOY_PARTS='kubernetes slurm'"
    if ! has_program buildah || ! has_program debootstrap; then
        has_program apt-get || exit_with_error "install buildah and debootstrap"
        apt-get -qq update
        apt-get -qq -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends buildah debootstrap >/dev/null
    fi
}

[[ -f ${HPDASK_TEST_DATA:-}/small.tar.xz ]] || exit_with_error "set HPDASK_TEST_DATA to the reference data directory"
test_files=()
for part in ${DEPLOY_PARTS:-image kubernetes slurm}; do
    case $part in
        kubernetes | image) "prepare_$part" ;;
        slurm) ;;
        *) exit_with_error "DEPLOY_PARTS has $part; choose among kubernetes, slurm and image" ;;
    esac
    test_files+=("tests/deploy/test_$part.py")
done
exec pytest -m deploy --numprocesses 2 --dist loadfile -rs "${test_files[@]}" "$@"
