"""One local cluster for all of these: the one that `dcformer serve --ray local` starts, which the jobs then join."""

import contextlib
import ipaddress
import pkgutil
import re
import secrets
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.http as triton
import yaml
from folders import Gate, check_rows, read_rows, write_photos
from service import DCFORMER, dcformer, environment, jpeg, read_reply, serving, wait_until

import dcformer as api
from dcformer.jobs.cluster import CannotScale
from dcformer.jobs.job import Job

SETTINGS = {
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "LOKY_MAX_CPU_COUNT": "2",  # the same cluster on any machine
    "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',  # only in Ray's books
    "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
    "DCFORMER_UPLOAD_TIMEOUT": "600",
    "DCFORMER_REQUEST_TIMEOUT": "600",
    "DCFORMER_BACKEND": "onnxruntime",
}
JOINING = {**SETTINGS, "RAY_AUTH_MODE": "token"}


@pytest.fixture(scope="module")
def cluster(tiny_bundle, masked_detector, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text("first\n")
    options = "--model", tiny_bundle, "--model", masked_detector, "--api-keys-file", keys, "--access-log"
    with serving(*options, "--ray", "local", "--ray-cpus", 0.1, "--max-replicas", 2, **SETTINGS) as service:
        service.client.headers["authorization"] = "Bearer first"
        service.address = re.search(r"started Ray at ([\d.:]+)", service.log.read_text())[1]
        yield service


def is_alive(process, title=""):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE and title in " ".join(process.cmdline())


def processes(cluster, title=""):
    return [one for one in psutil.Process(cluster.process.pid).children(recursive=True) if is_alive(one, title)]


def test_the_cluster_keeps_to_loopback_and_has_no_reporter(cluster):
    owned = [psutil.Process(cluster.process.pid), *processes(cluster)]
    hosts = {end.ip for one in owned for link in one.net_connections() for end in (link.laddr, link.raddr) if end}
    assert hosts and all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    assert not processes(cluster, "dashboard.py")
    (raylet,) = processes(cluster, "raylet/raylet")
    assert (raylet.environ()["RAY_USAGE_STATS_ENABLED"], raylet.environ()["RAY_AUTH_MODE"]) == ("0", "token")


@pytest.mark.parametrize("options", [("--ray", "local", "--host", "0.0.0.0"), ("--ray", "auto")])
def test_without_keys_it_serves_only_its_own_cluster_on_loopback(options):
    done = dcformer("serve", *options, "--model", "absent")  # were the check to go, there would be nothing to serve
    assert done.returncode == 1 and "needs API keys" in done.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
def test_the_kubernetes_example_builds():
    from ray.serve.schema import ServeDeploySchema

    from dcformer.server.errors import CannotServe
    from dcformer.server.scale.deployment import build

    page = (Path(__file__).parents[3] / "docs/scale.md").read_text()
    config = yaml.safe_load(
        yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["spec"]["serveConfigV2"]
    )
    (application,) = ServeDeploySchema.model_validate(config).applications
    assert pkgutil.resolve_name(application.import_path) is build
    arguments = {**application.args, "api_keys_file": None}
    with pytest.raises(CannotServe, match="needs API keys"):
        build(arguments)
    with pytest.raises(CannotServe, match="got 'model'"):
        build({**arguments, "model": "x"})
    deployment = build({**arguments, "no_auth": True})._bound_deployment
    assert deployment.ray_actor_options["num_cpus"] == arguments["cpus"]
    assert deployment._deployment_config.autoscaling_config.max_replicas == arguments["max_replicas"]


def test_a_replica_is_the_whole_service(cluster, tiny_bundle):
    with api.load(tiny_bundle, backend="onnxruntime") as model:
        own = model.classify(jpeg(1))
    reply = cluster.classify(jpeg(1))
    assert [one["index"] for one in reply.json()["predictions"]] == [one.index for one in own.predictions]
    assert len(reply.headers.get_list("x-request-id")) == 1
    assert "infer;dur=" in reply.headers["server-timing"]
    assert [one.get("code") for one in cluster.batch([jpeg(1), b"x"]).json()["results"]] == [None, "unsupported_image"]
    assert cluster.client.post("/detect?masks=true", content=jpeg()).json()["detections"][0]["mask"]["size"] == [80, 96]
    assert cluster.classify(jpeg(1), headers={"authorization": "Bearer second"}).status_code == 401
    assert cluster.classify(bytes(33 << 20)).status_code == 413
    assert "DCFormer" in cluster.client.get("/").text
    image = triton.InferInput("image", [1], "BYTES").set_data_from_numpy(np.array([jpeg(1)], object))
    with triton.InferenceServerClient(f"127.0.0.1:{cluster.port}") as client:
        scores = client.infer("tiny", [image], headers={"authorization": "Bearer first"}).as_numpy("scores")
    assert scores.argmax() == own.predictions[0].index


def test_a_job_outlives_its_workers_and_resumes_after_an_interrupt(cluster, tiny_bundle, tmp_path):
    photos, out = write_photos(tmp_path / "photos", 200), tmp_path / "out"
    first, second = Gate(photos / "0050.jpg"), Gate(photos / "0150.jpg")
    options = "--model", tiny_bundle, "--out", out, "--ray", cluster.address, "--ray-cpus", 1.5
    command = "classify", *sorted(photos.glob("[!.]*")), *options
    log, words = tmp_path / "log", [*DCFORMER, *map(str, command)]
    with log.open("w") as stderr, subprocess.Popen(words, env=environment(**JOINING), stderr=stderr) as job:
        try:
            with first.holding_a_reader():
                (worker,) = processes(cluster, "MapWorker")
                worker.kill()
            with second.holding_a_reader():
                wait_until(lambda: any(out.glob("part-*")))
                job.terminate()
                assert job.wait(120) == 143
        finally:
            job.kill()
    assert 0 < len(read_rows(out)) < 200
    assert log.read_text().endswith("the same command resumes the job\n")
    resumed = dcformer(*command, **JOINING)
    assert resumed.returncode == 1 and "202 rows, 2 of them errors" in resumed.stderr
    check_rows(read_rows(out), photos, tiny_bundle)


def test_detections_with_masks_go_to_parquet(cluster, masked_detector, tmp_path):
    photos, out = write_photos(tmp_path / "photos", 13), tmp_path / "out.parquet"
    options = "--masks", "--out", out, "--ray", cluster.address, "--ray-gpus", 0.5
    assert dcformer("detect", photos, "--model", masked_detector, *options, **JOINING).returncode == 1
    rows = pq.read_table(out).sort_by("path").to_pylist()
    assert [row["code"] for row in rows] == [None] * 13 + ["truncated_image", "empty_image"]
    own = cluster.client.post("/detect?masks=true", content=jpeg(0)).json()
    assert rows[0] == {"path": str(photos / "0000.jpg"), **own, "error": None, "code": None}


def test_what_is_wrong_with_a_worker_ends_the_job_and_is_no_error_row(tiny_bundle, tmp_path):
    from dcformer.jobs.ray_data import Worker, checked

    def answer(precision):
        worker = Worker(Job("classify", {}, str(tiny_bundle), "onnxruntime", precision), SimpleNamespace(confine=str))
        (row,) = worker(pa.table({"path": [bytes(tmp_path / "a.jpg")]})).to_pylist()
        return row

    with pytest.raises(CannotScale, match="int3"):
        checked(**answer("int3"))
    missing = answer(None)
    assert "unreadable_file" in checked(**missing)
    (tmp_path / "a.jpg").touch()  # as if only the worker's node lacked it
    with pytest.raises(CannotScale, match="mount it"):
        checked(**missing)


def test_load_adds_a_replica_and_a_killed_one_is_replaced(cluster):
    """The load is uploads that pause, which cost no time on the cores."""
    image, expected = jpeg(1), cluster.classify(jpeg(1)).json()

    def answering():
        assert cluster.classify(image).json() == expected
        return set(re.findall(r'ServeReplica\S+ pid=(\d+)\).*"route": "/classify"', cluster.log.read_text()))

    wait_until(answering)
    (first,) = answering()
    with contextlib.ExitStack() as stack:
        key = "Authorization: Bearer first\r\n"
        paused = [stack.enter_context(cluster.begin_upload(len(image), image[:9], key)) for _ in range(6)]
        wait_until(lambda: len(answering()) == 2, 240, 0.3)
        paused[0].sendall(image[9:])
        assert read_reply(paused[0]).json() == expected
        psutil.Process(int(first)).kill()
        assert {read_reply(connection).status_code for connection in paused[1:]} == {500}
    wait_until(lambda: len(answering()) == 3, 240, 0.3)


def test_sigterm_ends_the_whole_cluster(cluster):
    owned = processes(cluster)
    cluster.process.terminate()
    assert cluster.process.wait(120) == 0
    wait_until(lambda: not any(map(is_alive, owned)))
