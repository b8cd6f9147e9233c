#!/bin/bash
# Runs one pod with Docker, as root on a Batch VM. This text is the same for every pod. The pod arrives in the
# environment as a plan: a list of calls to the functions below, with every word quoted.
set -euo pipefail
export LC_ALL=C
supervisors=()

# note CONTAINER EVENT [EXIT-CODE]: the provider reads these lines.
note() {
  echo "$1 $2 ${3:-0} $(date +%s)" >>containers.state
}

# remove_pod POD
remove_pod() {
  local own=(--quiet --filter "label=davit.dev/task=$1")
  docker ps "${own[@]}" --filter label=davit.dev/container | xargs -r docker stop
  docker ps "${own[@]}" --all --filter label=davit.dev/container | xargs -r docker rm --force --volumes
  docker ps "${own[@]}" --all | xargs -r docker rm --force --volumes
  docker volume ls "${own[@]}" | xargs -r docker volume rm
  docker network ls "${own[@]}" | xargs -r docker network rm
} >/dev/null

finish() {
  set +e
  trap '' TERM INT HUP
  kill "${supervisors[@]}" 2>/dev/null
  remove_pod "$pod"
  rm -rf "$private"
}

# janitor RUNNER POD FOLDER: containers outlive a runner that is killed, so this stands by to remove them.
janitor() {
  cd / || return
  while [[ -d $3 && -d /proc/$1 ]]; do sleep 1; done
  [[ -d $3 ]] || return 0
  # If only the runner was killed, its children could still start something.
  kill -KILL -- "-$1"
  remove_pod "$2"
  rm -rf "$3"
}

# Batch does not say what it kills with a task. The janitor leaves the task's process tree and session, and where
# there is a systemd, its cgroup too.
start_janitor() {
  local command=(bash "$private/janitor")
  { export -p; declare -f remove_pod janitor; printf 'janitor %q %q %q\n' $$ "$pod" "$private"; } >"$private/janitor"
  [[ $EUID == 0 && $(</proc/1/comm) == systemd ]] && systemd-run --quiet --collect "${command[@]}" && return
  setsid --fork "${command[@]}" </dev/null &>/dev/null
}

# For pods whose janitor died too, as in a reboot. A pod's name ends with its runner's process ID.
remove_dead_pods() {
  local name
  for name in $(docker network ls --filter label=davit.dev/task --format '{{.Name}}'); do
    [[ -d /proc/${name##*-} ]] || remove_pod "$name" || true
  done
}

# begin NAME RESTART-POLICY
begin() {
  pod=$1-$$ policy=$2 private=$(mktemp -d)
  label=--label=davit.dev/task=$pod
  start_janitor
  trap 'code=$?; finish; exit "$code"' EXIT
  trap 'exit 143' TERM INT HUP
  remove_dead_pods
  docker network create "$label" "$pod" >/dev/null
}

# make_volume NAME MODE [OPTION...]
make_volume() {
  docker volume create "$label" "${@:3}" "${pod}_$1" >/dev/null
  folder=$(docker volume inspect --format '{{.Mountpoint}}' "${pod}_$1")
  chmod "$2" "$folder"
}

# write_file PATH MODE OWNER BASE64, into the volume made last
write_file() {
  local file=$folder/$1
  (umask 022 && mkdir -p "${file%/*}")
  (umask 077 && base64 -d <<<"$4" >"$file")
  chown "$3" "$file"
  chmod "$2" "$file"
}

# host_path TYPE PATH
host_path() {
  case $1 in
    '' | DirectoryOrCreate) [[ -z $1 && -e $2 ]] || mkdir -p "$2" ;;
    FileOrCreate) [[ -f $2 ]] || { [[ ! -e $2 ]] && touch "$2"; } ;;
    Directory) [[ -d $2 ]] ;;
    File) [[ -f $2 ]] ;;
    Socket) [[ -S $2 ]] ;;
    CharDevice) [[ -c $2 ]] ;;
    BlockDevice) [[ -b $2 ]] ;;
  esac || { printf 'hostPath %s is not of type %s\n' "$2" "$1" >&2; exit 1; }
}

