#compdef gpugate
# Completion for zsh. The program itself says what may come next; see src/cli/complete.c.

local -a lines
lines=("${(@f)$(${~words[1]} complete "${(@)words[2,CURRENT]}" 2>/dev/null)}")

case $lines[1] in
words)
    shift lines
    _describe gpugate lines
    ;;
command*)
    local start=${lines[1]#command }
    shift start words
    ((CURRENT -= start))
    _normal
    ;;
*)
    compset -P '--*='
    _files
    ;;
esac
