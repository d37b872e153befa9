# shellcheck shell=bash disable=SC2154
# Completes mcscope in bash. The build puts the tables of `mcscope describe` in front of this file.

_mcscope_offer() {
  local word
  for word in "$@"; do
    if [[ $word == "$current"* ]]; then COMPREPLY+=("$word"); fi
  done
}

# `kind` is a value's name as the help shows it, or "=" and its choices.
_mcscope_value() {
  local kind=$1 found=()
  case $kind in
    =*)
      read -ra found <<<"${kind#=}"
      _mcscope_offer "${found[@]}"
      ;;
    NETDEV | DEVICE*)
      mapfile -t found < <(compgen -d "/sys/class/$([[ $kind == NETDEV ]] && echo net || echo infiniband)/")
      _mcscope_offer "${found[@]##*/}"
      ;;
    FILE | PATH) mapfile -t COMPREPLY < <(compgen -f -- "$current") ;;
    DIR) mapfile -t COMPREPLY < <(compgen -d -- "$current") ;;
    PROGRAM) mapfile -t COMPREPLY < <(compgen -c -- "$current") ;;
  esac
}

_mcscope() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=${COMP_WORDS[1]} words=()
  COMPREPLY=()
  # Bash splits --option=value into three words.
  if [[ $current == = ]]; then current=''; fi
  if [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD - 2]}; fi

  if ((COMP_CWORD == 1)); then
    _mcscope_value "=$_mcscope_commands --help --version"
  elif [[ " $_mcscope_commands " != *" $command "* ]]; then
    return
  elif words=("${COMP_WORDS[@]:0:COMP_CWORD-1}") && [[ " ${words[*]} " == *" -- "* ]]; then
    _mcscope_value FILE
  elif [[ -n ${_mcscope_values["$command $previous"]-} ]]; then
    _mcscope_value "${_mcscope_values["$command $previous"]}"
  elif [[ $current == -* || -z ${_mcscope_values[$command]-} ]]; then
    _mcscope_value "=${_mcscope_options[$command]}"
  else
    _mcscope_value "${_mcscope_values[$command]}"
  fi
}

complete -o filenames -F _mcscope mcscope mcscope-agent
