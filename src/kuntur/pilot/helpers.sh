# The shell functions that scripts written for glideinWMS call. They use the caller's $glidein_config and
# $condor_vars_file. Those with variables of their own run in subshells, which any sh can do.

warn() { echo "$(date)" "$@" >&2; }

# FILE KEY VALUE...: readers see the old file or the new one.
_kuntur_put() (
    file=$1
    shift
    exec 9>>"$file.lock"
    flock -w 30 9 2>/dev/null || true # not every node or file system has it
    new=$(mktemp "$file.XXXXXX") || exit
    key=${1%% *} IFS=' '
    key=$key awk '$1 != ENVIRON["key"]' "$file" >"$new" && printf '%s\n' "$*" >>"$new" && mv "$new" "$file"
)

# KEY [FILE] [GREP'S OPTION]
gconfig_get() { grep -s ${3:+"$3"} -e "^$1 " "${2:-$glidein_config}" | tail -n 1 | cut -d ' ' -f 2- || true; }
gconfig_get_tolower() { gconfig_get "$@" | tr '[:upper:]' '[:lower:]'; }
gconfig_get_toupper() { gconfig_get "$@" | tr '[:lower:]' '[:upper:]'; }
gconfig_get_trim() { gconfig_get "$@" | sed -E "s/^[[:space:]\"']+|[[:space:]\"']+\$//g"; }
gconfig_get_bool() { gconfig_get "$@" | grep -Eix '\s*(t|true|y|yes|0*[1-9][0-9]*)\s*' >/dev/null; }

gconfig_add() { _kuntur_put "${glidein_config:?}" "$@" || exit; }
gconfig_add_safe() { gconfig_add "$@"; }
gconfig_add_unsafe() { gconfig_add "$@"; }
add_config_line() { gconfig_add "$@"; }
add_config_line_safe() { gconfig_add "$@"; }
add_condor_vars_line() { _kuntur_put "${condor_vars_file:-$(gconfig_get CONDOR_VARS_FILE)}" "$@" || exit; }

gconfig_trim() (
    file=${1:-$glidein_config}
    tac "$file" | awk '!seen[$1]++' | tac >"$file.$$.new" && mv "$file.$$.new" "$file"
)
gconfig_trim_safe() { gconfig_trim "$@"; }

get_prefix() {
    case $1 in
    main) echo ;;
    entry) echo ENTRY_ ;;
    client) echo GLIDECLIENT_ ;;
    client_group) echo GLIDECLIENT_GROUP_ ;;
    *) warn "no such id: $1" && return 1 ;;
    esac
}

get_work_dir() (
    prefix=$(get_prefix "$1") || exit
    case $1 in main | entry) prefix=GLIDEIN_$prefix ;; esac
    gconfig_get "${prefix}WORK_DIR"
)

robust_realpath() { realpath -m -- "$1"; }

# FOLDER STAGE GLIDEIN_CONFIG
gwms_process_scripts() {
    for _kuntur_each in "$1${2:+/exec/$2}"/*; do
        case $_kuntur_each in *.ignore) continue ;; esac
        if [ -x "$_kuntur_each" ]; then
            "$_kuntur_each" "$3"
        else
            case $_kuntur_each in *.sh | *.source) . "$_kuntur_each" ;; esac
        fi
    done
}

# There is no log server to set up or send to: what a script writes is in the pilot's log.
glog_init() { :; }
glog_setup() { :; }
glog_send() { :; }
glog_write() { warn "$@"; }
