# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The sender cache against the engine's, whatever becomes of rendered requests."""

import random
import weakref
from types import SimpleNamespace

import pytest

from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal.cache import LruKeyReplicatedReceiverCache
from vllm.multimodal.cache.submission import LruSubmissionTrackingSenderCache
from vllm.multimodal.inputs import (
    MultiModalFeatureSpec,
    MultiModalKwargsItem,
    PlaceholderRange,
)
from vllm.utils.mem_constants import GiB_bytes

pytestmark = pytest.mark.skip_global_cleanup

CAPACITY = 100


class Caches:
    def __init__(self):
        mm_config = MultiModalConfig(mm_processor_cache_gb=CAPACITY / GiB_bytes)
        model_config = SimpleNamespace(get_multimodal_config=lambda: mm_config)
        self.sender = LruSubmissionTrackingSenderCache(model_config)
        self.receiver = LruKeyReplicatedReceiverCache(model_config)
        self.num_sent = 0

    def render(self, *items, cached=True):
        """A request with items of these hashes and sizes, as a processor makes it."""
        hits = self.sender.is_cached([mm_hash for mm_hash, _ in items])
        for mm_hash, _ in items:
            self.sender.touch_sender_cache_item(mm_hash)
        features = []
        for (mm_hash, size), hit in zip(items, hits):
            data = MultiModalKwargsItem.dummy(size)
            if cached:
                processed = None if hit else (data, [])
                data, _ = self.sender.get_and_update_item(processed, mm_hash)
            features.append(
                MultiModalFeatureSpec(data, "audio", mm_hash, PlaceholderRange(0, 1))
            )
        return SimpleNamespace(mm_features=features)

    def submit(self, request):
        """The sizes of the items that the engine ends up with."""
        with self.sender.submitting(request):
            self.num_sent += sum(f.data is not None for f in request.mm_features)
            features = self.receiver.get_and_update_features(request.mm_features)
        return [feature.data["dummy"].data.nbytes for feature in features]


@pytest.fixture
def caches():
    return Caches()


def test_requests_rendered_behind_a_dropped_one_send_the_data_once(caches):
    _, *others = (caches.render(("a", 10), ("a", 10)) for _ in range(4))

    assert [caches.submit(request) for request in reversed(others)] == [[10, 10]] * 3
    assert caches.num_sent == 1


def test_data_is_let_go_once_it_is_sent(caches):
    request = caches.render(("a", 10))
    data = weakref.ref(request.mm_features[0].data)

    with caches.sender.submitting(request):
        del request

    assert data() is None
    assert caches.render(("a", 10)).mm_features[0].data is None


def test_failed_send_does_not_count(caches):
    with (
        pytest.raises(OverflowError),
        caches.sender.submitting(caches.render(("a", 10))),
    ):
        raise OverflowError

    assert caches.submit(caches.render(("a", 10))) == [10]


def test_dropped_hit_does_not_hide_an_eviction(caches):
    caches.submit(caches.render(("a", 40)))
    caches.submit(caches.render(("b", 40)))
    caches.render(("a", 40))
    caches.submit(caches.render(("c", 40)))

    assert caches.submit(caches.render(("a", 40))) == [40]


def test_reused_uuid_never_gets_the_other_data(caches):
    earlier = caches.render(("uuid", 10))
    caches.sender.invalidate("uuid")
    later = caches.render(("uuid", 20))

    assert caches.submit(later) == [20]
    assert caches.submit(earlier) == [10]
    assert caches.submit(caches.render(("uuid", 20))) == [20]


def test_request_rendered_before_a_reset_keeps_its_data(caches):
    first, second = (caches.render(("a", 10)) for _ in range(2))
    caches.submit(first)
    caches.sender.clear_cache()
    caches.receiver.clear_cache()

    assert caches.submit(second) == [10]


def test_items_that_evict_each_other_keep_their_data(caches):
    first, second = caches.render(("a", 60)), caches.render(("a", 60))
    caches.submit(first)
    second.mm_features[:0] = caches.render(("b", 60), cached=False).mm_features

    assert caches.submit(second) == [60, 60]


@pytest.mark.parametrize("seed", range(5))
def test_no_mix_of_drops_and_evictions_causes_a_miss(caches, seed):
    rng = random.Random(seed)
    pool = [(str(i), rng.randint(5, CAPACITY // 3)) for i in range(12)]
    for _ in range(300):
        items = rng.choices(pool, k=rng.randint(1, 3))
        cached = rng.random() < 0.9
        together = [caches.render(*items, cached=cached) for _ in range(3)]
        for request in rng.sample(together, k=rng.randint(0, 3)):
            assert caches.submit(request) == [size for _, size in items]
