# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The progress bar for downloads from the Hugging Face Hub."""

from typing import Any

from huggingface_hub.utils import tqdm


class DownloadProgress(tqdm):
    """A `tqdm_class` for `snapshot_download` that shows only while bytes arrive.

    The Hub's own bars also appear when every file is in the cache already.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"leave": False})

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        return bool(self.unit == "B" and self.total and super().display(msg, pos))
