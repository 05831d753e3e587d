# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What all live sessions of one engine share."""

from typing import cast
from weakref import WeakKeyDictionary

from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.logger import init_logger
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models.interfaces_live import SupportsLiveTranscription

from ..decoding.engine import Engine
from ..transcript.word_search import load_search
from .context import ContextLimits
from .cutter import LiveWindowCutter
from .places import SessionPlaces, get_session_ranks
from .session import LiveSession

logger = init_logger(__name__)

_of_client: WeakKeyDictionary[EngineClient, "LiveSessions"] = WeakKeyDictionary()


class LiveSessions:
    def __init__(self, vllm_config: VllmConfig) -> None:
        """The engine must have started, as only then is its cache's size known."""
        config = vllm_config.model_config
        model_cls = cast(type[SupportsLiveTranscription], get_model_cls(config))
        self.format = model_cls.get_live_format(config)
        self.sample_rate = self.format.sample_rate
        self.limits = ContextLimits.of(self.format, config)
        self.places = SessionPlaces(get_session_ranks(vllm_config, self.limits.tokens))
        # Sessions time their words on the event loop.
        load_search()
        logger.info(
            "This server has room for %d live sessions of %d tokens.",
            self.places.count,
            self.limits.tokens,
        )

    @classmethod
    def of(cls, engine_client: EngineClient) -> "LiveSessions":
        """The one that all routes share, so that they share the cache's budget."""
        if engine_client not in _of_client:
            _of_client[engine_client] = cls(engine_client.vllm_config)
        return _of_client[engine_client]

    def make_cutter(self, first_sample: int = 0) -> LiveWindowCutter:
        window, hop = self.format.window_samples, self.format.hop_samples
        return LiveWindowCutter(self.sample_rate, window, hop, first_sample)

    def make_session(self, engine: Engine) -> LiveSession:
        """A session that has no place yet."""
        return LiveSession(engine, self.format, self.limits, self.places)

    def open(self, engine: Engine) -> LiveSession:
        """A session with its place. Raises `SessionLimitError` if there is none."""
        session = self.make_session(engine)
        session.take_place()
        return session
