# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives the jobs of one API key to another, such as the key that replaces it."""

import argparse
from getpass import getpass
from pathlib import Path

from vllm import envs

from .database import JobDatabase
from .owners import hand_over


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="the folder of the job store")
    folder = parser.parse_args().store
    if not (folder / "jobs.sqlite").is_file():
        parser.error(f"{folder} is no job store.")
    # As arguments, keys would show in the shell's history and the list of processes.
    old = getpass("The old API key, or the id of one of its jobs: ")
    new = getpass("The new API key: ")
    if not new:
        parser.error("The new API key is empty.")
    database = JobDatabase(folder, envs.VLLM_TRANSCRIPTION_STORE_DAYS * 86400)
    if not (count := hand_over(database, old, new)):
        raise SystemExit("That key has no jobs, or that job has no owner.")
    print(f"Jobs that now belong to the new key: {count}.")


if __name__ == "__main__":
    main()
