# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads and edits an output folder as its user would."""

import json
import time
from pathlib import Path


def read(path):
    return Path(path).read_text()


def shown(folder="out"):
    return {p.name: p.read_text() for p in Path(folder).glob("[!.]*")}


def edit(path, old, new):
    # File times are coarser than this test is quick.
    time.sleep(0.02)
    assert old in read(path)
    Path(path).write_text(read(path).replace(old, new))


def correct(path, text="Corrected."):
    transcript = json.loads(read(path))
    transcript["segments"][0]["text"] = text
    time.sleep(0.02)
    Path(path).write_text(json.dumps(transcript))
