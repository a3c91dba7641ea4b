# shellcheck shell=bash
# What the scripts of the sealed cluster share.

name=pillion-e2e
state=${XDG_CACHE_HOME:-$HOME/.cache}/pillion/e2e
mkdir -p "$state/tmp"

# An image store of our own. TMPDIR is where buildah keeps the Dockerfile's cache mounts.
buildah() {
    TMPDIR=$state/tmp command buildah --root "$state/images" --runroot "/run/$name-buildah" "$@"
}
