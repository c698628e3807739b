"""Parses the README and the pages under docs/, for the tests that run their examples."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.helpers import skip_unavailable

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def read_page(page):
    return PAGES[page].read_text(encoding="utf-8")


def list_examples(page, languages="sh|shell|console|sql|pgsql|python"):
    """Return the language and the code of each code block."""
    return re.findall(rf"^```({languages})\n(.*?)^```", read_page(page), re.M | re.S)


def parse_commands(code):
    """Return the arguments of each sqlml command in a block."""
    return [shlex.split(line, comments=True)[1:] for line in code.replace("\\\n", "").splitlines()]


def run_shell(code):
    """Run a `shell` code block, which calls psql, and return its output."""
    if not shutil.which("psql"):
        skip_unavailable("There is no psql on the PATH.")
    return subprocess.check_output(["bash", "-ec", code], text=True)
