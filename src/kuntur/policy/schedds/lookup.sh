# HTCondor's tools read what this prints as configuration, so it prints only whole settings with checked values.
# Its argument is the tool's subsystem. The lines above set: state, ask, python, timeout, bin, and the function `settle_user`.
caller_path=$PATH
PATH=/usr/bin:/bin

is_name() {
    case $1 in '' | [.-]* | *[!A-Za-z0-9_.@+-]*) return 1 ;; esac
}

# HTCondor cannot look up a host whose name has no dot, but it finds its own daemons without a name.
aim() {
    case $2 in
    *[.@]*) echo "$1_HOST = $2" ;;
    *)
        echo "KUNTUR_$1_HOST = ifThenElse(\"\$(FULL_HOSTNAME)\" == \"$2\", \"\", \"$2\")"
        echo "$1_HOST = \$STRING(KUNTUR_$1_HOST)"
        ;;
    esac
}

credd_of() {
    is_name "$1" || return
    credd=
    { read -r credd <"$state/credds/$1"; } 2>/dev/null
    is_name "$credd" || credd=${1##*@}
    is_name "$credd" && aim CREDD "$credd"
}

is_known() {
    current= old=
    { read -r current old <"$state/users/$user"; } 2>/dev/null
    is_name "$current"
}

# Sets `tool`; `named`, if the user chose where it goes; and `is_table`, if it prints for people.
read_command_line() {
    tool= named= is_table=yes last= IFS='
'
    for word in $(tr '\0' '\n' 2>/dev/null <"/proc/$PPID/cmdline"); do
        if [ -z "$tool" ]; then
            case ${word##*/} in condor_q | condor_rm | condor_history | condor_submit) tool=${word##*/} ;; esac
            continue
        fi
        case $word in --*) word=${word#-} ;; esac
        case $last in
        -n | -na | -nam | -name) named=$word ;;
        -r | -remote) [ "$tool" = condor_submit ] && named=$word ;;
        esac
        case $word in -pool | -addr | -g | -global | -submitter | -jobads | -userlog) named=${named:--} ;; esac
        [ "$tool$word" = condor_history-file ] && named=-
        case $word in
        -nob | -nobatch | -batch | -dag | -wide | -hold | -held | -run | -idle) shown="$shown$IFS$word" ;;
        *) is_table= ;;
        esac
        last=$word
    done
    IFS=' 
'
}

# On standard error, since a job's number means another job on another schedd, and scripts pass numbers on.
show_old_jobs() {
    for schedd in $old; do
        is_name "$schedd" || continue
        if [ "$tool" = condor_q ] && [ -n "$is_table" ]; then
            KUNTUR_LOCAL_SCHEDD=1 PATH=$caller_path /usr/bin/timeout --foreground 3 "$bin/condor_q" -name "$schedd" $shown
            [ $? = 124 ] && echo "$schedd does not answer."
        fi
        echo "Your schedd is now $current. For your jobs on $schedd, add: -name $schedd"
    done </dev/null >&2
}

set -f
shown= tool=
[ -n "$_condor_SCHEDD_ADDRESS_FILE" ] && exit 0 # a schedd's word to its scheduler universe
if [ -r "$_CONDOR_JOB_AD" ] && grep -Eqx 'JobUniverse = (7|12)' "$_CONDOR_JOB_AD"; then
    own=$(sed -n 's/^GlobalJobId = "\([^#]*\)#.*/\1/p' "$_CONDOR_JOB_AD")
    is_name "$own" && aim SCHEDD "$own"
    exit 0
fi
# Kuntur's own calls, and whatever a master starts.
[ -n "$KUNTUR_LOCAL_SCHEDD$CONDOR_INHERIT" ] && exit 0
user=$(id -un 2>/dev/null) && settle_user || exit 0

named=${_CONDOR_SCHEDD_HOST:-$_condor_SCHEDD_HOST}
is_known
if [ -z "$named" ] && { [ "$1" = SUBMIT ] || [ -n "$old" ] || ! is_name "$current"; }; then
    read_command_line
fi
if [ -n "$named" ]; then
    is_name "$current" && aim SCHEDD "$current"
    credd_of "$named"
    exit 0
fi

if ! is_name "$current"; then
    [ -x "$python" ] || python=python3
    trouble=$("$python" -I -S "$ask" "$state" "$timeout" 2>&1 </dev/null)
    if ! is_known; then
        printf 'You have no schedd yet: %s. Try again later, or choose one with -name.\n' "$trouble" >&2
        # Or else jobs would go to this host's schedd, where their owner would not look for them.
        echo "SCHEDD_HOST = not-assigned-yet@"
        exit 0
    fi
fi
aim SCHEDD "$current"
credd_of "$current"
case $tool in condor_q | condor_rm | condor_history) show_old_jobs ;; esac
exit 0
