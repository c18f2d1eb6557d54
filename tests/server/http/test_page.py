"""The web page, in Chromium, against the real service."""

import base64
import io
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright
from pycocotools import mask as rle
from service import jpeg

FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
ODD_NAME = "<img src=x onerror=alert(1)> it's $(id) ü.jpg"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser


@pytest.fixture
def locked(browser, keyed):
    """The page as it first opens. Every test fails on a script error, a blocked asset or a request to elsewhere."""
    origin, problems = f"http://127.0.0.1:{keyed.port}", []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "status of" in said.text or problems.append(said.text))
        page.on("request", lambda sent: origin in sent.url or sent.url.startswith("data:") or problems.append(sent.url))
        assert "default-src 'none'" in page.goto(origin).headers["content-security-policy"]
        yield page
    assert not problems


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


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA")).astype(int)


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

    seen = pixels(base64.b64decode(card.locator(".seen img").get_attribute("src").partition(",")[2]))
    crop = Image.open(io.BytesIO(jpeg(1))).resize((86, 72), Image.Resampling.BICUBIC).crop((11, 4, 75, 68))
    assert np.abs(seen[..., :3] - np.asarray(crop)).mean() < 3
    expect(card.locator(".seen p")).to_contain_text(
        "16×16 blocks, each with 48 of 192 frequencies kept. A first pass on 12×12"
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
    expect(page.locator(".state.bad")).to_contain_text(["truncated", "empty"])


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
    chooser.value.set_files(upload(jpeg(1)))
    expect(page.locator(".label")).to_have_count(5)
    for key in (*["Shift+Tab"] * 4, "ArrowRight", "Tab", "ArrowDown"):
        press(key)
    expect(page.locator(".box")).to_have_text(["top half", "disc"])
    for key in (*["Tab"] * 5, "Enter"):
        press(key)
    expect(page.locator("article")).to_have_count(0)
    expect(page.locator("#files")).to_be_focused()


@pytest.mark.parametrize(("kind", "orientations"), [("JPEG", range(1, 9)), ("PNG", [6]), ("WEBP", [3, 6])])
def test_boxes_lie_on_the_upright_picture(page, kind, orientations):
    """The detector's disc is always at 10% to 50% across and 10% to 60% down. So is this picture's red patch."""
    upright = Image.new("RGB", (300, 200), "navy")
    upright.paste("red", (30, 20, 150, 120))
    detect_with(page, "masked")
    page.get_by_label("Masks").uncheck()
    for orientation in orientations:
        exif, file, undone = Image.Exif(), io.BytesIO(), upright.copy()
        exif[274], undone.getexif()[274] = orientation, {6: 8, 8: 6}.get(orientation, orientation)
        ImageOps.exif_transpose(undone).save(file, kind, exif=exif)
        card = pick(page, upload(file.getvalue()))
        frame, box = card.locator(".frame").bounding_box(), card.locator(".box").last.bounding_box()
        shot = pixels(card.locator(".frame").screenshot())
        rows, columns = np.nonzero((shot[..., 0] > 160) & (shot[..., 1:3].max(-1) < 70))
        red = [columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)]
        assert frame["width"] / frame["height"] == pytest.approx(1.5, abs=0.01)
        assert red == pytest.approx([box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]], abs=9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("size", [(150, 100), (2400, 3000)])
def test_masks_are_what_pycocotools_decodes(page, keyed, size):
    detect_with(page, "masked")
    page.get_by_label("Threshold").fill("0.2")
    image = jpeg(size=size)
    drawn = pick(page, upload(image)).locator("canvas").evaluate("canvas => canvas.toDataURL()")
    cover = pixels(base64.b64decode(drawn.partition(",")[2]))[..., 3]
    found = keyed.client.post("/detect?masks=true&threshold=0.2&model=masked", content=image).json()["detections"]
    layers = Image.fromarray(sum(rle.decode(one["mask"]) for one in found))
    expected = 255 * (1 - 0.55 ** np.asarray(layers.resize(cover.shape[::-1], Image.Resampling.NEAREST)))
    assert len(found) == 3 and max(cover.shape) <= 1200
    assert (np.abs(cover - expected) > 3).mean() <= (0 if size == (150, 100) else 0.005)


def test_a_name_under_a_better_one_shows_only_when_its_row_is_pointed_at(page):
    detect_with(page, "masked")
    page.get_by_label("Threshold").fill("0.2")
    card = pick(page, upload(jpeg(size=(400, 40))))  # so flat that the third object's name meets the disc's
    expect(card.locator(".box span:visible")).to_have_text(["top half", "disc"])
    card.locator(".labels li").last.hover()
    expect(card.locator(".box span:visible")).to_have_text(['<b>"zèbre"', "top half", "disc"])


def test_it_waits_while_the_detector_is_prepared(page):
    """Preparing the real one takes minutes, so its 503 is put in front of the service."""
    refusal = {"error": "preparing dct-detr-r50: converting", "code": "preparing"}
    page.route("**/detect?*", lambda route: route.fulfill(status=503, headers={"retry-after": "1"}, json=refusal))
    detect_with(page, "tiny-detr")
    expect(page.get_by_label("Masks")).to_be_hidden()
    page.get_by_label("Threshold").fill("1")
    page.set_input_files("#files", upload(jpeg(1)))
    expect(page.locator(".state")).to_have_text(refusal["error"])
    page.unroute("**/detect?*")
    expect(page.locator(".labels h3")).to_have_text("No objects from tiny-detr")


def test_a_phone_in_the_dark_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme="dark")
    pick(page, upload(jpeg(1, (900, 60)), "w" * 200 + ".jpg"), upload(jpeg(2, (60, 900))))
    expect(page.locator(".label")).to_have_count(10)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert pixels(page.screenshot())[0, 0, :3].max() < 40


def test_the_view_needs_a_key(keyed):
    assert keyed.client.post("/view", content=jpeg(), headers={"authorization": ""}).status_code == 401
