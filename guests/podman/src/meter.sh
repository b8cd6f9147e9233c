# The meter's program. A question is one line, "TAG FUNCTION WORD...", and so is its answer: "<TAG WORD... >".
# After a change, give the meter a new name in meter.rs.
# shellcheck shell=sh disable=SC2046,SC2086,SC2317
set -f
stty -echo
for program in du grep nice stat timeout; do command -v $program >/dev/null || exit 127; done

FILE_SYSTEM='%n %S %b %f %a %c %d'
WALK_SECONDS=10

# The reserve is four parts of Podman's storage. Each is 2 MiB and 16 inodes.
reserve() {
    for part in 1 2 3 4; do
        mkdir /reserve/$part && head -c 2097152 /dev/urandom | split -b 131072 - /reserve/$part/
    done
}

release() {
    for part; do
        [ -d /reserve/$part ] && rm -r /reserve/$part && return
    done
}

machine() {
    set -- $(stat -f -c "$FILE_SYSTEM" /storage)
    echo "$@"
    grep -E '^(MemTotal|MemFree|MemAvailable|AnonPages):' /proc/meminfo
    # Only where it leaves 16 MiB and some inodes, or there is no count of those.
    [ -d /reserve/1 ] || [ $(($2 * $5)) -lt 25165824 ] || { [ "$6" -gt 0 ] && [ "$7" -lt 1000 ]; } || reserve
}

# Takes cgroups. The files and keys are those of cgroup v1 and of v2.
memory() {
    for group; do
        echo /
        { cd "/cgroup/memory$group" || cd "/cgroup$group"; } &&
            grep -hE '^([0-9]+$|(total_inactive_file|total_rss|inactive_file|anon) )' \
                memory.usage_in_bytes memory.current memory.stat
    done
}

walk() {
    timeout -s KILL $WALK_SECONDS nice du -sx "$@"
    [ $? -lt 124 ] || { echo unfinished; exit; }
}

# Takes the process of a pod's infra container, and its containers' writable layers.
files() {
    cd "/proc/$1/root" || return
    shift
    set +f
    set -- pod/volumes/* pod/instances/* pod/network files/* memory/* "$@"
    walk -k "$@"
    echo ,
    walk --inodes "$@"
    echo ,
    timeout -s KILL 2 stat -f -c "$FILE_SYSTEM" files memory/* claims/*
}

# Ends the meter, which Podman then removes, when nobody has asked for five to ten minutes.
(
    while sleep 300 && rm /dev/shm/asked; do :; done
    kill $$
) &

while read -r tag question; do
    : >/dev/shm/asked
    case $question in
    machine | release\ * | memory\ * | files\ *) echo "<$tag" $($question 2>/dev/null) ">" & ;;
    esac
done
