"""The README's commands run, and whatever the manual links to or names exists."""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from lessons import write_classes
from markdown_it import MarkdownIt
from PIL import Image
from service import DCFORMER, environment, serving

from dcformer.cli.main import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# The README's lines, by how they start. Each has to be in one of these groups.
CLIENTS = ("curl", "dcformer classify", "dcformer detect")
OWN_CLASSES = ("dcformer train", "dcformer export", "dcformer serve")
# These install gigabytes or take minutes, so here they are only checked to exist and to parse.
NOT_RUN = (
    "make",  # test_install.py runs the install; `dcformer serve`, which `make serve` ends in, runs here
    "source .venv/bin/activate",
    "docker compose up",  # containers/
    "dcformer bench",  # bench/
)


def tokens(page, *kinds):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type in kinds]


def fences(page, language):
    return [token.content for token in tokens(page, "fence") if token.info == language]


def shell_lines(page, *starts):
    lines = [line for fence in fences(page, "sh") for line in fence.splitlines()]
    return [line for line in lines if line.startswith(starts or "")]


def code(page):
    return "\n".join(token.content for token in tokens(page, "fence", "code_block", "code_inline"))


def anchors(page):
    blocks = tokens(page, "heading_open", "inline")
    titles = [blocks[n + 1].content for n, token in enumerate(blocks) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each link or picture within the repository."""
    targets = [token.attrs.get("href") or token.attrs["src"] for token in tokens(page, "link_open", "image")]
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def output_of(command, folder):
    env = environment(no_proxy="localhost")
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_command(line, port=None):
    program, *words = shlex.split(line.replace("localhost:8000", f"localhost:{port}"), comments=True)
    return [*DCFORMER, *words] if program == "dcformer" else [program, *words]


def last_reply(output):
    """curl prints the replies that it retried too."""
    return json.loads(output[output.rindex('{"model"') :])


@pytest.fixture
def photos(shared_data, tmp_path):
    """A folder with the files that the README names. Its street is a photo of people."""
    shutil.copy(shared_data / "jpeg/forms/clean.jpg", tmp_path / "tiger.jpg")
    shutil.copy(shared_data / "coco/val2017/000000005001.jpg", tmp_path / "street.jpg")
    (tmp_path / "photos").mkdir()
    shutil.copy(tmp_path / "street.jpg", tmp_path / "photos")
    return tmp_path


def test_every_line_of_the_readme_is_accounted_for():
    assert shell_lines(README) == shell_lines(README, *CLIENTS, *OWN_CLASSES, *NOT_RUN)


def test_the_readmes_requests_and_commands_answer(photos):
    with serving() as service:
        classified, detected, listed, _ = (
            output_of(as_command(line, service.port), photos) for line in shell_lines(README, *CLIENTS)
        )
    reply, shown = json.loads(classified), json.loads(fences(README, "json")[0].replace(", ...", ""))
    assert reply["predictions"][0] == pytest.approx(shown.pop("predictions")[0], abs=0.2)
    assert reply.items() >= shown.items()
    assert "person" in [found["label"] for found in last_reply(detected)["detections"]]
    assert json.loads(listed)["path"] == "photos/street.jpg" and json.loads(listed)["predictions"]
    (drawn,) = (photos / "drawn").rglob("*.jpg")
    with Image.open(drawn) as picture, Image.open(photos / "street.jpg") as source:
        assert picture.size == source.size


@pytest.mark.slow  # it loads both models once more; runtime/ makes the same calls
def test_the_readmes_python_answers(photos):
    (example,) = fences(README, "python")
    classes, objects = output_of([sys.executable, "-c", example], photos).splitlines()
    assert "label='tiger'" in classes and "label='person'" in objects


@pytest.mark.slow
def test_the_readmes_own_classes_are_trained_exported_and_served(tmp_path, monkeypatch):
    birds = write_classes(tmp_path / "birds", 3, {"bluebird": (40, 60, 200), "cardinal": (200, 50, 40)})
    *making, serve = map(as_command, shell_lines(README, *OWN_CLASSES))
    for command in making:
        output_of(command, tmp_path)
    monkeypatch.chdir(tmp_path)
    with serving(command=serve) as service:
        for file in birds.glob("*/*"):
            assert service.classify(file.read_bytes()).json()["predictions"][0]["label"] == file.parent.name


@each_page
def test_commands_parse_and_targets_exist(page):
    for line in shell_lines(page, "dcformer "):
        _, name, *words = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, words)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"^make ([\w-]+)", code(page), re.MULTILINE)) <= set(targets)
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert set(re.findall(r"docker compose (?:up|build)(?: --\S+)* (\w+)", code(page))) <= set(services)
    for module in re.findall(r"-m (dcformer[\w.]*)", code(page)):
        assert importlib.util.find_spec(module), module


@each_page
def test_options_that_it_names_exist(page):
    known = {
        name for command in COMMANDS.values() for each in command.params for name in each.opts + each.secondary_opts
    }
    spans = [token.content for token in tokens(page, "code_inline") if token.content.startswith(("--", "dcformer "))]
    assert set(re.findall(r"--[\w-]+", " ".join(spans))) <= known | {"--help"}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists(), file
        assert not anchor or anchor in anchors(file), f"{file.name}#{anchor}"


@each_page
def test_paths_that_it_names_exist(page):
    folders = [marker.parent.name for marker in ROOT.glob("*/__init__.py")] + ["tests", "docs", r"\.ci"]
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(folders)})/[\w./-]*", code(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    assert {file for file, _ in links(README)} >= set(PAGES) - {README}


def test_pages_that_the_source_names_exist():
    files = [*ROOT.glob("*"), *(file for top in ROOT.glob("*/__init__.py") for file in top.parent.rglob("*.py"))]
    source = b"\n".join(file.read_bytes() for file in files if file.is_file())
    named = {ROOT / name.decode() for name in re.findall(rb"docs/\w+\.md", source)}
    assert named and named <= set(PAGES)
