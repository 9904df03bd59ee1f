#!/usr/bin/env bash
# Runs a command beside a private one-node Slurm on loopback, which it installs if need be. It needs root.
set -euo pipefail

fail() {
    echo "with-slurm: $*" >&2
    exit 1
}

(($#)) || fail "give a command, as in: $0 make test"
((EUID == 0)) || fail "slurmd needs root."
if ! { command -v slurmctld && command -v slurmd && command -v sbatch && command -v munged; } >/dev/null; then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends slurmctld slurmd slurm-client munge
fi

home=$(mktemp -d)
chmod 755 "$home" # munged refuses a socket that others can't reach.
daemons=()
stop() {
    ((${#daemons[@]} < 3)) || scancel --me || true
    ((${#daemons[@]} == 0)) || kill "${daemons[@]}" || true
    wait
    rm -rf "$home"
}
trap stop EXIT

read -r controller_port node_port < <(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]))')
host=$(hostname -s)
export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$home/munge.socket
SlurmUser=root
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
    --pid-file "$home/munged.pid" --seed-file "$home/munged.seed" 2>"$home/log" &
daemons+=($!)
for _ in {1..50}; do [[ -S $home/munge.socket ]] || sleep 0.1; done
slurmctld -D >>"$home/log" 2>&1 &
daemons+=($!)
slurmd -D -N "$host" >>"$home/log" 2>&1 &
daemons+=($!)

for _ in {1..30}; do
    [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]] && ready=1 && break
    sleep 1
done
[[ ${ready:-} ]] || fail "Slurm didn't start: $(cat "$home/log")"
TEST_SLURM=1 "$@"
