import contextlib
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from filelock import FileLock
from forked import forked, kill_after_step_7
from lessons import arguments, checkpoint, small, write_classes
from service import environment, free_port
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dcformer.models.weights.trained import Trained
from dcformer.training import distributed
from dcformer.training.classification.objective import Objective
from dcformer.training.detection.recipes import find_recipe
from dcformer.training.errors import BadRun, Diverged
from dcformer.training.report import ClassificationReport
from dcformer.training.run import save_checkpoint
from dcformer.training.schedule import OptimiserSchedule
from dcformer.training.settings import RunSettings
from dcformer.training.tasks import export_command, train

# Everything that draws random numbers is on: RandAugment, mixup, erasing and stochastic depth.
RANDOM = {"recipe": "no-decoder", "lr": 1e-3, "epochs": 3}


def curve(run, name):
    return [(point.step, point.value) for point in EventAccumulator(str(run / "curves")).Reload().Scalars(name)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def finished(colours, tmp_path):
    train(small(colours), tmp_path / "run")
    return tmp_path / "run"


def test_a_run_killed_within_an_epoch_resumes_to_the_very_same_weights(colours, tmp_path):
    settings = small(colours, **RANDOM)
    report = train(settings, tmp_path / "whole")
    with forked(arguments(settings, tmp_path / "cut"), tmp_path / "log", first=kill_after_step_7) as killed:
        pass
    assert killed.exitcode == -signal.SIGKILL
    assert checkpoint(tmp_path / "cut")["step"] == 5  # an epoch has four

    bare = RunSettings(preset=settings.preset, data=colours, workers=1)  # the run remembers its options
    with forked([*arguments(bare, tmp_path / "cut"), "--resume"], tmp_path / "log"):  # pytest must not fork a loader
        pass
    assert "\n".join(report[:-1]) in (tmp_path / "log").read_text()
    whole, cut = (Trained.load(tmp_path / name).state for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)
    for name, steps in ("loss/total", range(1, 13)), ("validation/accuracy", (4, 8, 12)):
        assert curve(tmp_path / "cut", name) == curve(tmp_path / "whole", name)
        assert [step for step, _ in curve(tmp_path / "cut", name)] == list(steps)


def test_two_processes_under_torchrun_learn_what_one_does(colours, tmp_path):
    """32 examples make steps of 8, which both runs take in the same four parts."""
    data = shutil.copytree(colours, tmp_path / "data")
    for number in range(5):
        shutil.copy(data / "red/00.jpg", data / f"{['red', 'blue'][number % 2]}/copy{number}.jpg")
    (data / "notes.txt").touch()
    settings = small(data, **RANDOM, micro_batch=2)
    report = train(settings, tmp_path / "one")
    torchrun = [sys.executable, "-P", "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(free_port()), "-m", "dcformer.cli"]
    env = environment(GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
    command = [*torchrun, *arguments(settings, "two")]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "32 examples; 2 × cpu" in done.stderr
    assert done.stderr.count("notes.txt") == done.stderr.count("epoch 3/3") == 1
    assert done.stdout.splitlines()[:-1] == report[:-1]
    one, two = (checkpoint(tmp_path / name) for name in ("one", "two"))
    torch.testing.assert_close(two["optimizer"]["state"], one["optimizer"]["state"], rtol=1e-2, atol=1e-5)
    torch.testing.assert_close(two["network"], one["network"], rtol=0, atol=2e-4)
    torch.testing.assert_close(*(torch.tensor(curve(tmp_path / name, "loss/total")) for name in ("one", "two")))


def test_a_large_validation_set_is_sampled_until_the_last_epoch(tmp_path, monkeypatch):
    write_classes(tmp_path / "data/train", 3), write_classes(tmp_path / "data/val", 50, seed=1)
    seen, report = [], ClassificationReport.of

    def recorded(labels, outcomes):
        seen.append([sum(each.truth == label for each in outcomes) for label in range(3)])
        return report(labels, outcomes)

    monkeypatch.setattr(ClassificationReport, "of", recorded)
    assert "/150" in train(small(tmp_path / "data"), tmp_path / "run")[4]
    assert seen == [[34, 33, 33], [50, 50, 50]]


def test_an_earlier_run_is_never_overwritten(colours, finished, tmp_path):
    before = contents(finished)
    with pytest.raises(BadRun, match="already holds a run; pass --resume"):
        train(small(colours), finished)
    with pytest.raises(BadRun, match="cannot change --epochs on resuming: the run has 2"):
        train(small(colours, epochs=5), finished, resume=True)
    with FileLock(finished / ".lock"), pytest.raises(BadRun, match="another process is training"):
        train(small(colours), finished, resume=True)
    other = shutil.copytree(colours, tmp_path / "other")
    (other / "red/00.jpg").unlink()
    with pytest.raises(BadRun, match="not the data that this run began on"):
        train(small(other), finished, resume=True)
    train(small(shutil.copytree(colours, tmp_path / "moved")), finished, resume=True)
    assert contents(finished) | {finished / "validation.json": b""} == before | {finished / "validation.json": b""}


def test_a_folder_that_holds_no_run_is_left_as_it_is(colours, tmp_path):
    (tmp_path / "thesis.tex").touch()
    for out in tmp_path, tmp_path / "thesis.tex":
        with pytest.raises(BadRun, match="expected a new or empty folder"):
            train(small(colours), out)
    with pytest.raises(BadRun, match="expected a run to resume"):
        train(small(colours), tmp_path / "typo", resume=True)
    assert os.listdir(tmp_path) == ["thesis.tex"]  # noqa: PTH208


def test_a_checkpoint_that_cannot_be_used_is_named(colours, finished):
    torch.save(checkpoint(finished) | {"format_version": 2}, finished / "checkpoint.pt")
    with pytest.raises(BadRun, match=r"checkpoint\.pt has format 2, newer than 1"):
        train(small(colours), finished, resume=True)
    os.truncate(finished / "checkpoint.pt", 5000)
    with pytest.raises(BadRun, match=r"checkpoint\.pt is damaged"):
        train(small(colours), finished, resume=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_leaves_the_last_checkpoint_whole(finished):
    before = contents(finished)
    (finished / ".checkpoint.pt.partial").symlink_to("/dev/full")
    with pytest.raises(BadRun, match=r"cannot write .*checkpoint.pt: No space left"):
        save_checkpoint(finished, checkpoint(finished))
    assert contents(finished) == before


def test_a_loss_that_is_not_finite_stops_the_run_before_it_reaches_the_weights(colours, tmp_path, monkeypatch):
    factors, forward = iter([1] * 5 + [torch.nan]), Objective.forward
    monkeypatch.setattr(Objective, "forward", lambda *given: {"a": forward(*given)["cross-entropy"] * next(factors)})
    with pytest.raises(Diverged, match="at step 6"):
        train(small(colours, save_every=0), tmp_path)
    assert all(tensor.isfinite().all() for tensor in checkpoint(tmp_path)["network"].values())


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_it_learns_in_each_precision(colours, tmp_path, precision):
    kinds = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear) and module.training:
            kinds.add((module.weight.dtype, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        report = train(small(colours, precision=precision, epochs=6, lr=3e-3, eval_every=6), tmp_path)
    assert kinds == {(torch.float32, getattr(torch, precision))}
    assert re.fullmatch(r"all classes +100.0% +3/3", report[4])


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_says_how_to_go_on(colours, tmp_path):
    (ours, theirs), shown = pty.openpty(), b""
    words = arguments(small(colours, epochs=10_000), tmp_path / "run")
    with (
        forked(words, tmp_path / "output", errors=os.ttyname(theirs), TERM="xterm") as process,
        os.fdopen(ours, "rb", 0) as terminal,
        contextlib.suppress(OSError),  # how Linux ends a terminal's output
    ):
        while more := terminal.read(4096):
            if not shown:  # the process now holds the terminal itself
                os.close(theirs)
            if b"epoch 2/" in shown + more and b"epoch 2/" not in shown:
                os.kill(process.pid, signal.SIGINT)
            shown += more
    assert (tmp_path / "output").read_text() == ""
    assert re.search(r"━.*4/4.*epoch 1/10000  loss \d", shown.decode())
    assert (process.exitcode, b"with --resume" in shown, b"Traceback" in shown) == (130, True, False)
    assert checkpoint(tmp_path / "run")["step"] >= 4


@pytest.mark.parametrize("name", ["my birds", "it's $HOME; ls", "-v"])
def test_the_export_command_survives_a_shell_and_names_a_free_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bundles" / name).mkdir(parents=True)
    _, _, run, _, out = shlex.split(export_command((tmp_path / name).relative_to(tmp_path)))
    assert (run.removeprefix("./"), run[0] != "-", out) == (name, True, f"bundles/{name}-2")


@pytest.mark.parametrize(
    ("images", "options", "expected"),
    [
        (100, {}, (2, 60, 1e-4)),
        (5, {}, (2, 1000, 1e-4)),
        (500, {}, (6, 36, 1e-4)),
        (100, {"processes": 8}, (16, 429, 1e-4)),
        (100, {"batch_size": 4}, (4, 120, 1e-4)),
        (100, {"epochs": 3}, (2, 3, 1e-4)),
        (100, {"format1": True}, (16, 36, 1e-4)),
        (118_000, {}, (16, 36, 1e-4)),
    ],
)
def test_a_detector_gets_3000_steps_on_a_small_set(images, options, expected):
    schedule = find_recipe(None).schedule.for_run(RunSettings(preset="", data=".", **options), images)
    assert (schedule.batch, schedule.epochs, schedule.rate) == expected
    assert schedule.epochs // schedule.eval_every < 2 * 36


def test_a_tiny_input_trains_in_float32_where_the_cpu_would_take_bfloat16(colours, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(distributed, "cpu_features", lambda: {"avx512bf16"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with caplog.at_level("INFO", "dcformer"):
        train(small(colours, precision="auto", epochs=1), tmp_path)
    assert "cpu, in float32" in caplog.text


def test_the_rate_warms_up_then_falls_and_follows_the_batch_size(colours):
    cosine, stepped = OptimiserSchedule(1, 1024, 1e-3), OptimiserSchedule(1, 16, 1e-3, drops=(0.5, 0.75))
    assert [cosine.rate_at(step, 300) for step in (0, 29, 30, 165)] == pytest.approx([1e-3 / 30, 1e-3, 1e-3, 5e-4])
    assert [stepped.rate_at(step, 100) for step in (49, 50, 75)] == pytest.approx([1e-3, 1e-4, 1e-5])
    assert cosine.changed_by(small(colours, batch_size=256)).rate == pytest.approx(2.5e-4)
