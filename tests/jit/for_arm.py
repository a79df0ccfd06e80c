"""Compiles for aarch64 the kernels in a cache folder: python -m tests.jit.for_arm FOLDER PREFIX...

A cached kernel holds its LLVM code. LLVM ends the process on code that it cannot translate.
"""

import pickle
import sys
from pathlib import Path

from llvmlite import binding as llvm

TRIPLE = "aarch64-unknown-linux-gnu"
ELF_AARCH64 = 183


def main(folder, *prefixes):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(opt=1)
    # One signature of each kernel: the newest.
    paths = sorted(Path(folder).rglob("*.kernel"), key=lambda path: path.stat().st_mtime)
    for name, path in sorted({path.parent.name: path for path in paths}.items()):
        if not name.startswith(prefixes):
            continue
        try:
            (_, _, (_, bitcode)), *_ = pickle.loads(path.read_bytes()[32:])
        except (
            AttributeError,
            ImportError,
            FileNotFoundError,
        ):  # It is left from other source code.
            continue
        print(name, flush=True)
        module = llvm.parse_bitcode(bitcode)
        module.triple, module.data_layout = TRIPLE, str(machine.target_data)
        for function in module.functions:
            if function.is_declaration:
                continue
            # Numba's own runtime has been rewritten for the host, and is left out.
            is_ours = not function.name.startswith("NRT_")
            function.linkage = "external" if is_ours else "available_externally"
            assert not (is_ours and "llvm.x86" in str(function)), name
        code = machine.emit_object(module)
        assert int.from_bytes(code[18:20], "little") == ELF_AARCH64, name


if __name__ == "__main__":
    main(*sys.argv[1:])
