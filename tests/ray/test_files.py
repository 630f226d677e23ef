"""The cluster files, held to Ray's own schema."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import ray.autoscaler
import yaml

TOP = Path(__file__).parents[2]


def config(name):
    return yaml.safe_load((TOP / name).read_text())


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-local.yaml"])
def test_it_fits_the_schema_and_installs_the_locked_ray(name):
    found = config(name)
    jsonschema.validate(
        found, json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    )
    assert "-c requirements.lock" in found["setup_commands"][-1]
    assert re.search(r"^ray==\d", (TOP / "requirements.lock").read_text(), re.MULTILINE)
    assert "--dashboard-host=127.0.0.1" in found["head_start_ray_commands"][-1]
    assert "security_group" not in found["provider"]


def test_every_aws_node_has_a_role_that_reads_s3():
    resources = {
        key: value["Properties"] for key, value in config("clusters/aws-roles.yaml")["Resources"].items()
    }
    roles = {
        profile["InstanceProfileName"]: resources[profile["Roles"][0]["Ref"]]
        for profile in resources.values()
        if "InstanceProfileName" in profile
    }
    for node in config("cluster.yaml")["available_node_types"].values():
        role = roles[node["node_config"]["IamInstanceProfile"]["Name"]]
        assert "arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess" in role["ManagedPolicyArns"]
