# shellcheck shell=sh disable=SC2329
# The end of the launcher for --output: runs the command, and then writes its files into the log. A log outlasts its
# container on every provider, so no task has to hold its place until someone collects them.
# The launcher has set davit_boundary, and defined davit_patterns to call its argument with the patterns.

davit_pack() {
    IFS=
    for davit_pattern; do
        shift
        # shellcheck disable=SC2086 # It is to be expanded. With IFS empty, it is not split.
        if davit_exists ./$davit_pattern; then set -- "$@" ./$davit_pattern; fi
    done
    if [ $# -gt 0 ]; then tar -chf - "$@" || echo "davit: cannot pack the files of --output" >&2; fi
}
davit_exists() { [ -e "$1" ] || [ -L "$1" ]; }

set +ef
(exec "$@") &
davit_child=$!
trap 'davit_signalled=yes; kill -TERM "$davit_child" 2>/dev/null' TERM
# A signal ends the wait early, with a status that is not the command's, even if the command ends just then.
while
    davit_signalled=
    wait "$davit_child"
    davit_status=$?
    [ "$davit_signalled" ] && [ "$davit_status" -gt 128 ]
do :; done

printf '\n%s\n' "${davit_boundary:?}"
exec 3>&1
davit_errors=$({ davit_patterns davit_pack | gzip -c | base64 -w 4000 >&3; } 2>&1)
printf '\n%s\n' "$davit_boundary"
if [ -n "$davit_errors" ]; then printf '%s\n' "$davit_errors"; fi
case $davit_status$davit_errors in
    0*"davit: cannot pack"*) exit 125 ;;
    *) exit "$davit_status" ;;
esac
