import shutil
from pathlib import Path

import pytest

FILES = Path(__file__).with_name("files")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A copy of what `make_files.py` made with the first release, as the working directory."""
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.rglob("*.json*"):
        file.write_bytes(file.read_bytes().replace(b'"ROOT/', f'"{tmp_path}/'.encode()))
    monkeypatch.chdir(tmp_path)
    return tmp_path
