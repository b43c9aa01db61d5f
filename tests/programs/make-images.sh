#!/usr/bin/env bash
# Makes oci.tar, docker.tar and zstd.tar in the current folder.
set -euo pipefail

umoci init --layout layout
umoci new --image layout:agent
umoci unpack --rootless --image layout:agent bundle
root=bundle/rootfs
mkdir -p $root/usr/bin $root/etc/notes/old $root/app
cp "$(command -v busybox)" $root/usr/bin/busybox
ln -s usr/bin $root/bin
ln $root/usr/bin/busybox $root/usr/bin/sh
touch $root/etc/notes/{kept,deleted,old/inside}
umoci repack --refresh-bundle --image layout:agent bundle

rm -r $root/etc/notes/{deleted,old}
touch $root/etc/notes/old
cat >$root/app/refund.sh <<'END'
echo "$GREETING" $(busybox ls /etc/notes)
busybox wget -q -O - --header 'Content-Type: application/json' --post-data "$(busybox cat)" http://payments.example.com/refunds
END
umoci repack --image layout:agent bundle
umoci config --image layout:agent --config.entrypoint /bin/sh --config.cmd refund.sh --config.workingdir /app --config.env GREETING=hello

skopeo --insecure-policy copy --quiet oci:layout:agent oci-archive:oci.tar
skopeo --insecure-policy copy --quiet oci:layout:agent docker-archive:docker.tar:agent:latest
skopeo --insecure-policy copy --quiet --dest-compress-format zstd docker-archive:docker.tar oci-archive:zstd.tar
