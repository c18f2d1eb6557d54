import subprocess
import sys

import psutil
import pytest
from PIL import Image
from service import linux_only

from dcformer.common.host import memory_limit

SHORT_OF_MEMORY = """
import resource, sys, psutil
from dcformer.common.errors import ImageError
from dcformer.frontend.formats.pillow import open_image, outline, translated_errors
from dcformer.runtime.scheduling.workers import Budget

files = [(kind, memoryview(open(f"{sys.argv[1]}/{kind}", "rb").read())) for kind in ("WebP", "PNG", "JPEG")]
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (50 << 20),) * 2)
for kind, data in files:
    try:
        if kind != "JPEG":
            outline(data, kind)
        with Budget().reserve(200 << 20), translated_errors(kind):
            open_image(data, kind).load()
    except ImageError as error:
        print(error.code)
"""


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": 1000}, 1000),
        ("0::/pod/box", {"pod/memory.max": 2000, "pod/box/memory.max": "max"}, 2000),
        ("4:memory:/docker/a1\n3:cpu:/other", {"memory/memory.limit_in_bytes": 3000}, 3000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        (None, {}, None),
    ],
)
def test_the_limit_is_the_lowest_above_this_process(tmp_path, groups, files, limit):
    written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (written | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory_limit(tmp_path) == (limit or psutil.virtual_memory().total)


@linux_only
def test_a_failed_allocation_is_not_called_a_corrupt_file(tmp_path):
    """The JPEG's pixels fit, and then libjpeg's coefficients do not."""
    Image.new("RGB", (4000, 4000)).save(tmp_path / "WebP", "WebP", method=0)
    Image.new("1", (9000, 9000)).save(tmp_path / "PNG", "PNG")
    Image.new("L", (6000, 6000)).save(tmp_path / "JPEG", "JPEG", progressive=True)
    said = subprocess.check_output([sys.executable, "-P", "-c", SHORT_OF_MEMORY, tmp_path], text=True)
    assert said.split() == ["image_too_large"] * 3
