"""The web page, in Chromium, against the real service."""

import base64
import contextlib
import io
import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright
from pycocotools import mask as rle
from service import jpeg, serving
from shapes import SCENES, scene
from tiny_embedder import write_tiny_embedder

FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
ODD_NAME = "<img src=x onerror=alert(1)> it's $(id) ü.jpg"
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser


@contextlib.contextmanager
def opened(browser, service):
    """Every test fails on a script error, a blocked asset or a request to elsewhere."""
    origin, problems = f"http://127.0.0.1:{service.port}", []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda said: said.text.startswith("Failed to load resource") or problems.append(said.text))
        page.on("request", lambda sent: origin in sent.url or sent.url.startswith("data:") or problems.append(sent.url))
        page.clock.install()  # it runs as usual, but a test can skip the page's pauses
        assert "default-src 'none'" in page.goto(origin).headers["content-security-policy"]
        yield page
    assert not problems


@pytest.fixture
def locked(browser, keyed):
    with opened(browser, keyed) as page:
        yield page


@pytest.fixture
def page(locked, keyed):
    locked.get_by_label("API key").fill(keyed.key)
    locked.keyboard.press("Enter")
    expect(locked.locator("option").first).to_have_text("tiny")
    return locked


def upload(content, name="a.jpg"):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def pick(page, *files):
    page.set_input_files("#files", list(files))
    return settled(page)


