# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What of a file was not read."""

from dataclasses import dataclass, field, replace

from vllm.utils.audio_warning import AudioWarning

_MAX_OF_A_CODE = 20
_MERGE_WITHIN_S = 1.0


@dataclass
class WarningList:
    """Merges neighbours, and stays short however bad the file is."""

    items: list[AudioWarning] = field(default_factory=list)

    def add(self, warning: AudioWarning) -> None:
        code, message = warning.code, warning.message
        start, end = (time and round(time, 3) for time in (warning.start, warning.end))
        warning = replace(warning, start=start, end=end)
        alike = [i for i, item in enumerate(self.items) if item.code == code]
        if alike and start is not None:
            last = self.items[alike[-1]]
            if last.end is not None and start - last.end < _MERGE_WITHIN_S:
                self.items[alike[-1]] = replace(last, end=end)
                return
            if len(alike) == _MAX_OF_A_CODE:
                message += " This happens in several places of this stretch."
                self.items[alike[-1]] = replace(last, message=message, end=end or start)
                return
        if len(alike) < _MAX_OF_A_CODE and warning not in self.items:
            self.items.append(warning)

    def final(self, seconds: float) -> list[AudioWarning]:
        """The warnings of stretches that nothing after `seconds` can be merged into."""
        return [
            item
            for item in self.items[: _MAX_OF_A_CODE - 1]
            if item.end is not None and seconds - item.end >= _MERGE_WITHIN_S
        ]
