# An autoscaling AWS cluster. From this folder, once clusters/aws-roles.yaml is deployed:
#   ray up cluster.yaml && ray submit cluster.yaml job.py && ray down cluster.yaml
# The tests hold this file to Ray's schema. It has not been run on AWS. See docs/jobs/cluster.md.
cluster_name: rayimg
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2  # the region of your bucket
  cache_stopped_nodes: false
  # Ray makes a security group that admits SSH from outside, and all else only from the cluster itself.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # left free for the driver, which lists and schedules
    node_config:
      InstanceType: m7i.xlarge
      ImageId: &ubuntu resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      IamInstanceProfile: {Name: rayimg-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 100, VolumeType: gp3}}
  worker:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: *ubuntu
      IamInstanceProfile: {Name: rayimg-worker}  # without one, only the head could read S3
      BlockDeviceMappings: *disk

file_mounts:
  ~/rayimg: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

# The lock file gives every node the same Ray, whenever it joins.
setup_commands:
  - cloud-init status --wait; sudo apt-get update -q && sudo apt-get install -qy python3-venv python3-dev gcc
  - python3 -m venv ~/rayimg-env
  - grep -q rayimg-env ~/.bashrc || echo 'source ~/rayimg-env/bin/activate' >> ~/.bashrc
  - cd ~/rayimg && ~/rayimg-env/bin/pip install -q -c requirements.lock '.[s3]' 'ray[default]' boto3
head_setup_commands: []
worker_setup_commands: []

# `ray dashboard cluster.yaml` reaches the dashboard through SSH.
# Version 2 of Ray's autoscaler ignores a request for more than max_workers, and so stops growing short of it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
