# A cluster of machines that you already have. Put in their addresses, then, from this folder:
#   ray up cluster-local.yaml && ray submit cluster-local.yaml job.py && ray down cluster-local.yaml
# Each needs sshd, rsync and the same Python, 3.11 or later. Ray listens on every interface, so keep the
# machines on a private network. See docs/jobs/cluster.md.
cluster_name: rayimg
auth_mode: token

provider:
  type: local
  head_ip: 10.77.0.1
  worker_ips: [10.77.0.2, 10.77.0.3]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519  # it is copied to the head, which starts the workers

file_mounts:
  ~/rayimg: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

# The lock file gives every node the same Ray, whenever it joins.
setup_commands:
  - python3 -m venv ~/rayimg-env
  - grep -q rayimg-env ~/.bashrc || echo 'source ~/rayimg-env/bin/activate' >> ~/.bashrc
  - cd ~/rayimg && ~/rayimg-env/bin/pip install -q -c requirements.lock '.[s3]' 'ray[default]'

# `ray stop` ends every Ray of that user on the machine.
# With this provider, version 2 of Ray's autoscaler takes the head for a worker and leaves machines unused.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
