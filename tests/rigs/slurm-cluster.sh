#!/bin/bash
# A real two-node Slurm cluster on 127.0.0.1, two fake GPUs a node. Run as root.
#   slurm-cluster.sh start | env | stop
#   slurm-cluster.sh crash-node n1 | start-node n1 [DIRECTORY TO HIDE FROM IT]
#   slurm-cluster.sh crash-controller | start-controller [-c, to forget every job]
#   eval "$(slurm-cluster.sh env)"; sbatch --parsable --gres=gpu:1 --wrap 'echo $CUDA_VISIBLE_DEVICES'
# Needs: apt-get install --no-install-recommends slurm-wlm munge  (nothing in /etc is used).
# TSQ_SLURM_EXTRA: more slurm.conf lines; a later line overrides an earlier one.
# TSQ_SLURM_ROOT: another Debian's tree, as debootstrap makes it, whose Slurm to run instead
# (with patchelf).
# Child cgroups serve only to list our own processes; Slurm itself uses no cgroups here.
set -euo pipefail
NAME=${TSQ_SLURM_NAME:-tsq-slurm}
PORT=${TSQ_SLURM_PORT:-16817} # and the next two
DIR=/tmp/$NAME
CG=$(findmnt -nt cgroup2 -o TARGET | head -1)$(sed -n 's/^0:://p' /proc/self/cgroup)
CG=${CG%/}/$NAME
[ ! -f "$DIR/cgroup" ] || CG=$(<"$DIR/cgroup")
export SLURM_CONF=$DIR/slurm.conf PATH=$DIR/bin:$PATH

