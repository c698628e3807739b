"""Compares the SQL that the working tree renders with that of a commit."""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.sql_diff.compare import compare_scripts

ROOT = Path(__file__).parents[2]


def start_rendering(checkout: Path, output: Path, prefixes: list[str]) -> subprocess.Popen:
    """Start the renderer of `checkout` in a subprocess, which writes SQL files to `output`."""
    command = [sys.executable, "-m", "scripts.sql_diff.render", str(output), *prefixes]
    return subprocess.Popen(command, cwd=checkout)


def export_commit(commit: str, directory: Path) -> None:
    directory.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)


def print_differences(old_directory: Path, new_directory: Path) -> bool:
    """Print each distinct difference between the directories, and return whether any exists."""
    renames, edits = set(), {}
    names = sorted({path.name for path in [*old_directory.iterdir(), *new_directory.iterdir()]})
    for name in names:
        old, new = (
            path.read_text(encoding="utf-8") if path.exists() else ""
            for path in (old_directory / name, new_directory / name)
        )
        differences = compare_scripts(old, new)
        renames |= differences.renames
        for edit in differences.edits:
            edits.setdefault(edit, name)
    for edit, name in edits.items():
        print(f"{name}: {edit}")
    if renames:
        print("Renamed:", ", ".join(f"{old} -> {new}" for old, new in sorted(renames)))
    print(f"{len(names)} scripts, {len(edits)} edits, {len(renames)} renames.")
    return bool(edits or renames)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.sql_diff", description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="of the names in cases.py, or 'schema'")
    parser.add_argument("--against", default="HEAD", metavar="COMMIT")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary:
        checkout, old, new = (Path(temporary, name) for name in ("checkout", "old", "new"))
        export_commit(arguments.against, checkout)
        processes = [
            start_rendering(checkout, old, arguments.prefixes),
            start_rendering(ROOT, new, arguments.prefixes),
        ]
        if max(process.wait() != 0 for process in processes):
            return 2
        return int(print_differences(old, new))


sys.exit(main())
