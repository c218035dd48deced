"""Building fdx with another compiler, in a copy of the checkout that is kept between runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def copy_checkout(copy: Path) -> None:
    """Files keep their times, and the copy its build folder, so a second build is incremental."""
    for stale in copy.glob("*/"):
        if stale.is_dir() and stale.name != "build":
            shutil.rmtree(stale)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)


def build_variant(copy: Path, **variables: str) -> None:
    """Cython's C is the same for every compiler and machine, so the checkout's is used again."""
    copy_checkout(copy)
    for generated in ROOT.glob("build/cython/**/*.*"):
        kept = copy / generated.relative_to(ROOT)
        if not kept.exists() or kept.stat().st_mtime < generated.stat().st_mtime:
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(generated, kept)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    result = subprocess.run(
        command, cwd=copy, env=os.environ | variables, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
