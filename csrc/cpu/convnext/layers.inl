// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// What each instruction set builds on its vectors and operands.

#include "gemm.inl"
#include "schedule.inl"
#include "conv.inl"
#include "block.inl"
