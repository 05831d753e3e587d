# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tries the project on another vLLM release, in a copy under `build/`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import checkout, release, series
from .checkout import CHECKOUT, git
from .release import ROOT


def apply_what_applies(tree: Path, patches: list[Path]) -> list[str]:
    """Commit each patch's hunks that fit, and say which files have others."""
    broken = []
    for patch in patches:
        try:
            git(*checkout._APPLY, patch, cwd=tree)
        except subprocess.CalledProcessError:
            partly = ["git", "apply", "--reject", str(patch)]
            errors = subprocess.run(partly, cwd=tree, capture_output=True, text=True)
            files = {
                line.removeprefix("error: ")
                .removeprefix("patch failed: ")
                .split(":")[0]
                for line in errors.stderr.splitlines()
                if line.startswith("error: ") and "while searching for" not in line
            }
            broken += [f"{patch.name} does not fit {name}" for name in sorted(files)]
            git("add", "-u", cwd=tree)
            changed = git("diff", "--cached", "--name-only", cwd=tree)
            git("am", "--continue" if changed else "--allow-empty", cwd=tree)
    return broken


def port() -> int:
    """In the copy: fit the patches to its pin, run the tests, and report."""
    checkout.unpack_release(CHECKOUT)
    broken = apply_what_applies(CHECKOUT, checkout.patch_files())
    checkout.mark_saved()
    series.save_patches()
    clashes = [path for path in checkout.our_files() if (CHECKOUT / path).exists()]
    broken += [f"vLLM now has its own {path}" for path in clashes]
    print(*broken or ["Every patch applies."], sep="\n", flush=True)

    if not clashes and subprocess.run(["make", "test-all"], cwd=ROOT).returncode:
        broken.append("make test-all fails: its summary is above")
    print(f"\nOn vLLM {release.VERSION}, in {ROOT}:")
    print(*(f"- {line}" for line in broken or ["nothing broke"]), sep="\n")
    return 1 if broken else 0


def try_release(version: str) -> int:
    """Try the patches and tests on another vLLM release, and report what broke."""
    files = release.published(version)
    if "source" not in files:
        raise SystemExit(f"The package index has no source release of vLLM {version}.")

    copy = ROOT / "build" / f"try-{version}"
    if copy.exists():
        raise SystemExit(f"{copy} may hold your work. Delete it to try again.")
    for name in git("ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)

    pin = (copy / "pyproject.toml").read_text()
    pin = pin.replace(f'"{release.VERSION}"', f'"{version}"')
    for kind, package in files.items():
        pin = pin.replace(release.SHA256[kind], package.digests["sha256"])
    (copy / "pyproject.toml").write_text(pin)

    env = {**os.environ, "PYTHONPATH": str(copy / "tools")}
    command = [sys.executable, "-m", "vllm_build", "port"]
    return subprocess.run(command, cwd=copy, env=env).returncode
