# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project

import pytest
from openai.types.responses import ResponseOutputMessage

from vllm.entrypoints.openai.responses.utils import construct_input_messages

pytestmark = pytest.mark.skip_global_cleanup


@pytest.mark.parametrize("streamed", [False, True])
def test_empty_answer_stays_a_turn_of_the_history(streamed):
    empty = ResponseOutputMessage(
        id="msg_1", type="message", role="assistant", status="completed", content=[]
    )
    question = {"role": "user", "content": "Who speaks?"}

    messages = construct_input_messages(
        request_input="Again.",
        prev_msg=[question],
        prev_response_output=[] if streamed else [empty],
    )

    assert messages == [
        question,
        {"role": "assistant", "content": ""},
        {"role": "user", "content": "Again."},
    ]