def settled(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    return page.locator("article").first


def detect_with(page, model):
    page.get_by_text("Detect", exact=True).click()
    page.get_by_label("Model", exact=True).select_option(model)


def photos(count):
    return [upload(jpeg(number), f"{number}.jpg") for number in range(count)]


def refuse(page, route, status, code, error=""):
    reply = {"status": status, "headers": {"retry-after": "1"}, "json": {"error": error, "code": code}}
    page.route(f"**/{route}?*", lambda request: request.fulfill(**reply))


def expect_soon(page, locator, text):
    """After the page's next check of the service."""
    page.clock.fast_forward(2000)
    expect(locator).to_contain_text(text)


def expect_pictures(page, count):
    expect(page.locator(".frame img:visible")).to_have_count(count)
    page.locator(".frame img").first.evaluate("image => image.decode()")


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA")).astype(int)


def from_url(data_url):
    return pixels(base64.b64decode(data_url.partition(",")[2]))


def test_labels_view_times_and_a_curl_line_that_works(page, keyed, tmp_path):
    page.get_by_label("Labels").fill("10")
    page.get_by_label("Model", exact=True).select_option("<i>zwei & ü")
    card = pick(page, upload(jpeg(1), ODD_NAME))
    own = keyed.classify(jpeg(1), params={"top_k": 10, "model": "<i>zwei & ü"}).json()
    assert card.locator("h2").text_content() == ODD_NAME
    assert card.locator(".label").all_text_contents() == [one["label"] for one in own["predictions"]]
    assert page.locator("article :is(b, h2 *, h3 i)").count() == 0
    bar = card.locator(".bar").first.evaluate("bar => bar.style.getPropertyValue('--score')")
    assert float(bar[:-1]) == pytest.approx(100 * own["predictions"][0]["score"], abs=0.01)
    assert {"read", "resample", "infer"} <= {text.split()[0] for text in card.locator(".time li").all_text_contents()}

    seen = from_url(card.locator(".seen img").get_attribute("src"))
    crop = Image.open(io.BytesIO(jpeg(1))).resize((86, 72), Image.Resampling.BICUBIC).crop((11, 4, 75, 68))
    assert np.abs(seen[..., :3] - np.asarray(crop)).mean() < 3
    expect(card.locator(".seen p")).to_contain_text(
        "16×16 blocks, each with 48 of 192 frequencies kept. A draft on 12×12"
    )

    small = card.locator(".seen img").bounding_box()["width"]
    card.get_by_role("button", name="Enlarge").click()
    assert card.locator(".seen img").bounding_box()["width"] > 2 * small

    card.get_by_role("button", name="Copy curl").click()
    expect(card.get_by_role("button", name="Copied")).to_be_visible()
    line = page.evaluate("navigator.clipboard.readText()")
    assert keyed.key not in line
    (tmp_path / ODD_NAME).write_bytes(jpeg(1))
    variables = {"PATH": os.environ["PATH"], "DCFORMER_API_KEY": keyed.key}
    assert json.loads(subprocess.run(line, shell=True, cwd=tmp_path, env=variables, capture_output=True).stdout) == own


def test_drop_paste_and_a_bad_file(page):
    transfer = page.evaluate_handle(
        """files => files.reduce((all, [name, bytes]) => (all.items.add(new File([new Uint8Array(bytes)], name)), all),
        new DataTransfer())""",
        [["cut.jpg", list(jpeg(1)[:-200])], ["empty.jpg", []], ["whole.jpg", list(jpeg(2))]],
    )
    page.dispatch_event("h1", "drop", {"dataTransfer": transfer})
    page.evaluate(
        """async () => {
            const canvas = new OffscreenCanvas(50, 40);
            canvas.getContext("2d").fillRect(0, 0, 20, 20);
            await navigator.clipboard.write([new ClipboardItem({ "image/png": await canvas.convertToBlob() })]);
        }"""
    )
    page.keyboard.press("ControlOrMeta+V")
    expect(page.locator("h2")).to_have_text(["image.png", "cut.jpg", "empty.jpg", "whole.jpg"])
    expect(page.locator(".facts")).to_have_text(["50×40", "", "", "96×80"])
    expect(page.locator(".state.bad")).to_have_text([re.compile("end of this file is missing"), "This file is empty."])
    expect(page.get_by_role("button", name="Try again")).to_have_count(0)
    expect(pick(page, upload(b"%PDF-1.7", "a.pdf")).locator(".state")).to_have_text(
        re.compile(r"^The file is a PDF document, not a JPEG, .* image\.$")
    )


def test_a_dropped_folder_gives_its_images(page, tmp_path):
    def drop(*paths):
        devtools = page.context.new_cdp_session(page)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in "dragEnter", "dragOver", "drop":
            devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 300, "data": data})

    (tmp_path / "trip/day 2").mkdir(parents=True)
    for number in range(120):  # a browser lists a hundred at a time
        (tmp_path / f"trip/{number}.txt").touch()
    drop(tmp_path / "trip")
    expect(page.locator("#notice")).to_have_text("There are no images in that folder.")
    for name in "trip/10.jpg", "trip/9.JPG", "trip/day 2/z.jpg", "trip/._9.JPG", "loose":
        (tmp_path / name).write_bytes(jpeg())
    drop(tmp_path / "trip", tmp_path / "loose")
    expect(page.locator(".answered h2")).to_have_text(["9.JPG", "10.jpg", "z.jpg", "loose"])
    expect(page.locator("#notice")).to_be_hidden()
    (tmp_path / "loose").unlink()
    page.get_by_label("Whole picture").check()
    expect(page.locator(".state.bad")).to_contain_text("moved or changed")


def test_pictures_outlast_a_restart_with_other_models_and_keys(browser, tiny_options, masked_detector):
    with serving(*tiny_options) as first, opened(browser, first) as page:
        notice = page.locator("#notice")
        pick(page, *photos(2))
        first.process.send_signal(signal.SIGSTOP)
        page.set_input_files("#files", photos(10))
        page.clock.run_for(5000)
        expect(notice).to_contain_text("is not answering")
        first.process.send_signal(signal.SIGCONT)
        expect_soon(page, page.locator(".labels h3"), ["from tiny"] * 12)
        expect(notice).to_be_hidden()

        first.process.send_signal(signal.SIGSTOP)  # so that it ends with requests under way
        page.get_by_label("Whole picture").check()
        first.process.kill()
        first.process.wait()
        expect(notice).to_contain_text("cannot be reached")
        expect_pictures(page, 12)
        options = "--model", masked_detector, "--backend", "onnxruntime"
        with serving(*options, port=first.port, DCFORMER_API_KEYS="second"):
            expect_soon(page, notice, "needs an API key")
            page.keyboard.type("second\n")
            expect(page.locator(".labels h3")).to_have_text(["2 objects from masked"] * 12)
            expect(page.locator("option")).to_have_text(["masked"])
            expect(page.get_by_label("Classify")).to_be_disabled()
            expect(page.locator("#notice:visible, .bad:visible")).to_have_count(0)


