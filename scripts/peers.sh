# shellcheck shell=bash
# Installing the peers and toolchains that the tests and the benchmarks share. Each function exports where its program is.
shopt -s extglob
cache="${XDG_CACHE_HOME:-$HOME/.cache}/surety"

# install_package WHAT DEBIAN_PACKAGES [HOMEBREW_PACKAGE]
install_package() {
    if command -v apt-get >/dev/null; then
        echo "This needs $1. Installing it with: apt-get install $2" >&2
        local sudo=sudo
        [[ $EUID -ne 0 ]] || sudo=
        $sudo apt-get update -qq
        # shellcheck disable=SC2086 # The list is meant to split.
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $2
    elif [[ -n ${3:-} ]] && command -v brew >/dev/null; then
        echo "This needs $1. Installing it with: brew install $3" >&2
        brew install "$3"
    else
        echo "This needs $1. Install it, put it on PATH, and run this again." >&2
        exit 4
    fi
}

postgres_folder() {
    local initdb
    for initdb in "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb {/opt/homebrew,/usr/local}/opt/postgresql*/bin/initdb; do
        if [[ -x $initdb ]]; then
            dirname "$initdb"
            return
        fi
    done
    return 1
}

# install_conda WHAT FOLDER PACKAGE...
install_conda() {
    local conda
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "This needs $1. Install that, or micromamba to fetch it. Until then, tests of it are skipped." >&2
        return 1
    fi
    echo "This needs $1. Installing it from conda-forge, into $cache/$2" >&2
    "$conda" create --quiet --yes --prefix "$cache/$2" --override-channels --channel conda-forge "${@:3}"
}

has_node() {
    node -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null
}

install_node_packages() {
    has_node || PATH="$cache/node/bin:$PATH"
    has_node || install_conda "Node.js 22 or later" node nodejs=22 || return 0
    hash -r
    export SURETY_TEST_NODE="$cache/node-packages"
    if ! cmp -s tests/node/package-lock.json "$SURETY_TEST_NODE/installed.json"; then
        echo "This needs oidc-provider, jco and MCP's tools. Installing them with npm, into $SURETY_TEST_NODE" >&2
        mkdir -p "$SURETY_TEST_NODE"
        cp tests/node/package.json tests/node/package-lock.json "$SURETY_TEST_NODE"
        (cd "$SURETY_TEST_NODE" && npm ci --ignore-scripts --no-audit --no-fund --loglevel error)
        cp tests/node/package-lock.json "$SURETY_TEST_NODE/installed.json"
    fi
}

install_rust_for_wasm() {
    if compgen -G "$(rustc --print sysroot)/lib/rustlib/wasm32-@(wasip2|unknown-unknown)" >/dev/null; then
        SURETY_TEST_RUST=$(dirname "$(command -v cargo)")
    else
        SURETY_TEST_RUST="$cache/rust-wasm/bin"
        [[ -x $SURETY_TEST_RUST/cargo ]] ||
            install_conda "Rust's wasm32-wasip2 target" rust-wasm rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 || return 0
    fi
    export SURETY_TEST_RUST
}

