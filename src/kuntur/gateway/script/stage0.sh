# Stage 0, for bash. Before this, stage0.py sets the job's options and defines kuntur_control_files.
# Standard output gets the variables afterwards. Before them it names each script as that starts.

# ARC 7's scripts find control files with this.
control_path() { printf '%s\n' "$1/job.$2.$3"; }

kuntur_source() { . "$kuntur_control/rte/enabled/$kuntur_name"; }

kuntur_stages() {
    # A script may add further ones to the list.
    for ((kuntur_index = 0; ; kuntur_index++)); do
        kuntur_key=joboption_runtime_$kuntur_index
        [ "${!kuntur_key+set}" ] || break
        kuntur_name=${!kuntur_key}
        [ "$kuntur_name" ] || continue
        printf 'running %s\n' "$kuntur_name" >&8
        if [[ /$kuntur_name/ == */../* || ! -f $kuntur_control/rte/enabled/$kuntur_name ]]; then
            echo "it is missing or not enabled" >&2
            exit 1
        fi
        set -- 0
        while kuntur_key=joboption_runtime_${kuntur_index}_$#; [ "${!kuntur_key+set}" ]; do
            set -- "$@" "${!kuntur_key}"
        done
        rte_name=$kuntur_name rte_idx=$kuntur_index
        [ ! -e "$kuntur_control/rte/params/$kuntur_name" ] || . "$kuntur_control/rte/params/$kuntur_name"
        kuntur_source "$@" 8>&-
        kuntur_status=$?
        set +eux
        [ "$kuntur_status" = 0 ] || exit "$kuntur_status"
    done
    printf 'variables ' >&8
    for kuntur_key in "${!joboption_@}" RUNTIME_LOCAL_SCRATCH_DIR DOCKER_UNIVERSE DOCKER_IMAGE; do
        printf '%s=%s\0' "$kuntur_key" "${!kuntur_key}"
    done | command -p base64 -w0 >&8
}

kuntur_main() {
    umask 077
    [ ! -e "$kuntur_control" ] || rm -rf "$kuntur_control"
    mkdir "$kuntur_control" || exit
    trap 'rm -rf "$kuntur_control"' EXIT
    ln -s "$kuntur_published" "$kuntur_control/rte" && kuntur_control_files || exit
    # In a shell of their own, so that no trap or exit of theirs keeps the credentials from being removed.
    (kuntur_stages)
}

kuntur_main </dev/null 8>&1 >&2
