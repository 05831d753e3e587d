# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Who spoke: the ids of a recording's speakers, and how voices are matched."""
