"""`--out` with the name of one file."""

import csv
import json

import pytest
from folders import check_rows, write_photos
from service import jpeg

import dcformer
from dcformer.common.errors import DCFormerError
from dcformer.jobs import spreadsheet
from dcformer.jobs.job import Job
from dcformer.runtime.results import Answer


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels.csv"


def table(file):
    assert file.read_bytes().startswith(b"\xef\xbb\xbf")
    with file.open(encoding="utf-8-sig", newline="") as opened:
        return list(csv.DictReader(opened))


def names(file):
    return [row["path"].rpartition("/")[2] for row in table(file) if row["rank"] in ("1", "")]


def test_a_csv_has_a_line_for_each_label_and_each_error(classify, tiny_bundle, photos, out):
    odd = photos / '=1+1, "ü"\n.jpg'
    odd.write_bytes(jpeg(9))
    assert "6 files, 2 of them errors" in classify(photos, "--top-k", 2, out=out).output
    rows = table(out)
    assert ",".join(rows[0]) == (
        "path,rank,index,label,score,model,revision,width,height,region_x1,region_y1,region_x2,region_y2,error,code"
    )
    assert [row["rank"] or row["code"] for row in rows] == ["1", "2"] * 4 + ["truncated_image", "empty_image"]
    with dcformer.load(tiny_bundle, backend="onnxruntime") as model:
        own = model.classify(odd, 2)
    for row, prediction in zip(rows[6:8], own.predictions, strict=True):
        assert (row["path"], row["label"].removeprefix("'")) == (str(odd), prediction.label)
        assert (float(row["score"]), float(row["region_x2"])) == pytest.approx((prediction.score, own.region[2]))


def test_each_object_has_a_line_and_so_has_an_image_with_none(classify, masked_detector, photos, out):
    classify(photos / "0000.jpg", "--threshold", 0.2, task="detect", model=masked_detector, out=out)
    assert [row["label"] for row in table(out)] == ["disc", "top half", '<b>"zèbre"']
    assert [float(table(out)[0][f"box_{edge}"]) for edge in ("x1", "y1", "x2", "y2")] == [9.6, 8, 48, 48]
    out.unlink()
    classify(photos / "0000.jpg", "--threshold", 1, task="detect", model=masked_detector, out=out)
    assert [(row["rank"], row["label"], row["width"], row["code"]) for row in table(out)] == [("", "", "96", "")]


def test_the_columns_come_from_the_result_type(out):
    class Vector(Answer):
        vector: list[float]

    row = {"path": "/a", **Vector(model="=evil()", width=1, height=2, vector=[0.5, -1, 2]).model_dump()}
    spreadsheet.write(out, [json.dumps(row).encode()], Vector, row)
    assert out.read_text("utf-8-sig").splitlines() == [
        '"path","model","revision","width","height","vector_0","vector_1","vector_2","error","code"',
        '"/a","\'=evil()","",1,2,0.5,-1.0,2.0,,',
    ]


def test_only_text_that_a_spreadsheet_would_run_or_change_is_marked():
    formulas = "=1+1", "+a", "-a", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", "=a\nb", "'quoted"
    values = "007", "1.10", "123456789012", "12e345", "3-4", "1/2", "SEPT2", "1 May", "10:30 pm", "TRUE", "#N/A"
    plain = "", "0", "42", "tabby, tabby cat", "/photos/=1.jpg", "e12345", "3f2a9c", "may", "4x4", "n01440764"
    assert [text for text in formulas + values if spreadsheet.as_text(text) != f"'{text}"] == []
    assert [text for text in plain if spreadsheet.as_text(text) != text] == []


def test_an_interrupted_run_leaves_its_rows_and_the_next_answers_only_the_rest(classify, photos, out, monkeypatch):
    rows, asked = Job.rows, []

    def two_at_most(job, model, paths):
        asked.append(len(paths))
        yield from rows(job, model, paths[:2])
        if paths[2:]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Job, "rows", two_at_most)
    (photos / "empty.jpg").unlink()
    assert "the same command resumes" in classify(photos, out=out).output
    assert names(out) == ["0000.jpg", "0001.jpg"]
    classify(photos, out=out)
    (photos / "0.jpg").write_bytes(jpeg())
    (photos / "0001.jpg").unlink()
    classify(photos, out=out)
    assert names(out) == ["0.jpg", "0000.jpg", "0002.jpg", "cut.jpg"]
    assert asked == [4, 2, 2]


def test_no_file_is_replaced_but_the_one_that_the_job_wrote(classify, photos, out, monkeypatch):
    out.write_text("mine")
    with pytest.raises(DCFormerError, match="already exists"):
        classify(photos, out=out)
    assert sorted(out.parent.iterdir()) == [out, photos] and out.read_text() == "mine"
    out.write_text("")  # as mktemp leaves it
    classify(photos, out=out)
    written = out.read_bytes()
    with pytest.raises(DCFormerError, match=r"labels\.csv holds a job whose top_k is 5"):
        classify(photos, "--top-k", 1, out=out)
    assert out.read_bytes() == written
    load = Job.load
    monkeypatch.setattr(Job, "load", lambda job: out.write_bytes(written + b"a note") and load(job))
    for _ in "while it runs", "before it runs":
        with pytest.raises(DCFormerError, match="has been edited"):
            classify(photos, out=out)
        assert out.read_bytes() == written + b"a note"


def test_a_file_that_was_removed_holds_only_what_is_asked_anew(classify, photos, out, monkeypatch):
    classify(photos, out=out)
    out.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(Job, "load", lambda _: pytest.fail("its row is current"))
        classify(photos / "0001.jpg", out=out)
    assert names(out) == ["0001.jpg"]
    out.unlink()
    classify(photos / "0001.jpg", "--top-k", 1, "--box", "0,0,50,50", out=out)
    assert classify(photos / "0002.jpg", "--top-k", 1, "--box", "0,0,50,50", out=out).exit_code == 0
    assert len(table(out)) == 2


def test_a_jsonl_name_is_one_file_and_a_link_is_followed(classify, tiny_bundle, photos, tmp_path):
    link, file = tmp_path / "latest.JSONL", tmp_path / "new folder/rows"
    link.symlink_to(file)
    for _ in range(2):
        assert "5 rows, 2 of them errors" in classify(photos, out=link).output
    check_rows(map(json.loads, file.read_text().splitlines()), photos, tiny_bundle)
