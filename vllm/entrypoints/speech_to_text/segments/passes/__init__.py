# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What asks the engine: passes over windows, their retries, and roll calls."""
