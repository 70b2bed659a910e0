# The part of the job script that is the same for all jobs, for any POSIX shell. Before it, body.py sets
# the variables and defines kuntur_environment, kuntur_prepare, kuntur_stage, kuntur_command, kuntur_start
# and kuntur_results.
# Built-in commands are used where they can be, and the others are found whatever the job's PATH is.

kuntur_note() { printf '%s\n' "$@" >>"$kuntur_diag"; }

kuntur_fail() {
    [ "$kuntur_failed" ] || kuntur_note "failure=$1"
    kuntur_failed=yes
    printf '%s\n' "$1" >&2
    [ -z "$kuntur_streams" ] || printf '%s\n' "$1" >>"$RUNTIME_JOB_STDERR"
    return 1
}

# Hundredths of a second since the node started.
kuntur_clock() {
    kuntur_now=0.00
    read -r kuntur_now kuntur_rest </proc/uptime
    kuntur_now=$((${kuntur_now%.*} * 100 + 1${kuntur_now#*.} - 100))
}

kuntur_folder_for() { [ -d "${1%/*}/" ] || command -p mkdir -p "${1%/*}"; }

kuntur_executable() { [ -x "$1" ] || [ ! -f "$1" ] || command -p chmod u+x "$1"; }

kuntur_source() { eval "$kuntur_text"; }

# Its name, its text, the stage, and the job's options. Never call it in a condition, which would undo set -e.
kuntur_rte() {
    [ "$3" = 2 ] || [ -z "$kuntur_failed" ] || return 0
    kuntur_in="runtime environment $1 failed in stage $3" kuntur_text=$2
    shift 2
    kuntur_source "$@"
    kuntur_status=$?
    set +efux
    unset IFS
    [ "$kuntur_status" = 0 ] || kuntur_fail "$kuntur_in with status $kuntur_status"
    kuntur_in=
}

kuntur_enter_scratch() {
    command -p mkdir -p "$1" && kuntur_work=$(command -p mktemp -d "$1/${kuntur_home##*/}.XXXXXX") &&
        command -p cp -pPR "$kuntur_home/." "$kuntur_work" ||
        kuntur_fail "cannot copy the job to the scratch folder $1" || return
    RUNTIME_LOCAL_SCRATCH_DIR=$1 RUNTIME_FRONTEND_JOB_DIR=$kuntur_home
    RUNTIME_NODE_JOB_DIR=$kuntur_work RUNTIME_JOB_DIR=$kuntur_work
}

kuntur_bring_back() {
    [ -e "$kuntur_work/$1" ] || return 0
    kuntur_folder_for "$kuntur_home/$1" && command -p cp -fpHRT "$kuntur_work/$1" "$kuntur_home/$1" ||
        kuntur_fail "cannot copy $1 back from the scratch folder"
}

# Streams are written in the session folder even from scratch, so that the client can follow them.
kuntur_stream() {
    kuntur_folder_for "$1" && true >"$1" || kuntur_fail "cannot write ${1#"$kuntur_home"/}" || return
    kuntur_link=$kuntur_work/${1#"$kuntur_home"/}
    [ -z "$kuntur_work" ] || [ "${1#"$kuntur_home"/}" = "$1" ] ||
        { kuntur_folder_for "$kuntur_link" && command -p ln -sf "$1" "$kuntur_link"; }
}

kuntur_leave_scratch() {
    cd /
    for kuntur_link in "$RUNTIME_JOB_STDOUT" "$RUNTIME_JOB_STDERR"; do
        kuntur_link=$kuntur_work/${kuntur_link#"$kuntur_home"/}
        [ ! -L "$kuntur_link" ] || command -p rm -f "$kuntur_link"
    done
    [ -z "$RUNTIME_NODE_JOB_DIR" ] || kuntur_results
    command -p rm -rf "$kuntur_work" 2>/dev/null ||
        { command -p chmod -R u+rwx "$kuntur_work" && command -p rm -rf "$kuntur_work"; }
}

# GNU time ignores the signal so that it can still report, and its child is the executable.
kuntur_pass_on() {
    kuntur_stopped=yes kuntur_woken=yes
    [ "$kuntur_child" ] || return 0
    kill -TERM "$kuntur_child"
    [ "$kuntur_timed" ] || return 0
    for kuntur_process in /proc/[0-9]*; do
        read -r kuntur_facts <"$kuntur_process/stat" || continue
        case ${kuntur_facts##*) } in ?" $kuntur_child "*) kill -TERM "${kuntur_process#/proc/}" ;; esac
    done
} 2>/dev/null

kuntur_check_interpreter() {
    [ -f "$1" ] && [ -r "$1" ] && [ "$(command -p head -c 2 "$1")" = '#!' ] || return 0
    read -r kuntur_line <"$1"
    set -f
    set -- "$1" ${kuntur_line#??}
    set +f
    case $2:$3 in */env:[!-]*) set -- "$1" "$3" ;; esac
    command -v "$2" >/dev/null && return
    case $2 in
    *"$(printf '\r')") kuntur_fail "cannot run $1: it has Windows line ends" ;;
    *) kuntur_fail "cannot run $1: its interpreter $2 is not on the node" ;;
    esac
}

kuntur_execute() {
    kuntur_program=$1
    case $1 in
    */*) [ -f "$1" ] ;;
    *) command -v -- "$1" >/dev/null ;;
    esac || kuntur_fail "the executable $1 does not exist" || return
    case $1 in */*) [ -x "$1" ] || kuntur_fail "$1 is not executable" || return ;; esac
    [ -r "$RUNTIME_JOB_STDIN" ] || kuntur_fail "cannot read ${RUNTIME_JOB_STDIN##*/}, the standard input" || return
    # env would take such a name for a variable.
    case $1 in *=*) set -- /bin/sh -c 'exec "$@"' sh "$@" ;; esac
    if [ -x "$kuntur_time" ] && /usr/bin/env --default-signal >/dev/null 2>&1; then
        kuntur_timed=yes
    fi
    [ -z "$kuntur_stopped" ] || return
    kuntur_start "$@" <"$RUNTIME_JOB_STDIN" >>"$RUNTIME_JOB_STDOUT" 2>>"$RUNTIME_JOB_STDERR" &
    kuntur_child=$!
    [ -z "$kuntur_stopped" ] || kuntur_pass_on
    kuntur_woken=
    wait "$kuntur_child"
    RESULT=$?
    while [ "$kuntur_woken" ]; do
        kuntur_woken=
        wait "$kuntur_child"
        kuntur_status=$?
        [ "$kuntur_status" = 127 ] || RESULT=$kuntur_status
    done
    kuntur_child=
    case $RESULT in 126 | 127) kuntur_check_interpreter "$kuntur_program" || return ;; esac
    [ "$kuntur_stopped" ] || kuntur_ran=yes
}

# The site's shell text for one command.
kuntur_words() {
    kuntur_in="cannot read joboption_args"
    eval "set -- $1" || exit
    kuntur_in=
    kuntur_execute "$@"
}

# To a shell, a death by a signal is an exit status of 128 more. GNU time writes which of the two it was.
kuntur_become() {
    trap - INT QUIT
    [ "$kuntur_timed" ] || exec /usr/bin/env -- "$@"
    trap '' TERM
    exec "$kuntur_time" -a -o "$kuntur_diag" -f 'UserTime=%Us\nKernelTime=%Ss\nMaxResidentMemory=%MkB' \
        /usr/bin/env --default-signal -- "$@"
}

# From the form 1m2.5s.
kuntur_note_time() {
    set -- "$1" "${2%m*}" "${2#*m}"
    kuntur_note "$1=$(($2 * 60 + ${3%%[.,s]*})).${3#*[.,]}"
}

kuntur_finish() {
    kuntur_status=$?
    trap - EXIT
    set +efux
    # A runtime environment has called exit.
    [ -z "$kuntur_in" ] || [ "$kuntur_ran$kuntur_status" = yes0 ] ||
        kuntur_fail "$kuntur_in: it ended the script with status $kuntur_status"
    if [ -z "$kuntur_timed" ] && times >"$kuntur_diag.times"; then
        { read -r kuntur_rest && read -r kuntur_user kuntur_kernel; } <"$kuntur_diag.times"
        command -p rm -f "$kuntur_diag.times"
        kuntur_note_time UserTime "$kuntur_user"
        kuntur_note_time KernelTime "$kuntur_kernel"
    fi
    kuntur_clock
    kuntur_now=$((kuntur_now - kuntur_began))
    kuntur_note "WallTime=$((kuntur_now / 100)).$((kuntur_now / 10 % 10))$((kuntur_now % 10))s"
    [ -z "$kuntur_work" ] || kuntur_leave_scratch
    command -p date -u +LRMSEndTime=%Y%m%d%H%M%SZ >>"$kuntur_diag"
    [ -z "$kuntur_ran" ] || kuntur_note "exitcode=$RESULT"
    [ -z "$kuntur_failed" ] || [ "${RESULT:-0}" != 0 ] || RESULT=1
    exit "${RESULT:-143}"
}

kuntur_run() {
    RUNTIME_JOB_DIR=$kuntur_home RUNTIME_JOB_DIAG=$kuntur_diag
    [ -d "$kuntur_home" ] || kuntur_fail "the session folder $kuntur_home is not on the node" || return
    [ -z "$kuntur_scratch" ] || kuntur_enter_scratch "$kuntur_scratch" || return
    cd "$RUNTIME_JOB_DIR" || kuntur_fail "cannot enter $RUNTIME_JOB_DIR" || return
    kuntur_prepare || return
    kuntur_streams=yes
    export RUNTIME_JOB_DIR HOME="$RUNTIME_JOB_DIR"
    kuntur_environment
    kuntur_stage 1
    [ -z "$kuntur_failed" ] || return
    trap kuntur_pass_on TERM
    cd "$RUNTIME_JOB_DIR" || kuntur_fail "cannot enter $RUNTIME_JOB_DIR" || return
    kuntur_command
    kuntur_stage 2
}

kuntur_main() {
    umask 077
    unset RESULT RUNTIME_NODE_JOB_DIR kuntur_failed kuntur_work kuntur_stopped kuntur_ran kuntur_in
    trap kuntur_pass_on TERM
    [ -z "$kuntur_once" ] || set -C
    if ! true 2>/dev/null >"$kuntur_diag"; then
        [ -z "$kuntur_once" ] || [ ! -e "$kuntur_diag" ] || exit 0
        printf 'cannot create %s: the session folder must be on this node, and writable\n' "$kuntur_diag" >&2
        exit 1
    fi
    set +C
    trap kuntur_finish EXIT
    kuntur_clock
    kuntur_began=$kuntur_now
    read -r kuntur_node </proc/sys/kernel/hostname
    kuntur_cpus=${kuntur_cpus:-${SLURM_CPUS_ON_NODE:-$(command -p nproc)}} # a whole node's
    kuntur_note "nodename=$kuntur_node" "Processors=$kuntur_cpus" "runtimeenvironments=$runtimeenvironments"
    command -p date -u +LRMSStartTime=%Y%m%d%H%M%SZ >>"$kuntur_diag"
    kuntur_run
    kuntur_finish
}

kuntur_main </dev/null