spawn() { # GROUP CMD...
  local g=$1; shift; mkdir -p "$CG/$g"
  (echo $BASHPID >"$CG/$g/cgroup.procs"; cd /; exec setsid "$@") </dev/null >>"$DIR/$g.out" 2>&1 &
}
end() { # GROUP: SIGKILL its processes by pid, frozen first so that none sees another die
  [ -d "$CG/$1" ] || return 0
  echo 1 >"$CG/$1/cgroup.freeze"
  for _ in {1..100}; do
    left=$(<"$CG/$1/cgroup.procs"); [ -n "$left" ] || break
    kill -KILL $left 2>/dev/null || true; sleep 0.05
  done
  await rmdir "$CG/$1" 2>/dev/null
}
await() { local t=$((SECONDS + 20)); until "$@"; do ((SECONDS < t)) || return 1; sleep 0.05; done; }
borrow() { # Each program runs under its own tree's loader and libraries, and jobs see this host.
  local libraries=$TSQ_SLURM_ROOT/usr/lib/$(uname -m)-linux-gnu
  mkdir -m 755 "$DIR/bin"
  for name in sbatch scancel scontrol sinfo squeue srun slurmctld slurmd slurmstepd; do
    local program=$TSQ_SLURM_ROOT/usr/bin/$name
    [[ $name != slurm* ]] || program=$TSQ_SLURM_ROOT/usr/sbin/$name-wlm
    patchelf --output "$DIR/bin/$name" --set-interpreter "$libraries"/ld-linux*.so.? "$program"
    patchelf --force-rpath --set-rpath "$libraries:$libraries/slurm-wlm" "$DIR/bin/$name"
  done
  chmod 755 "$DIR"/bin/*
  echo "PluginDir=$libraries/slurm-wlm" >>"$SLURM_CONF"
  echo CgroupPlugin=disabled >"$DIR/cgroup.conf"
}
start_node() { # NODE [DIRECTORY TO HIDE]. slurmd has the path of slurmstepd compiled in.
  spawn "$1" unshare --mount sh -ec '[ -z "$2" ] || mount -t tmpfs none "$2"
    [ ! -e "$3" ] || mount --bind "$3" /usr/sbin/slurmstepd
    exec slurmd -D -N "$1"' - "$1" "${2:-}" "$DIR/bin/slurmstepd"
}
listening() { [ -n "$(ss -Hltn "sport = :$1")" ]; }
idle() { [ "$(sinfo -hN -o %t | xargs)" = "idle idle" ]; }

case ${1:-} in
start)
  if [ -e "$DIR" ] || [ -e "$CG" ]; then echo "$NAME exists already: stop it first" >&2; exit 1; fi
  # No*InAddrAny binds to whatever the host name resolves to, not to NodeAddr.
  [[ $(getent hosts "$(hostname)") == 127.* ]] || { echo "host name is not loopback" >&2; exit 1; }
  for p in 0 1 2; do if listening $((PORT + p)); then echo "port $((PORT + p)) is taken" >&2; exit 1; fi; done
  mkdir -m 755 "$DIR"; echo "$CG" >"$DIR/cgroup"
  trap 'tail -n 15 "$DIR"/*.out >&2; "$0" stop' EXIT
  mkdir -m 755 "$DIR"/{state,dev,n1,n2}
  for i in 0 1 2 3; do mknod "$DIR/dev/gpu$i" c 1 3; done # copies of /dev/null
  cat >"$SLURM_CONF" <<CONF
ClusterName=tsq
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$PORT
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$DIR/munge.sock
StateSaveLocation=$DIR/state
SlurmctldPidFile=$DIR/ctld.pid
SlurmdPidFile=$DIR/%n.pid
SlurmdSpoolDir=$DIR/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu,scratch
# Only to make tests quick. Defaults: 3, 30, 300, 0, 10.
SchedulerParameters=batch_sched_delay=0
KillWait=3
SlurmdTimeout=10
ReturnToService=2
MessageTimeout=5
NodeName=DEFAULT CPUs=4 RealMemory=4000
NodeName=n1 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=$((PORT + 1)) Gres=gpu:v100:2,scratch:9
NodeName=n2 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=$((PORT + 2)) Gres=gpu:nvidia_a100:2,scratch:9
PartitionName=main Nodes=n1,n2 Default=YES
${TSQ_SLURM_EXTRA:-}
CONF
  printf '%s\n' "NodeName=n1 Name=gpu Type=v100 File=$DIR/dev/gpu[0-1]" \
                "NodeName=n2 Name=gpu Type=nvidia_a100 File=$DIR/dev/gpu[2-3]" \
                "Name=scratch Count=9 Flags=CountOnly" >"$DIR/gres.conf"
  printf '%s\n' CgroupPlugin=cgroup/v1 "CgroupMountpoint=$DIR/no-cgroup" >"$DIR/cgroup.conf"
  [ -z "${TSQ_SLURM_ROOT:-}" ] || borrow
  mungekey --create --keyfile "$DIR/munge.key"
  spawn munge munged -F --origin=127.0.0.1 --socket="$DIR/munge.sock" --key-file="$DIR/munge.key" \
    --pid-file="$DIR/munge.pid" --seed-file="$DIR/munge.seed"
  await test -S "$DIR/munge.sock"
  spawn ctld slurmctld -D
  await listening "$PORT"
  for n in n1 n2; do start_node $n; done
  await idle
  trap - EXIT ;;
env) echo "export SLURM_CONF=$SLURM_CONF PATH=$DIR/bin:\$PATH" ;;
crash-node) [[ ${2:-} == n[12] ]]; end "$2" ;;
start-node)
  [[ ${2:-} == n[12] && -f $SLURM_CONF ]]
  start_node "$2" "${3:-}"
  await listening $((PORT + ${2#n})) ;;
crash-controller) end ctld ;;
start-controller) shift; spawn ctld slurmctld -D "$@"; await listening "$PORT" ;;
stop)
  [ -f "$DIR/cgroup" ] || exit 0
  for g in n1 n2 ctld munge; do end $g; done
  [ ! -d "$CG" ] || rmdir "$CG"
  rm -rf "$DIR" ;;
*) sed -n '3,5s/^# *//p' "$0" >&2; exit 2 ;;
esac
