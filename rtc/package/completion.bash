# shellcheck shell=bash
# Completion of tau0 for bash. The program itself says what may follow.

_tau0() {
  local words answer
  # Not COMP_WORDS, which splits at = and : too. Without -r, an escaped space stays in its word.
  # The added x keeps an empty last word.
  # shellcheck disable=SC2162
  read -a words <<<"${COMP_LINE:0:COMP_POINT}x"
  words[-1]=${words[-1]%x}
  mapfile -t answer < <("${words[0]/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)
  COMPREPLY=("${answer[@]:1}")
  case ${answer[0]:-} in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
  if [[ ${COMPREPLY[0]:-} == *= ]]; then compopt -o nospace; fi  # A key, whose value follows.
}

complete -F _tau0 tau0
