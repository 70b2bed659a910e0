#!/bin/sh
# The job: boots an image under QEMU, and exits as the script in it did.
# Arguments: the image's file, cores, MB of memory, seconds, QEMU's network (user or none), and kvm or tcg.
image=$1 cpus=$2 memory=$3 seconds=$4 network=$5 accelerator=$6
for file in console.log results.tar status failure; do : >$file; done
fail() {
    echo "$2" >failure
    exit "$1"
}
PATH=${PATH:-/usr/bin:/bin}:/usr/local/bin:/usr/bin:/bin:/usr/libexec
export PATH TMPDIR="$PWD" # QEMU keeps what the guest writes there, so the image stays as it is
qemu=$(command -v qemu-system-x86_64 || command -v qemu-kvm) || fail 125 "the node $(uname -n) has no QEMU"

file=$(printf './%s' "$image" | sed 's/,/,,/g')
if [ -d "$image" ]; then
    set -- -kernel "./$image/kernel" -initrd "./$image/initrd" -append "console=ttyS0 panic=-1 $(cat "./$image/cmdline" 2>/dev/null)"
    [ ! -e "$image/disk" ] || set -- "$@" -drive "file=$file/disk,if=none,id=root,snapshot=on" -device virtio-blk-pci,drive=root
else
    set -- -drive "file=$file,if=none,id=root,snapshot=on" -device virtio-blk-pci,drive=root,bootindex=0
fi
for port in stdout:1 stderr:3; do
    set -- "$@" -chardev "file,id=${port%:*},path=/dev/fd/${port#*:},append=on" -device "virtserialport,chardev=${port%:*},name=kuntur.${port%:*}"
done
for port in status:status results:results.tar; do
    set -- "$@" -chardev "file,id=${port%:*},path=${port#*:}" -device "virtserialport,chardev=${port%:*},name=kuntur.${port%:*}"
done
[ "$accelerator" = kvm ] && [ -w /dev/kvm ] && accelerators="-accel kvm -accel tcg" || accelerators="-accel tcg"
[ "$network" = none ] || network=user,model=virtio-net-pci

# shellcheck disable=SC2086
timeout --foreground -k 5 "$seconds" "$qemu" -nodefaults -display none -no-reboot -machine q35 $accelerators -cpu max \
    -smp "$cpus" -m "$memory" -nic "$network" -serial file:console.log -device virtio-rng-pci -device virtio-serial-pci \
    -drive driver=vvfat,dir=kuntur-seed,label=CIDATA,if=none,id=seed,readonly=on -device virtio-blk-pci,drive=seed \
    -drive file=kuntur-work.tar,format=raw,if=none,id=work,readonly=on -device virtio-blk-pci,drive=work,serial=kuntur-work \
    "$@" </dev/null 3>&2 2>qemu.log
ended=$?

status=$(head -c 2000 status)
case $status in
[0-9] | [0-9][0-9] | [12][0-9][0-9]) exit "$status" ;;
esac
case $ended in
124 | 137) fail 124 "it did not finish within $seconds s" ;;
0) fail 125 "the machine stopped before the script had finished" ;;
*) fail 125 "QEMU failed: $(tail -n 3 qemu.log)" ;;
esac
