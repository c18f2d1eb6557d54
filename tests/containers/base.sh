#!/usr/bin/env bash
# Prints the name of an image that stands in for the Dockerfile's base where none can be pulled, and makes it once.
# It is the same Debian, with conda-forge's Python in /usr/local, and trusts the certificates that this machine does.
set -euo pipefail
version=$(<"$(dirname "$0")/../../.python-version")
certificates=/etc/ssl/certs/ca-certificates.crt
name=localhost/dcformer-test-base:$version-$(cat "$0" $certificates | sha256sum | cut -c -12)
echo "$name"
exec >&2
if podman image exists "$name"; then
    exit
fi

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
unshare --mount debootstrap --variant=minbase trixie "$root" >/dev/null
micromamba create --quiet --yes --prefix "$root/python" --relocate-prefix /usr/local --always-copy --no-pyc \
    --channel conda-forge "python=$version"

# Cut down as the slim images are.
rm -rf "$root"/usr/local "$root"/usr/share/{doc,info,locale,man} "$root"/var/{cache/apt,lib/apt/lists}/*
mv "$root/python" "$root/usr/local"
rm -rf "$root"/usr/local/{conda-meta,share/{doc,info,man,terminfo},lib/{*.a,libtcl*,libtk*,tcl*,tk*,terminfo}}
strip "$root/usr/local/bin/python$version" "$root"/usr/local/lib/{*.so.*.*,python"$version"/lib-dynload/*.so}
install -D -m 644 $certificates "$root$certificates"

# What pip and the hub's client need to reach their servers from this machine.
changes=(--change "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin")
changes+=("--change=ENV "{SSL_CERT_FILE,PIP_CERT}=$certificates)
for variable in "${!HF_HUB_DISABLE_@}"; do
    changes+=(--change "ENV $variable=${!variable}")
done
tar -C "$root" -c . | podman import --quiet "${changes[@]}" - "$name"
