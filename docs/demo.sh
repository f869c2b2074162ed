#!/usr/bin/env bash
# Kills the daemon under running jobs, in a temporary queue. Run it with `make demo`.
set -euo pipefail
work=$(mktemp -d)
export TSQ_HOME=$work/queue TSQ_CONFIG=$work/none.toml TSQ_LEASE_DIR=$work/leases
export TSQ_AUTOSTART=0 # Or the first `list` would bring the daemon back before you saw it dead.
cd "$work"

clean_up() {
  tsq daemon start && tsq kill --all --grace 0 && tsq wait 2>/dev/null || true
  tsq daemon stop
  rm -rf "$work"
}
trap clean_up EXIT
note() { printf '\n# %s\n' "$*"; }
show() { printf '$ %s\n' "$*"; "$@"; }

cat >train.sh <<'SCRIPT'
#!/bin/sh
echo "epoch 1"
until [ -e daemon-is-dead ]; do sleep 0.1; done
for epoch in 2 3 4; do sleep 0.5; echo "epoch $epoch"; done
exit "$1"
SCRIPT
chmod +x train.sh

note "Three jobs, on two slots."
tsq daemon start
show tsq slots 2
show tsq add -G 0 -n good ./train.sh 0
show tsq add -G 0 -n bad ./train.sh 7
show tsq add -G 0 -n later echo done
until [ -n "$(tsq tail bad 2>/dev/null)" ]; do sleep 0.1; done
show tsq list

note "The daemon dies. The jobs, their logs and their exit codes do not need it."
show kill -9 "$(tsq daemon status --json | sed 's/.*"pid": \([0-9]*\).*/\1/')"
touch daemon-is-dead
show tsq tail -f bad
tsq wait good
show tsq list

note "A new daemon takes up where it left off."
show tsq daemon start
show tsq wait later
show tsq list
