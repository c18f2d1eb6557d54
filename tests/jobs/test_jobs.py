"""`--out` without Ray: the same folder of parts, written by one process."""

import json
import os
import subprocess
import time

import pyarrow.parquet as pq
import pytest
from folders import Gate, check_rows, read_rows, write_photos
from service import DCFORMER, environment, jpeg, wait_until
from typer.testing import CliRunner

from dcformer.cli.main import app
from dcformer.common.errors import DCFormerError
from dcformer.jobs.job import Job
from dcformer.jobs.output import Output
from dcformer.jobs.parts import open_parts
from dcformer.runtime.bundle.folder import Bundle


def test_a_killed_job_resumes_and_a_second_one_must_wait(classify, tiny_bundle, tmp_path):
    photos, out = write_photos(tmp_path / "photos", 120), tmp_path / "out"
    first, second = Gate(photos / "0010.jpg"), Gate(photos / "0110.jpg")
    files = sorted(photos.glob("[!.]*"))
    command = "classify", *files, "--model", tiny_bundle, "--backend", "onnxruntime", "--out", out
    with subprocess.Popen([*DCFORMER, *map(str, command)], env=environment()) as job:
        try:
            with first.holding_a_reader():
                with pytest.raises(DCFormerError, match="another job is writing"):
                    classify(photos)
                time.sleep(1.1)  # a part is due after a second
            with second.holding_a_reader():
                wait_until(lambda: any(out.glob("part-*")))
                job.kill()
                job.wait()
        finally:
            job.kill()
    before = read_rows(out)
    assert 0 < len(before) < 120
    (out / "_partial").write_text('{"path": "cut sh')
    assert classify(photos).exit_code == 1
    assert read_rows(out)[: len(before)] == before
    check_rows(read_rows(out), photos, tiny_bundle)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_file_has_one_row_however_it_is_named_and_new_files_are_added(classify, tmp_path, monkeypatch, kind):
    photos, out = write_photos(tmp_path / "photos", 2), tmp_path / "out"
    (photos / os.fsdecode(b"caf\xe9\n\xe2\x80\xa8.jpg")).write_bytes(jpeg())
    assert "5 rows, 2 of them errors" in classify(photos, photos / "0000.jpg", "--format", kind).output
    (photos / "new.jpg").write_bytes(jpeg())
    monkeypatch.chdir(photos)
    for _ in range(2):
        assert "6 rows, 2 of them errors" in classify("../photos", "./0001.jpg", "--format", kind).output
    rows = read_rows(out) if kind == "jsonl" else pq.read_table(out).to_pylist()
    names = ["0000.jpg", "0001.jpg", "caf\\xe9\n\u2028.jpg", "cut.jpg", "empty.jpg", "new.jpg"]
    assert sorted(row["path"] for row in rows) == [str(photos / name) for name in names]


def stored(out):
    return pq.read_table(out).to_pylist() if any(out.glob("*.parquet")) else read_rows(out)


