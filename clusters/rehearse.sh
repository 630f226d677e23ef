#!/bin/bash
# Runs cluster-local.yaml for real on three hosts made of namespaces, joined by a bridge with no route out.
# It needs root, iproute2, openssh, rsync, and the `ray` command on the PATH.
#   clusters/rehearse.sh fetch FOLDER   download the packages that the hosts will install
#   clusters/rehearse.sh run FOLDER     ray up, ray submit, ray down
set -euo pipefail
script=$(realpath "$0")
checkout=$(dirname "$(dirname "$script")")
work=$(realpath -m "${2:?usage: $0 fetch|run FOLDER}")

fetch() {
  cd "$checkout"
  python3 -m pip wheel -q -w "$work/wheels" -c requirements.lock '.[s3]' 'ray[default]' setuptools
  rm "$work"/wheels/rayimg-*
}

# A PID namespace keeps `ray stop` from seeing other processes, and ends all of ours with the script.
run() { exec unshare --net --mount --pid --fork --kill-child --mount-proc "$script" launcher "$work"; }

launcher() {
  rm -rf "$work/hosts"
  mkdir -p "$work"/hosts/launcher/{.ssh,tmp}
  python_folder=$(python3 -c 'import sys; print(sys.base_prefix)')/bin
  export python_folder HOME=$work/hosts/launcher RAY_TMPDIR=$work/hosts/launcher/tmp RAY_USAGE_STATS_ENABLED=0
  ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
  mount -t tmpfs tmpfs /run
  mkdir /run/sshd
  ip link set lo up
  ip link add bridge0 up type bridge
  ip address add 10.77.0.254/24 dev bridge0
  for n in 1 2 3; do
    ip netns add "host$n"
    ip link add "port$n" up master bridge0 type veth peer name eth0 netns "host$n"
    ip -n "host$n" address add "10.77.0.$n/24" dev eth0
    ip -n "host$n" link set eth0 up
    ip -n "host$n" link set lo up
    ip netns exec "host$n" unshare --mount --uts --pid --fork --mount-proc "$script" host "$work" "$n" &
  done
  cd "$checkout"
  config=$HOME/cluster-local.yaml
  sed "s|ssh_user: .*|ssh_user: root|; s|~/.ssh|$HOME/.ssh|" cluster-local.yaml >"$config"
  ray up --yes --no-config-cache "$config"
  ray submit "$config" clusters/rehearsal_job.py
  ray down --yes "$config"
  # A worker's Ray ends by itself, about a minute after its head. This namespace sees every host's processes.
  deadline=$((SECONDS + 180))
  while ps -eo stat=,comm= | grep -E '^[^Z]* (raylet|gcs_server)' >/dev/null; do
    [ "$SECONDS" -lt "$deadline" ] || { echo "Ray still runs after ray down." >&2; exit 1; }
    sleep 2
  done
  echo "The rehearsal passed."
}

# A machine with a home, a /tmp and a name of its own, which installs from the fetched packages.
host() {
  root=$work/hosts/$1
  mkdir -p "$root"/{tmp,home/.ssh,home/.config/pip,home/wheels}
  cp ~/.ssh/id_ed25519.pub "$root/home/.ssh/authorized_keys"
  ssh-keygen -q -t ed25519 -N '' -f "$root/home/.ssh/host_key"
  printf '[global]\nno-index = true\nfind-links = /home/wheels\n' >"$root/home/.config/pip/pip.conf"
  echo "export PATH=$python_folder:\$PATH RAY_USAGE_STATS_ENABLED=0" >"$root/home/.bash_profile"
  touch "$root/home/.bashrc"
  echo '{}' >"$root/home/ray_bootstrap_config.yaml" # or Ray would ask which cloud this is
  sed 's|^root:.*|root:*:0:0::/home:/bin/bash|' /etc/passwd >"$root/passwd"
  printf '127.0.0.1 localhost\n10.77.0.%s host%s\n' "$1" "$1" >"$root/hosts"
  hostname "host$1"
  mount --bind "$root/passwd" /etc/passwd
  mount --bind "$root/hosts" /etc/hosts
  mount --bind "$work/wheels" "$root/home/wheels"
  mount -t tmpfs tmpfs /dev/shm
  mount --rbind "$root/home" /home
  mount --bind "$root/tmp" /tmp
  /usr/sbin/sshd -D -e -q -f /dev/null -h /home/.ssh/host_key -o StrictModes=no -o PidFile=none &
  wait # as the first process, this shell also reaps the orphans
}

"$1" "${3:-}"
