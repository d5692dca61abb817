#!/usr/bin/env bash
# in_slurm.sh COMMAND...: runs it beside a Slurm of one node with four CPUs, whose files go in
# ./slurm. It needs root, and a network and processes of its own, so that nothing else can reach
# the daemons and they end with it: unshare --net --pid --fork --kill-child --mount-proc.
set -euo pipefail

[[ $$ == 1 ]] || { echo "run this under unshare" >&2; exit 2; }
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # glibc resolves no name while 127.0.0.1 is the only address

home=$PWD/slurm
mkdir -p "$home"/{state,spool}
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
NodeName=node NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=node Default=YES
END
slurmctld -D &>"$home/slurmctld.log" &
slurmd -D -N node &>"$home/slurmd.log" &
for _ in {1..100}; do
  [[ $(sinfo --noheader --format %t 2>/dev/null) != idle ]] || break
  sleep 0.2
done
"$@"