def test_a_picture_that_fails_is_kept_and_can_be_tried_again(page):
    refuse(page, "classify", 504, "deadline_exceeded")
    card = pick(page, upload(jpeg()))
    expect(card.locator(".state")).to_contain_text("too busy")
    expect_pictures(page, 1)
    sent = []
    page.route("**/classify?*", lambda route: sent.append(route.abort()))  # as if it brought the service down
    card.get_by_role("button", name="Try again").click()
    expect(card).to_be_focused()
    while card.get_attribute("aria-busy") == "true" and len(sent) < 9:
        page.clock.run_for(2000)
    assert len(sent) == 3
    page.unroute_all()
    card.get_by_role("button", name="Try again").click()
    page.clock.run_for(2000)
    expect(card.locator(".label")).to_have_count(5)


def test_by_keyboard_alone_from_a_wrong_key_to_boxes(locked, keyed):
    page, press = locked, locked.keyboard.press
    page.on("filechooser", lambda _: None)  # Playwright subscribes without waiting, so a key could overtake it later
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("clé-ключ\n")
    expect(page.locator("#notice")).to_contain_text("does not know")
    press("ControlOrMeta+A")
    page.keyboard.type(f"{keyed.key}\n")
    expect(page.locator("option")).to_have_count(2)
    press("Tab")
    with page.expect_file_chooser() as chooser:
        press("Space")
    chooser.value.set_files(photos(3))
    expect(page.locator(".label")).to_have_count(15)
    for key in (*["Shift+Tab"] * 5, "ArrowRight", "Tab", "ArrowDown"):
        press(key)
    expect(page.locator(".box")).to_have_text(["top half", "disc"] * 3)
    settled(page)
    for key in ["Tab"] * 6:
        press(key)
    expect(page.locator(".pointed")).to_have_text(["disc"])
    press("Tab")
    expect(page.locator(".pointed")).to_have_text(["top half"])
    for key in (*["Tab"] * 4, "Enter"):
        press(key)
    expect(page.locator(".pointed")).to_have_count(0)
    for name in "2.jpg", "0.jpg":  # the next card, or else the one before
        expect(page.get_by_label(f"Remove {name}")).to_be_focused()
        expect(page.get_by_label(f"Remove {name}")).to_be_in_viewport()
        press("Enter")
    expect(page.locator("article")).to_have_count(0)
    expect(page.locator("#files")).to_be_focused()


def test_the_threshold_steps_by_one_percent(page):
    detect_with(page, "masked")
    threshold = page.get_by_label("Threshold")
    expect(threshold).to_have_value("50")
    card = pick(page, upload(jpeg()))
    for key, shown in ("ArrowUp", "0.51"), ("ArrowDown", "0.5"), ("ArrowDown", "0.49"):
        threshold.press(key)
        expect(card.locator(".curl pre")).to_contain_text(f"threshold={shown}&")
    threshold.fill("70.1")
    threshold.press("Enter")
    expect(card.locator(".curl pre")).to_contain_text("threshold=0.701&")
    expect(card.locator(".score")).to_have_text(["90.0%"])
    threshold.fill("100")
    page.get_by_label("Model", exact=True).select_option("tiny-detr")
    expect(card.locator(".labels h3")).to_have_text("No objects from tiny-detr")
    expect(page.get_by_label("Masks")).to_be_hidden()