install_python_packages() {
    export SURETY_TEST_PYTHON="$cache/python/bin"
    local wanted
    wanted=$(cat tests/requirements.txt examples/tool-server/requirements.txt)
    if [[ $wanted != "$(cat "$cache/python/installed.txt" 2>/dev/null)" ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || install_package Python "python3 python3-venv" python
        echo "This needs moto, componentize-py and several SDKs. Installing them with pip, into $cache/python" >&2
        python3 -m venv --clear "$cache/python"
        "$SURETY_TEST_PYTHON/pip" install --quiet --disable-pip-version-check -r tests/requirements.txt
        echo "$wanted" >"$cache/python/installed.txt"
    fi
}

# As a user would: from the built packages.
install_sdks() {
    [[ -n ${SURETY_TEST_NODE:-} ]] || return 0
    export SURETY_TEST_SDK="$cache/sdk"
    local wanted
    wanted=$(find sdk -type f -not -path '*/__pycache__/*' -print0 | sort -z | xargs -0 cat | sha256sum)
    [[ $wanted != "$(cat "$cache/python/sdk.txt" 2>/dev/null)" || ! -d $SURETY_TEST_SDK/node_modules ]] || return 0
    echo "Building the SDKs, and installing them into $SURETY_TEST_SDK and $cache/python" >&2
    rm -rf "$SURETY_TEST_SDK"
    PYTHON="$SURETY_TEST_PYTHON/python" scripts/build-sdks "$SURETY_TEST_SDK" >/dev/null
    "$SURETY_TEST_PYTHON/pip" install --quiet --disable-pip-version-check --force-reinstall --no-deps "$SURETY_TEST_SDK"/*.whl
    "$SURETY_TEST_PYTHON/pip" install --quiet --disable-pip-version-check "$SURETY_TEST_SDK"/*.whl
    npm install --prefix "$SURETY_TEST_SDK" --ignore-scripts --no-audit --no-fund --loglevel error \
        "$SURETY_TEST_SDK"/*.tgz express@5.3.0 @types/express@5 @types/node@22 >/dev/null
    echo "$wanted" >"$cache/python/sdk.txt"
}

install_vault() {
    SURETY_TEST_VAULT=$(command -v vault || command -v bao || echo "$cache/vault/bin/vault")
    [[ -x $SURETY_TEST_VAULT ]] || install_conda "Vault or OpenBao" vault vault || return 0
    export SURETY_TEST_VAULT
}

install_opa() {
    SURETY_TEST_OPA=$(command -v opa || echo "$cache/opa/bin/opa")
    [[ -x $SURETY_TEST_OPA ]] || install_conda "Open Policy Agent" opa opa || return 0
    export SURETY_TEST_OPA
}

install_minio() {
    SURETY_TEST_MINIO=$(command -v minio || echo "$cache/minio/bin/minio")
    [[ -x $SURETY_TEST_MINIO ]] || install_conda MinIO minio minio-server || return 0
    export SURETY_TEST_MINIO
}

install_tinyproxy() {
    hash tinyproxy 2>/dev/null || install_package Tinyproxy tinyproxy-bin tinyproxy
    SURETY_TEST_TINYPROXY=$(command -v tinyproxy)
    export SURETY_TEST_TINYPROXY
}

# Installing Debian's package would start a server, so it is only unpacked.
install_promtool() {
    SURETY_TEST_PROMTOOL=$(command -v promtool || echo "$cache/prometheus/usr/bin/promtool")
    if [[ ! -x $SURETY_TEST_PROMTOOL ]]; then
        command -v apt-get >/dev/null || return 0
        echo "This needs promtool. Unpacking Debian's prometheus package into $cache/prometheus" >&2
        mkdir -p "$cache/prometheus"
        apt-cache show prometheus >/dev/null 2>&1 || install_package "the list of packages" ""
        (cd "$cache/prometheus" && apt-get download -qq prometheus && dpkg-deb --extract ./*.deb . && rm ./*.deb)
    fi
    export SURETY_TEST_PROMTOOL
}

install_softhsm() {
    command -v apt-get >/dev/null || return 0
    hash softhsm2-util pkcs11-tool 2>/dev/null || install_package SoftHSM "--no-install-recommends softhsm2 opensc"
    export SURETY_TEST_SOFTHSM=/usr/lib/softhsm/libsofthsm2.so
}

# Debian 12 has no litewitness, and 13's crashes on every checkpoint. That of 14 runs on both, so it is fetched with lists of its own and only unpacked.
install_litewitness() {
    SURETY_TEST_LITEWITNESS=$(command -v litewitness || echo "$cache/litewitness/usr/bin/litewitness")
    if [[ ! -x $SURETY_TEST_LITEWITNESS ]]; then
        grep -qsx ID=debian /etc/os-release || return 0
        echo "This needs litewitness. Unpacking Debian's torchwood package into $cache/litewitness" >&2
        local folder="$cache/litewitness" mirror
        install_package ssh-agent openssh-client
        # shellcheck disable=SC2016 # apt fills this in.
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
        mkdir -p "$folder/lists/partial"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror forky main" >"$folder/sources.list"
        local apt=(apt-get -qq -o "Dir::Etc::SourceList=$folder/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/lists")
        (cd "$folder" && "${apt[@]}" update && "${apt[@]}" download torchwood && dpkg-deb --extract ./*.deb . && rm -r ./*.deb lists)
    fi
    export SURETY_TEST_LITEWITNESS
}

install_postgres() {
    postgres_folder >/dev/null || install_package PostgreSQL postgresql postgresql
    SURETY_TEST_POSTGRES_PROGRAMS=$(postgres_folder)
    export SURETY_TEST_POSTGRES_PROGRAMS
}

# Process agents need Linux. The tests make their images with umoci and skopeo, and run containers with runc.
install_sandbox_tools() {
    [[ $(uname) == Linux ]] || return 0
    hash bwrap runc umoci skopeo busybox zstd 2>/dev/null ||
        install_package "bubblewrap and tools for images" "--no-install-recommends bubblewrap runc umoci skopeo busybox-static zstd"
    export SURETY_TEST_SANDBOX=1
    # The images are built from Debian's libraries, and run under their own user.
    if [[ $EUID -eq 0 ]] && command -v dpkg-query >/dev/null; then export SURETY_TEST_CONTAINERS=1; fi
}
