# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`make check-model`: whether vLLM serves a checkpoint correctly, and how fast."""