def turned(upright, kind, orientation, by="exif"):
    """A file that gives this picture once its orientation is applied."""
    exif, file, undone = Image.Exif(), io.BytesIO(), upright.copy()
    exif[274], undone.getexif()[274] = orientation, {6: 8, 8: 6}.get(orientation, orientation)
    ImageOps.exif_transpose(undone).save(file, kind, **{by: exif if by == "exif" else XMP % orientation})
    return upload(file.getvalue())


def assert_frames_the_red(card, outline):
    frame, box = card.locator(".frame").bounding_box(), outline.bounding_box()
    shot = pixels(card.locator(".frame").screenshot())
    rows, columns = np.nonzero((shot[..., 0] > 120) & (shot[..., 1:3].max(-1) < 70))
    red = [columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)]
    assert frame["width"] / frame["height"] == pytest.approx(1.5, abs=0.01)
    assert red == pytest.approx([box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]], abs=9)


def test_boxes_lie_on_the_upright_picture(page):
    """The detector's disc is always at 10% to 50% across and 10% to 60% down. So is this picture's red patch."""
    upright = Image.new("RGB", (300, 200), "navy")
    upright.paste("red", (30, 20, 150, 120))
    detect_with(page, "masked")
    page.get_by_label("Masks").uncheck()
    for how in ("JPEG", 1), ("JPEG", 7), ("JPEG", 6, "xmp"), ("JPEG", 3, "xmp"), ("PNG", 6), ("WEBP", 3), ("TIFF", 8):
        card = pick(page, turned(upright, *how))
        assert_frames_the_red(card, card.locator(".box").last)


def test_the_part_that_a_classifier_saw_is_outlined_on_the_upright_picture(page, keyed):
    upright = Image.new("RGB", (1500, 1000), "navy")
    region = keyed.classify(jpeg(size=upright.size)).json()["region"]
    upright.paste("red", tuple(map(round, region)))
    upright.paste("white", (0, 0, 100, 100))
    card = pick(page, turned(upright, "WEBP", 6))
    assert_frames_the_red(card, card.locator(".region"))
    assert pixels(card.locator(".frame").screenshot())[15, 15].min() > 100
    expect(card.get_by_text("saw only the part")).to_be_visible()
    page.get_by_label("Whole picture").check()
    expect(card.locator(".region")).to_have_count(0)
    expect(card.get_by_text("saw only the part")).to_be_hidden()
    assert from_url(card.locator(".seen img").get_attribute("src"))[1, 1].min() > 200


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("size", [(150, 100), (2400, 3000)])
def test_masks_are_what_pycocotools_decodes(page, keyed, size):
    detect_with(page, "masked")
    page.get_by_label("Threshold").fill("20")
    image = jpeg(size=size)
    drawn = pick(page, upload(image)).locator("canvas").evaluate("canvas => canvas.toDataURL()")
    cover = from_url(drawn)[..., 3]
    found = keyed.client.post("/detect?masks=true&threshold=0.2&model=masked", content=image).json()["detections"]
    layers = Image.fromarray(sum(rle.decode(one["mask"]) for one in found))
    expected = 255 * (1 - 0.55 ** np.asarray(layers.resize(cover.shape[::-1], Image.Resampling.NEAREST)))
    assert len(found) == 3 and max(cover.shape) <= 1200
    assert (np.abs(cover - expected) > 3).mean() <= (0 if size == (150, 100) else 0.005)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_a_trained_mask_rcnn_paints_the_shapes_that_it_learnt(browser, rcnn_run):
    picture, _ = scene(*SCENES[0])
    file = turned(picture.resize((640, 480)), "PNG", 6)
    with serving("--model", rcnn_run.bundle, "--backend", "onnxruntime") as service, opened(browser, service) as page:
        card = pick(page, file)
        found = service.detect(file["buffer"], params={"masks": True}).json()["detections"]
        expect(card.locator(".label")).to_have_text([one["label"] for one in found])
        painted = from_url(card.locator("canvas").evaluate("canvas => canvas.toDataURL()"))[..., 3] > 0
        assert np.array_equal(painted, sum(rle.decode(one["mask"]) for one in found) > 0)
        shapes = np.ptp(from_url(card.locator(".frame img").get_attribute("src"))[..., :3], axis=-1) > 90
        assert (painted & shapes).sum() > 0.5 * painted.sum() > 1000
        assert card.locator("canvas").bounding_box() == card.locator(".frame img").bounding_box()


