"""The files in which the service is deployed."""

from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from overflight.cli.commands.serve import SHUTDOWN_TIMEOUT_S
from overflight.services import limits

ROOT = Path(__file__).parents[2]
MANIFESTS = {
    manifest["kind"]: manifest
    for manifest in yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
}


@pytest.mark.parametrize("release", ["1.30", "1.37"])
def test_the_manifests_fit_the_kubernetes_schemas(release):
    for manifest in MANIFESTS.values():
        assert kubernetes_validate.validate(manifest, release, strict=True) == release
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(MANIFESTS["Service"] | {"spek": {}}, release, strict=True)


def test_a_pod_is_probed_at_public_routes_and_given_time_and_memory_to_finish(create_client):
    pod = MANIFESTS["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    client = create_client(api_keys="secret", host="0.0.0.0")
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert client.get(container[probe]["httpGet"]["path"]).is_success
    pause_s = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause_s + SHUTDOWN_TIMEOUT_S
    max_bytes = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
    assert (
        max_bytes
        > limits.JOB_PROCESS_COUNT * limits.MAX_JOB_RSS_BYTES + 2 * limits.MAX_BUFFERED_BYTES
    )


def test_the_startup_probe_allows_for_refitting_models_after_an_upgrade():
    (container,) = MANIFESTS["Deployment"]["spec"]["template"]["spec"]["containers"]
    probe = container["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 30 * 60