def as_the_first_release_left_it(out, **changes):
    record = json.loads((out / "_job.json").read_text())
    times = (record.pop("began"),) * 2
    (out / "_job.json").write_text(json.dumps(without(record, "box", "fit") | changes))
    os.utime(out / "_job.json", ns=times)
    for stamps in out.glob("*.stamps"):
        stamps.unlink()
    for part in out.glob("part-*.parquet"):
        pq.write_table(pq.read_table(part).drop_columns(["revision", "region"]), part)
    for part in out.glob("part-*.jsonl"):
        rows = (without(json.loads(line), "revision", "region") for line in part.read_text().splitlines())
        part.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def without(fields, *names):
    return {name: value for name, value in fields.items() if name not in names}


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_released_job_resumes_with_the_options_and_columns_added_since(classify, tmp_path, kind):
    photos, out = tmp_path / "photos", tmp_path / "labels.csv"  # the release made a folder of any name
    photos.mkdir()
    out.mkdir()
    options = [photos, *["--format", kind] * (kind == "parquet")]
    (photos / "a.jpg").write_bytes(jpeg(1))
    classify(*options, out=out)
    as_the_first_release_left_it(out)
    (before,) = stored(out)
    with pytest.raises(DCFormerError, match="fit is 'crop', not 'whole'"):
        classify(*options, "--fit", "whole", out=out)
    (photos / "b.jpg").write_bytes(jpeg(2))
    assert classify(*options, out=out).exit_code == 0
    old, new = stored(out)
    assert without(old, "revision", "region") == before and not old.get("revision")
    assert new["revision"] and len(new["region"]) == 4
    assert all(pq.read_schema(part) == pq.read_table(out).schema for part in out.glob("*.parquet"))


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize("released", [False, True], ids=["new", "released"])
def test_a_rerun_leaves_the_current_row_of_each_file(classify, tiny_bundle, tmp_path, monkeypatch, kind, released):
    photos, out = write_photos(tmp_path / "photos", 4), tmp_path / "out"
    for name in "0000.jpg", "0001.jpg":  # to one size, by bytes after the end
        os.truncate(photos / name, 50_000)
    classify(photos, "--format", kind)
    if released:
        as_the_first_release_left_it(out)
    before = (photos / "0000.jpg").stat()
    (photos / "0000.jpg").write_bytes((photos / "0001.jpg").read_bytes())
    os.utime(photos / "0000.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    (photos / "0002.jpg").unlink()
    (photos / "cut.jpg").write_bytes(jpeg(7))
    assert "5 rows, 1 of them errors" in classify(photos, "--format", kind).output
    check_rows([{key: value for key, value in row.items() if value} for row in stored(out)], photos, tiny_bundle)
    assert [row["path"][-8:] for row in stored(out)[:2]] == ["0001.jpg", "0003.jpg"]  # these were not answered again
    (photos / "empty.jpg").unlink()
    monkeypatch.setattr(Job, "load", lambda _: pytest.fail("every row is current"))
    assert classify(photos, "--format", kind).exit_code == 0
    assert len(stored(out)) == 4


def test_an_outage_spoils_no_row_for_good(classify, tiny_bundle, tmp_path, monkeypatch):
    photos, out, away = write_photos(tmp_path / "photos", 3), tmp_path / "out", tmp_path / "away"
    load = Job.load
    with monkeypatch.context() as patch:
        patch.setattr(Job, "load", lambda job: photos.rename(away) and load(job))
        assert "5 rows, 5 of them errors" in classify(photos).output
    away.rename(photos)
    assert "5 rows, 2 of them errors" in classify(photos).output
    photos.rename(away)
    assert "6 rows, 3 of them errors" in classify(photos).output  # one for the missing path
    photos.mkdir()
    assert "6 rows" in classify(photos).output  # as a mount point without its disk
    away.rename(photos)
    classify(photos)
    check_rows(read_rows(out), photos, tiny_bundle)


def test_a_job_outlives_the_rebuild_of_a_preset_but_not_of_a_bundle(classify, tiny_bundle, tmp_path):
    photos, out = write_photos(tmp_path / "photos", 1), tmp_path / "out"
    classify(photos)
    as_the_first_release_left_it(out, manifest="of an earlier build")
    with pytest.raises(DCFormerError, match="manifest is 'of an earlier build'"):
        classify(photos)
    preset = Job("classify", {"top_k": 5}, None, "auto", None)
    with open_parts(Output(out, "jsonl"), preset, Bundle.open(tiny_bundle)) as parts:
        assert len(parts.prune({}, lambda _: False)) == 3


def test_rows_of_different_jobs_never_mix(classify, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    (photos / "a.jpg").write_bytes(jpeg())
    with pytest.raises(DCFormerError, match="not a detector"):
        classify(photos, task="detect")
    with pytest.raises(DCFormerError, match="holds other files"):
        classify(photos, out=photos)
    with pytest.raises(DCFormerError, match="int3"):  # a job with no rows yet may change its options
        classify(photos, "--top-k", 1, "--precision", "int3")
    assert classify(photos).exit_code == 0
    for change, words in [(("--top-k", 2), "top_k is 5, not 2"), (("--format", "parquet"), "format is 'jsonl'")]:
        with pytest.raises(DCFormerError, match=words):
            classify(photos, *change)
    (out / "part-000001.jsonl").write_text("{")
    with pytest.raises(DCFormerError, match=r"part-000001\.jsonl is damaged"):
        classify(photos)
    (out / "_job.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(DCFormerError, match="format_version is 2"):
        classify(photos)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--ray local", "needs --out"),
        ("--format parquet", "needs --out"),
        ("--out rows --json", "does not go with --out"),
        ("--out rows --draw drawn", "does not go with --out"),
        ("--out s3://bucket/rows", "got a URL"),
        ("--out rows.csv --masks", "masks are too long"),
        ("--out rows.csv --format parquet", "cannot write parquet to a .csv file"),
        ("--out rows.xlsx", "end the name in .csv"),
        ("--out . --format csv", "is a folder"),
        ("--out notes", "is not a folder"),
        ("--out pipe --format csv", "is not a plain file"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").touch()
    os.mkfifo(tmp_path / "pipe")
    refused = CliRunner().invoke(app, ["detect", ".", "--model", "absent", *options.split()])
    assert refused.exit_code == 2 and words in refused.output
