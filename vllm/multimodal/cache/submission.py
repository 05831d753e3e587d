# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The key-replicated cache on P0, kept in step with what the engine is sent."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from typing_extensions import override

from vllm.config import ModelConfig
from vllm.utils.cache import LRUCache

from ..inputs import MultiModalFeatureSpec, MultiModalKwargsItem
from .base import (
    MultiModalCache,
    MultiModalProcessorCacheInItem,
    MultiModalProcessorCacheItemMetadata,
    MultiModalProcessorCacheOutItem,
)
from .lru import LruKeyReplicatedSenderCache

if TYPE_CHECKING:
    from vllm.v1.engine import EngineCoreRequest

    from ..processing.processor import ResolvedPromptUpdate


class _RenderedItem(MultiModalProcessorCacheItemMetadata):
    """An item's metadata, with its data until the engine has been sent that."""

    def __init__(
        self,
        item: MultiModalKwargsItem,
        prompt_updates: Sequence["ResolvedPromptUpdate"],
    ) -> None:
        super().__init__(item, prompt_updates)

        self.unsent_data: MultiModalKwargsItem | None = item
        # A hash does not identify the data, as clients can reuse a UUID.
        self.data_ref = weakref.ref(item)


_Submission = tuple[str, MultiModalProcessorCacheItemMetadata | None]
"""A hash, and the item whose data goes with it, if any."""


class LruSubmissionTrackingSenderCache(LruKeyReplicatedSenderCache):
    """Leaves an item's data out of a prompt only once P1 has been sent it.

    A rendered request may be refused, cancelled or overtaken before it reaches
    the engine, so rendering says nothing about what P1 holds. Instead, each
    update of P1's cache is repeated here when its request is submitted.
    """

    _cache: LRUCache[str, _RenderedItem]  # type: ignore[assignment]

    def __init__(self, model_config: ModelConfig) -> None:
        super().__init__(model_config)

        self._receiver_items = MultiModalCache.get_lru_cache(
            model_config.get_multimodal_config().mm_processor_cache_gb,
            MultiModalProcessorCacheItemMetadata,
        )
        # Requests are rendered on one thread and submitted on another.
        self._lock = threading.Lock()

    @override
    def is_cached_item(self, mm_hash: str) -> bool:
        with self._lock:
            item = self._cache.peek(mm_hash)
            return item is not None and (
                item.unsent_data is not None
                or self._receiver_items.peek(mm_hash) is item
            )

    @override
    def get_cached_item(self, mm_hash: str) -> MultiModalProcessorCacheInItem:
        item = self._cache.peek(mm_hash)
        if item is None or (data := item.unsent_data) is None:
            return None
        return data, item.prompt_updates

    @override
    def get_and_update_item(
        self,
        mm_item: MultiModalProcessorCacheInItem,
        mm_hash: str,
    ) -> MultiModalProcessorCacheOutItem:
        if mm_item is not None and not self.is_cached_item(mm_hash):
            self.invalidate(mm_hash)
        if (item := self._cache.get(mm_hash)) is not None:
            return item.unsent_data, item.prompt_updates

        assert mm_item is not None, f"Expected a cached item for {mm_hash=}"

        self.cache_if_fits(self._cache, mm_hash, _RenderedItem(*mm_item))
        return mm_item

    @override
    def clear_cache(self) -> None:
        with self._lock:
            super().clear_cache()
            self._receiver_items.clear()

    @override
    @contextmanager
    def submitting(self, request: "EngineCoreRequest") -> Iterator[None]:
        features = list(request.mm_features or ())
        submissions = {
            index: self._to_submission(feature)
            for index, feature in enumerate(features)
            if not feature.skip_mm_cache
        }
        for index in self._find_repeated_data(submissions):
            features[index] = replace(features[index], data=None)
            submissions[index] = (submissions[index][0], None)
        request.mm_features = features

        yield

        self._update_receiver_items(list(submissions.values()))

    def _to_submission(self, feature: MultiModalFeatureSpec) -> _Submission:
        mm_hash = feature.mm_hash or feature.identifier
        if feature.data is None:
            return mm_hash, None
        item = self._cache.peek(mm_hash)
        if item is not None and item.data_ref() is feature.data:
            return mm_hash, item
        # Data that did not pass through this cache takes room on P1 as well.
        return mm_hash, MultiModalProcessorCacheItemMetadata(feature.data, ())

    def _find_repeated_data(self, submissions: dict[int, _Submission]) -> list[int]:
        """The indices whose data P1 already has when it comes to them."""
        with self._lock:
            received = {
                h: self._receiver_items.peek(h) for h, _ in submissions.values()
            }
        items = {*received.values(), *(item for _, item in submissions.values())}
        if sum(item.item_size for item in items if item) > self._cache.capacity:
            # The request's items would evict each other.
            return []

        repeated = []
        for index, (mm_hash, item) in submissions.items():
            if item is None:
                continue
            if received[mm_hash] is item:
                repeated.append(index)
            received[mm_hash] = item
        return repeated

    def _update_receiver_items(self, submissions: list[_Submission]) -> None:
        """Do as `LruKeyReplicatedReceiverCache.get_and_update_features` does."""
        with self._lock:
            for mm_hash, _ in submissions:
                self._receiver_items.touch(mm_hash)
            for mm_hash, item in submissions:
                if item is None:
                    self._receiver_items.touch(mm_hash)
                    continue
                self._receiver_items.pop(mm_hash, None)
                self._receiver_items.put_if_fits(mm_hash, item)
                if isinstance(item, _RenderedItem):
                    item.unsent_data = None