def test_a_name_under_a_better_one_shows_only_when_its_row_is_pointed_at(page):
    detect_with(page, "masked")
    page.get_by_label("Threshold").fill("20")
    card = pick(page, upload(jpeg(size=(400, 40))))  # so flat that the third object's name meets the disc's
    expect(card.locator(".box span:visible")).to_have_text(["top half", "disc"])
    card.locator(".labels li").last.hover()
    expect(card.locator(".box span:visible")).to_have_text(['<b>"zèbre"', "top half", "disc"])


def test_progress_is_in_view_while_the_detector_is_prepared(page):
    """Preparing the real one takes minutes, so its 503 is put in front of the service."""
    progress = "dct-detr-r50 is being prepared for its first use ({} s so far: converting)"
    pick(page, *photos(5))
    refuse(page, "detect", 503, "preparing", f"{progress.format(3)}; try again shortly")
    detect_with(page, "masked")
    expect(page.locator("#notice")).to_contain_text(f"{progress.format(3)}. Your pictures will be answered")
    expect(page.locator(".state")).to_have_text(["Waiting for the answer…"] * 5)
    page.locator("article").last.scroll_into_view_if_needed()
    refuse(page, "detect", 503, "preparing", f"{progress.format(5)}; try again shortly")
    expect_soon(page, page.locator("#notice"), progress.format(5))
    expect(page.locator("#notice")).to_be_in_viewport()
    page.unroute_all()
    expect_soon(page, page.locator(".labels h3"), ["from masked"] * 5)
    expect(page.locator("#notice")).to_be_hidden()


def test_a_phone_in_the_dark_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme="dark")
    pick(page, upload(jpeg(1, (900, 60)), "w" * 200 + ".jpg"), upload(jpeg(2, (60, 900))))
    expect(page.locator(".label")).to_have_count(10)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert pixels(page.screenshot())[0, 0, :3].max() < 40


@pytest.mark.parametrize("route", ["/view", "/preview"])
def test_the_pages_routes_need_a_key(keyed, route):
    assert keyed.client.post(route, content=jpeg(), headers={"authorization": ""}).status_code == 401


def test_it_shows_how_alike_its_pictures_are(browser, tmp_path):
    files = [*photos(2), upload(jpeg(0, quality=40), ODD_NAME)]
    with serving("--model", write_tiny_embedder(tmp_path / "vectors")) as service, opened(browser, service) as page:
        a, b, copy = (service.client.post("/embed", content=file["buffer"]).json()["embedding"] for file in files)
        expect(page.get_by_label("Compare")).to_be_checked()
        card = pick(page, files[0])
        expect(card.locator(".labels h3")).to_contain_text("Add another picture")
        pick(page, *files[1:])
        first = page.locator("article").last
        expect(first.locator(".label")).to_have_text([ODD_NAME, "1.jpg"])
        expect(first.locator(".score")).to_have_text([f"{np.dot(a, other):.3f}" for other in (copy, b)])
        first.locator(".like").first.click()
        expect(page.locator("article:focus h2")).to_have_text(ODD_NAME)
        page.locator("article:focus .remove").click()
        expect(first.locator(".label")).to_have_text(["1.jpg"])

        page.get_by_label("Whole picture").check()
        a, b = (service.client.post("/embed?fit=whole", content=f["buffer"]).json()["embedding"] for f in files[:2])
        expect(page.locator(".score")).to_have_text([f"{np.dot(a, b):.3f}"] * 2)
