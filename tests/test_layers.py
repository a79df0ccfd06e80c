"""The shape of the package: which way imports point, and what importing it costs."""

import ast
import collections
import graphlib
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import headrace

PACKAGE = Path(headrace.__file__).parent
DOMAINS = headrace._DOMAINS
SHARED = ["base", "jit", "core", "ops", "io", "formats", "grids", "datasets", "preparation"]
TOP = ["cli", "adapters", "testing", "samples", "__main__"]
# What each package may import besides itself.
BENEATH = {
    **{name: SHARED[:position] for position, name in enumerate(SHARED)},
    **dict.fromkeys(DOMAINS, SHARED),
    "loader": ["base", "jit", "core"],
    **dict.fromkeys(TOP, (*SHARED, *DOMAINS, "loader", *TOP)),
}
NEVER = {"tensorflow", "cv2", "torchvision", "tonic"}
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"  # It only names what is public.
}


def package_of(module):
    return module.partition(".")[0]


def imports(module):
    """The dotted names that a module imports, also in functions and for type checking."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    """The modules of headrace among those."""
    names = [n.removeprefix("headrace.") for n in imports(module) if n.startswith("headrace.")]
    return {name if name in TREES else name.rpartition(".")[0] for name in names} - {""}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_imports_point_one_way():
    for module in TREES:
        package = package_of(module)
        assert set(map(package_of, own_imports(module))) <= {package, *BENEATH[package]}, module
        outside = set(map(package_of, imports(module)))
        assert not outside & NEVER, module
        assert package not in DOMAINS or not outside & {"threading", "concurrent"}, module


def test_there_is_no_import_cycle():
    graph = {module: own_imports(module) for module in TREES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)


def test_no_package_uses_the_private_names_of_another():
    defined, used = collections.defaultdict(set), set()
    for module, tree in TREES.items():
        package = package_of(module)
        assert not [name for name in imports(module) if is_private(name.rpartition(".")[2])], module
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined[node.name].add(package)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[node.id].add(package)
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if ast.unparse(node.value) in ("self", "cls", "super()"):
                    defined[node.attr].add(package)
                else:
                    used.add((module, node.attr))
    # A name that no package defines is a library's, such as `NamedTuple._replace`.
    foreign = {
        (m, name) for m, name in used if defined[name] and package_of(m) not in defined[name]
    }
    assert not foreign


def test_only_jit_knows_the_insides_of_numba_and_llvm():
    for module in TREES:
        if package_of(module) != "jit":
            names = [n for n in imports(module) if n.startswith(("llvmlite", "numba.core"))]
            assert not names, module
            assert not [n for n in imports(module) if n.endswith("intrinsic")], module


def test_each_private_class_has_a_name_of_its_own():
    public = {name for domain in DOMAINS for name in getattr(headrace, domain).__all__}
    classes = collections.Counter(
        node.name.lstrip("_")
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    )
    assert not [name for name, count in classes.items() if count > 1 and name not in public]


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
