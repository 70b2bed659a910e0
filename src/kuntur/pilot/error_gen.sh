#!/bin/sh
# Writes a script's verdict, as glideinWMS's error_gen does:
#   -ok ID [METRIC VALUE]...
#   -error ID CLASS DETAIL [METRIC VALUE]...
escaped() { printf '%s' "$1" | sed 's/&/\&amp;/g; s/</\&lt;/g; s/>/\&gt;/g; s/"/\&quot;/g'; }

id=$2 detail=
case $1 in
-ok)
    status=OK
    shift $(($# < 2 ? $# : 2))
    ;;
-error)
    status=ERROR class=$3 detail=$4
    shift $(($# < 4 ? $# : 4))
    set -- failure "$class" "$@"
    ;;
*)
    echo "usage: $0 -ok ID [METRIC VALUE]... | -error ID CLASS DETAIL [METRIC VALUE]..." >&2
    exit 1
    ;;
esac

exec >otrb_output.xml
printf '<?xml version="1.0"?>\n<OSGTestResult id="%s" version="4.3.1">\n' "$(escaped "$id")"
printf '  <result>\n    <status>%s</status>\n' $status
while [ $# -ge 2 ]; do
    printf '    <metric name="%s" ts="%s" uri="local">%s</metric>\n' \
        "$(escaped "$1")" "$(date -Iseconds)" "$(escaped "$2")"
    shift 2
done
echo '  </result>'
[ $status = OK ] || printf '  <detail>\n    %s\n  </detail>\n' "$(escaped "$detail")"
echo '</OSGTestResult>'
