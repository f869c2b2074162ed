#!/bin/bash
# A host with real logins, for a throwaway user: systemd as PID 1, with logind. Run as root.
#   login-host.sh start | login CMD... | root CMD... | stop
# `login` logs in through PAM, runs the command and logs out.
# Needs Debian's systemd, dbus-user-session and polkitd.
# The host has namespaces of its own, and can write only to $DIR and to what vanishes with it.
# TSQ_SD_LOGIND: lines for logind.conf.
# TSQ_SD_MANAGER: an unpacked systemd package, to be the user's manager.
set -euo pipefail
NAME=${TSQ_SD_NAME:-tsq-login}
DIR=/tmp/$NAME
CG=$(findmnt -nt cgroup2 -o TARGET | head -1)$(sed -n 's/^0:://p' /proc/self/cgroup)
CG=${CG%/}/$NAME
[ ! -f "$DIR/cgroup" ] || CG=$(<"$DIR/cgroup")

pids() { [ ! -d "$CG" ] || find "$CG" -name cgroup.procs -exec cat {} + 2>/dev/null || true; }
inside() {
  echo $BASHPID >"$CG/visitors/cgroup.procs"
  nsenter --target "$(head -1 "$CG/init.scope/cgroup.procs")" --all env -i PATH=/usr/bin:/usr/sbin "$@"
}

# PID 1 sees only these units, so that it mounts, cleans and starts nothing of the machine's.
write_units() {
  local unit
  mkdir "$DIR/units"; cd "$DIR/units"
  for unit in user.slice user-.slice.d user@.service user-runtime-dir@.service dbus.socket; do
    cp -rL "/lib/systemd/system/$unit" .
  done
  for unit in sysinit basic shutdown; do printf '[Unit]\nDefaultDependencies=no\n' >$unit.target; done
  printf '[Service]\nExecStart=dbus-daemon --system --address=systemd: --nofork --nopidfile\n' >dbus.service
  printf '[Service]\nBusName=org.freedesktop.login1\nExecStart=/lib/systemd/systemd-logind\n' >logind.service
  printf '[Service]\nBusName=org.freedesktop.PolicyKit1\nExecStart=/usr/lib/polkit-1/polkitd\n' >polkit.service
  printf '[Unit]\nWants=dbus.socket dbus.service logind.service\nAfter=logind.service\n' >default.target
  if [ -n "${TSQ_SD_MANAGER:-}" ]; then
    printf '[Service]\nExecStart=\nExecStart=%s --user\nEnvironment=LD_LIBRARY_PATH=%s\n' \
      "$TSQ_SD_MANAGER/lib/systemd/systemd" "$TSQ_SD_MANAGER/lib/systemd" >>user@.service
  fi
  printf '[Login]\nUserStopDelaySec=0\n%s\n' "${TSQ_SD_LOGIND:-}" >"$DIR/logind.conf"
}

case ${1:-} in
start)
  mkdir -m 755 "$DIR"; echo "$CG" >"$DIR/cgroup"; trap '"$0" stop' EXIT
  mkdir -p "$CG/visitors" "$CG/init.scope"
  install -d -o 4242 -g 4242 "$DIR/home"
  { cat /etc/passwd; echo "tester:*:4242:4242::$DIR/home:/bin/bash"; } >"$DIR/passwd"
  { cat /etc/group; echo "tester:x:4242:"; } >"$DIR/group"
  systemd-id128 new >"$DIR/machine-id"
  (write_units)
  (
    echo $BASHPID >"$CG/cgroup.procs"; cd /
    exec setsid unshare --mount --cgroup --uts --ipc --net --pid --fork --mount-proc sh -ec '
      DIR=$1
      mount --bind $DIR $DIR
      for file in passwd group machine-id; do mount --bind $DIR/$file /etc/$file; done
      mount --bind $DIR/logind.conf /etc/systemd/logind.conf
      mount --bind /proc/sys /proc/sys
      for path in / /sys /proc/sys; do mount -o remount,bind,ro $path; done
      mount -t cgroup2 none /sys/fs/cgroup
      for path in /run /var/lib/systemd /var/tmp /usr/share/dbus-1/system-services; do
        mount -t tmpfs -o mode=1777 none $path
      done
      chmod 755 /run /var/lib/systemd
      exec env -i container=tsq SYSTEMD_UNIT_PATH=$DIR/units:/run/systemd/transient \
        SYSTEMD_GENERATOR_PATH=/nowhere /lib/systemd/systemd --log-target=null --show-status=no \
        --default-standard-output=null' - "$DIR"
  ) </dev/null >"$DIR/boot.log" 2>&1 &
  for _ in {1..400}; do
    if [ "$("$0" root systemctl is-active default.target 2>&1)" = active ]; then
      trap - EXIT; exit 0
    fi
    sleep 0.05
  done
  cat "$DIR/boot.log" >&2; exit 1 ;;
root) shift; inside "$@" ;;
login) shift; inside runuser --login tester --command "${*@Q}" ;;
stop)
  [ -f "$DIR/cgroup" ] || exit 0
  for _ in {1..100}; do # what is in our own cgroup, by pid
    left=$(pids); [ -n "$left" ] || break
    kill -KILL $left 2>/dev/null || true; sleep 0.05
  done
  [ ! -d "$CG" ] || find "$CG" -depth -type d -exec rmdir {} +
  rm -rf --one-file-system "$DIR" ;;
*) echo "usage: $0 start | login CMD... | root CMD... | stop" >&2; exit 2 ;;
esac
