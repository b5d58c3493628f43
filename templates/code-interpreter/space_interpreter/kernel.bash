# shellcheck shell=bash
# Makes an interactive bash a kernel: only such a shell drops a whole command on SIGINT, and lives.
# piped.py describes what it reads and writes, both on its standard input.

set +o history +o histexpand -o errtrace
# Far enough along that a cell which sets a prompt of its own does not replace it.
PROMPT_COMMAND[99]=__space_end
trap '{ __space_failed $?; } 2>/dev/null' ERR
declare -A __space_before=()
__space_unset=()

# __space_begin RESEED LASTING... -- TEMPORARY...
__space_begin() {
    local entry name
    (($1)) && RANDOM=$SRANDOM
    while shift && [[ $1 != -- ]]; do
        export "${1?}" 2>/dev/null
    done
    for entry in "${@:2}"; do
        name=${entry%%=*}
        if [[ -v $name ]]; then
            __space_before[$name]=${!name}
        else
            __space_unset+=("$name")
        fi
        export "${entry?}"
    done
    __space_status=
    builtin echo '"begun"' >&0
}

# Under `set -e` a failure ends the cell, not the shell.
__space_failed() {
    if [[ $- == *e* && $BASHPID == "$$" ]]; then
        set +e
        __space_status=$1
        kill -INT $$
    fi
}

__space_end() {
    local status=${__space_status:-$?} name
    # These last for one cell, as they would for one script.
    set +eux +o pipefail
    for name in "${!__space_before[@]}"; do
        export "$name=${__space_before[$name]}"
    done
    unset -v "${__space_unset[@]}"
    __space_before=() __space_unset=() PS1='' PS2=''
    if ((status != 0)); then
        builtin printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":""}\n' "$status"
    fi >&0
    builtin echo '"done"' >&0
} 2>/dev/null
