#!/bin/sh
# cloud-init runs this as root, from the drive labelled CIDATA.
named() { # the device whose file, among those given, holds the name
    wanted=$1
    shift
    for file; do
        [ "$(cat "$file" 2>/dev/null)" != "$wanted" ] || { file=${file%/*} && echo "/dev/${file##*/}"; }
    done
}
port() { named "kuntur.$1" /sys/class/virtio-ports/*/name; }

modprobe virtio_console 2>/dev/null
for _ in 1 2 3 4 5 6 7 8 9 10; do [ -n "$(port results)" ] || sleep 1; done
work=/var/tmp/kuntur
mkdir -p $work/results && cd $work && tar -xof "$(named kuntur-work /sys/block/*/serial)"
# A port can be opened only once, and the script may open /dev/stdout again.
mkfifo $work.out $work.err
cat $work.out >"$(port stdout)" &
out=$!
cat $work.err >"$(port stderr)" &
err=$!
HOME=${HOME:-/root} RESULTS=$work/results sh ./.kuntur-command </dev/null >$work.out 2>$work.err
status=$?
# A daemon that it started may hold them open.
(sleep 3 && kill $out $err) 2>/dev/null &
wait $out $err
cd $work/results && tar -cf - . >"$(port results)"
echo $status >"$(port status)"
poweroff -f
