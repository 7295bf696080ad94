# shellcheck shell=bash
# Completion for bash. The program itself says what may come next; see src/cli/complete.c.

_gpugate() {
    local IFS=$'\n' current=${COMP_WORDS[COMP_CWORD]} words=() lines i start

    # bash splits --name=value into three words; each part keeps its place here.
    for ((i = 1; i <= COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == = && ${COMP_WORDS[i - 1]} == --* ]]; then
            ((i < COMP_CWORD)) || { words+=("") && current=; }
        else
            words+=("${COMP_WORDS[i]}")
        fi
    done
    mapfile -t lines < <("${1/#\~/$HOME}" complete "${words[@]}" 2>/dev/null)
    COMPREPLY=()
    case ${lines[0]-} in
    words)
        lines=("${lines[@]:1}")
        COMPREPLY=("${lines[@]%%:*}")
        ;;
    command*)
        start=$((${lines[0]#command } + COMP_CWORD - ${#words[@]}))
        if declare -F _command_offset >/dev/null; then
            _command_offset "$start"
        elif ((start == COMP_CWORD)); then
            mapfile -t COMPREPLY < <(compgen -c -- "$current")
        fi
        ;;
    esac
}

# With no reply, bash offers files.
complete -o default -F _gpugate gpugate
