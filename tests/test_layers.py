"""The shape of the package: which way imports point, and what importing it costs."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import headrace

PACKAGE = Path(headrace.__file__).parent
DOMAINS = headrace._DOMAINS
LAYERS = {"core": 0, "io": 1, "ops": 1, "preparation": 2, "cli": 3, "adapters": 3, "testing": 3}
LAYERS |= dict.fromkeys(DOMAINS, 2)
NEVER = {"tensorflow", "cv2", "torchvision", "tonic"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", LAYERS)
def test_imports_point_one_way(part):
    files = list((PACKAGE / part).rglob("*.py")) or [PACKAGE / f"{part}.py"]
    for path in files:
        for top, *rest in imports(path):
            assert top not in NEVER, path
            assert part not in DOMAINS or top not in ("threading", "concurrent"), path
            if top == "headrace" and rest and rest[0] in LAYERS and rest[0] != part:
                assert LAYERS[rest[0]] <= LAYERS[part], f"{path} imports {rest[0]}"
                assert rest[0] not in DOMAINS or LAYERS[part] == 3, f"{path} imports {rest[0]}"


@pytest.mark.parametrize("domain", DOMAINS)
def test_a_domain_has_the_modules_that_are_found_by_name(domain):
    wanted = {
        "opening": "open",
        "generate": "demo",
        "tools.plot": "SAMPLES",
        "tools.detect": "recognise",
    }
    for module, name in wanted.items():
        assert hasattr(importlib.import_module(f"headrace.{domain}.{module}"), name)
    assert domain in headrace.__all__


def test_importing_loads_nothing_heavy_and_starts_no_thread():
    script = (
        "import sys, threading, headrace\n"
        "assert 'numba' not in sys.modules\n"
        "[getattr(headrace, name) for name in headrace.__all__]\n"
        "assert threading.active_count() == 1\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {*NEVER, "torch", "jax", "keras", "ray", "xarray", "matplotlib", "fsspec"}
    assert "ml_dtypes" not in loaded
