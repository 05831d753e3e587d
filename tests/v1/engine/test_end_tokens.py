# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Every end token of the generation config reaches the scheduler."""

import pytest
from transformers import GenerationConfig, LlamaConfig

from vllm.engine.arg_utils import EngineArgs
from vllm.inputs import tokens_input
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.request import Request

pytestmark = pytest.mark.skip_global_cleanup


@pytest.mark.parametrize(
    ("override", "ignore_eos", "expected"),
    [
        ({}, False, [5, 6, 9]),
        ({"eos_token_id": [7, 8]}, False, [7, 8, 9]),
        ({"eos_token_id": 7}, False, [7, 9]),
        ({"eos_token_id": [7, 8]}, True, [9]),
    ],
)
def test_request_stops_without_being_serialized(
    tmp_path, override, ignore_eos, expected
):
    LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    GenerationConfig(eos_token_id=[5, 6]).save_pretrained(tmp_path)
    config = EngineArgs(
        model=str(tmp_path),
        skip_tokenizer_init=True,
        override_generation_config=override,
    ).create_engine_config()
    params = SamplingParams(stop_token_ids=[9], ignore_eos=ignore_eos)
    core_request = InputProcessor(config).process_inputs(
        "0", tokens_input([1]), params, ("generate",)
    )

    def stops_at(token):
        request = Request.from_engine_core_request(core_request, None)
        request.append_output_token_ids(token)
        return check_stop(request, max_model_len=100)

    assert list(filter(stops_at, range(3, 12))) == expected
