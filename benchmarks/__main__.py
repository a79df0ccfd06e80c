"""Run the benchmarks, one process each, and write their tables and chart into the manual."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=", ".join(report.MODULES))
    parser.add_argument("--data", type=Path, required=True, help="where generated files are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.modules) - set(report.MODULES):
        parser.error(f"no such module: {', '.join(unknown)}")
    data = arguments.data.resolve()
    environment = {"HEADRACE_CACHE": str(data / "cache"), **os.environ}
    failed = []
    for module in arguments.modules or report.MODULES:
        print(f"\n{module}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{module}", "--data", str(data / module)]
        command += ["--json", str(report.measured_file(module))]
        if subprocess.run(command, cwd=report.ROOT, env=environment).returncode:
            failed.append(module)
    report.write()
    if failed:
        print(f"These failed, and keep their earlier figures: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
