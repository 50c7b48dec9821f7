#compdef tau0
# Completion of tau0 for zsh. The program itself says what may follow.

local -a answer
answer=("${(@f)$(${~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
compset -P '*='
case $answer[1] in
  files) _files ;;
  folders) _files -/ ;;
  *)
    if [[ $answer[2] == *= ]]; then  # A key, whose value follows.
      compadd -S '' -- $answer[2,-1]
    else
      compadd -- $answer[2,-1]
    fi
    ;;
esac