# pull_as IMAGE [SERVER USER PASSWORD]...: tries each login, in a configuration that no other pod sees.
pull_as() {
  local image=$1
  shift
  (($#)) || { docker pull --quiet -- "$image"; return; }
  while (($#)); do
    printf %s "$3" | DOCKER_CONFIG=$private docker login "--username=$2" --password-stdin -- "$1" &&
      DOCKER_CONFIG=$private docker pull --quiet -- "$image" && return
    shift 3
  done
  return 1
}

# pull CONTAINER PULL-POLICY IMAGE [SERVER USER PASSWORD]...
pull() {
  local pause
  [[ $2 != Always ]] && docker image inspect -- "$3" &>/dev/null && return
  [[ $2 == Never ]] || for pause in 0 1 4; do
    sleep "$pause"
    pull_as "${@:3}" && return
  done
  printf 'image %s could not be had with pull policy %s\n' "$3" "$2" >&2
  note "$1" ErrImagePull 1
  exit 1
}

# image_user IMAGE: sets $user, which is empty for root.
image_user() {
  user=$(docker image inspect --format '{{.Config.User}}' -- "$1")
  user=${user%%:*}
}

# require_non_root CONTAINER, after image_user. Like a kubelet, it trusts only a number.
require_non_root() {
  [[ $user =~ ^0*[1-9][0-9]*$ ]] && return
  printf 'container %s has runAsNonRoot, and the user of its image is "%s"\n' "$1" "${user:-root}" >&2
  note "$1" CreateContainerConfigError 1
  exit 1
}

# sandbox ARGUMENT...: the pause container, whose network and IPC namespaces the others join.
sandbox() {
  docker run --detach "$label" "--name=$pod" "--network=$pod" --ipc=shareable --stop-timeout=0 "$@" >/dev/null
}

# create CONTAINER ARGUMENT...
create() {
  docker create "$label" "--label=davit.dev/container=$1" "--name=${pod}_$1" "--network=container:$pod" \
    "--ipc=container:$pod" --log-driver=json-file "${@:2}" >/dev/null
}

# The second field is Podman's, for a VM on which that is `docker`.
log_path() {
  docker container inspect --format '{{.LogPath}}' "$1" 2>/dev/null ||
    docker container inspect --format '{{.HostConfig.LogConfig.Path}}' "$1"
}

# await CONTAINER LOG OFFSET: prints its exit code. Meanwhile it copies the engine's log, from that offset, to a plain
# file that only grows, because Batch is not known to follow a link.
await() {
  local waiter
  docker wait "${pod}_$1" &
  waiter=$!
  tail --follow=name --retry --sleep-interval=0.2 "--pid=$waiter" "--bytes=+$(($3 + 1))" -- "$2" >>"./$1.log" || true
  wait "$waiter"
}

# supervise CONTAINER RESTART-POLICY: runs it until the policy lets it rest, with the kubelet's back-off.
supervise() {
  local name=${pod}_$1 delay=0 code event began log='' offset
  while kill -0 $$; do
    began=$SECONDS code=128 event=StartError
    offset=$(stat --format=%s -- "$log" 2>/dev/null) || offset=0
    if docker start "$name" >/dev/null; then
      log=$(log_path "$name")
      note "$1" Started
      code=$(await "$1" "$log" "$offset") event=Exited
      [[ $code == 137 && $(docker container inspect --format '{{.State.OOMKilled}}' "$name") == true ]] && event=OOMKilled
    fi
    note "$1" "$event" "$code"
    [[ $2 == Never || ($2 == OnFailure && $code == 0) ]] && return "$code"
    ((SECONDS - began < 600)) || delay=0
    note "$1" BackOff
    sleep "$delay"
    delay=$((delay == 0 ? 10 : delay > 150 ? 300 : delay * 2))
  done
}

# run init|app CONTAINER...: runs them side by side, and ends the task with the first failure once all have ended.
run() {
  local container supervisor failure=0 code restart=$policy
  [[ $1 == init && $policy == Always ]] && restart=OnFailure
  for container in "${@:2}"; do
    supervise "$container" "$restart" &
    supervisors+=($!)
  done
  for supervisor in "${supervisors[@]}"; do
    wait "$supervisor" || { code=$?; ((failure)) || failure=$code; }
  done
  supervisors=()
  ((failure == 0)) || exit "$failure"
}

# The pieces' names have numbers of equal width, so that they sort.
plan=$(for piece in "${!DAVIT_PLAN_@}"; do printf %s "${!piece}"; done | base64 -d)
unset "${!DAVIT_PLAN_@}"
eval "$plan"
