import graphlib
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]


def test_every_package_ships():
    """They are listed by hand, and an editable install works whether or not one is missing."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    markers = [marker for top in ROOT.glob("*/__init__.py") for marker in top.parent.rglob("__init__.py")]
    found = {".".join(("dcformer", *marker.parent.relative_to(ROOT).parts)) for marker in markers}
    assert set(listed) == {"dcformer", *found}


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("dcformer", exclude_type_checking_imports=True, cache_dir=None)
    modules = [module for module in graph.modules if module != "dcformer" and not module.startswith("dcformer.tests")]
    assert len(modules) > 300
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.parametrize(("given", "used"), [("30", 30), ("1500000000", 86400)])
def test_the_hubs_client_gets_a_timeout_that_it_can_wait_for(given, used):
    code = "import dcformer; from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT as seconds; print(seconds)"
    assert (
        int(subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"HF_HUB_ETAG_TIMEOUT": given}))
        == used
    )
