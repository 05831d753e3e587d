# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
import transformers

from benchmarks.vibevoice_asr import espeak, fit_letter_sounds
from benchmarks.vibevoice_asr import word_times as benchmark
from vllm.entrypoints.speech_to_text.segments.pipeline.word_timer import WordTimer
from vllm.entrypoints.speech_to_text.segments.transcript import aligner as module
from vllm.entrypoints.speech_to_text.segments.transcript.aligner import CtcAligner
from vllm.entrypoints.speech_to_text.segments.transcript.int8 import quantize_wav2vec2
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)
from vllm.transformers_utils.repo_utils import hf_api

from ...entrypoints.unit_tests.speech_to_text.segments.test_word_times import (
    RATE,
    TALK,
    check_contract,
    say,
)
from .server import SMALL, serve

pytestmark = pytest.mark.skip_global_cleanup

TEXT = "The café didn’t open until noon, so we walked along the river instead."
TINY = transformers.Wav2Vec2Config(
    vocab_size=6,
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=1,
    intermediate_size=16,
    conv_dim=[16] * 7,
)


@pytest.fixture(scope="module")
def checkpoint():
    if not espeak.is_installed():
        pytest.skip("espeak-ng is not installed")
    try:
        patterns = ["*.json", "*.safetensors"]
        return hf_api().snapshot_download(
            "facebook/wav2vec2-base-960h", allow_patterns=patterns
        )
    except OSError as error:
        pytest.skip(f"The aligner is not available: {error}")


@pytest.fixture(scope="module")
def aligner(checkpoint):
    return CtcAligner(checkpoint)


def save_untrained(folder, alphabets=None, **settings):
    """Random weights that know a, b and c, or an adapter for each of `alphabets`."""
    folder.mkdir(exist_ok=True)
    vocabularies = {
        name: {token: i for i, token in enumerate(["<pad>", "<unk>", "|", *letters])}
        for name, letters in (alphabets or {"eng": "abc"}).items()
    }
    file = folder / "vocab.json"
    file.write_text(json.dumps(vocabularies if alphabets else vocabularies["eng"]))
    language = "eng" if alphabets else None
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(file), target_lang=language)
    tokenizer.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    for name, vocabulary in reversed(vocabularies.items()):
        torch.manual_seed(0)
        config = {**TINY.to_diff_dict(), **settings, "vocab_size": len(vocabulary)}
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**config))
        # It hears its last letter everywhere.
        model.lm_head.bias.data[-1] = 5
        if alphabets:
            own = {key: t.data for key, t in model._get_adapters().items()}
            safetensors.torch.save_file(own, folder / f"adapter.{name}.safetensors")
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    return save_untrained(tmp_path_factory.mktemp("aligner"))


@pytest.fixture(scope="module")
def multilingual(tmp_path_factory):
    """Built as MMS is."""
    return save_untrained(
        tmp_path_factory.mktemp("aligner"),
        {"eng": "abe", "rus": "абвгя"},
        adapter_attn_dim=4,
        do_stable_layer_norm=True,
        feat_extract_norm="layer",
        conv_bias=True,
    )


@pytest.fixture(scope="module")
def untrained(english):
    return CtcAligner(english)


def noise(seconds):
    return np.random.default_rng(0).standard_normal(int(seconds * 8000), np.float32)


def heard(aligner, text):
    words = aligner.align(Segment(0, 2, "0", text), noise(2), 8000)
    return [word.text.strip() for word in words if not word.estimated]


def errors(segment, words, truth):
    starts = benchmark.word_starts(replace(segment, words=words))
    return [abs(t - segment.start - truth[i]) for i, t in starts.items() if i in truth]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: transformers.Wav2Vec2Model(TINY), "no weights for lm_head"),
        (transformers.BertConfig, "BertConfig"),
        (transformers.Wav2Vec2FeatureExtractor, "config.json"),
    ],
)
def test_what_is_no_ctc_model_is_refused(tmp_path, make, reason):
    make().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"(?s)does not load as a CTC.*{reason}"):
        CtcAligner(str(tmp_path))


@pytest.mark.parametrize("seconds", [0, 0.001, 0.03, 2, 130])
@pytest.mark.parametrize("text", ["", "?", "a", "7 aab, 你好 c!", "abc cab " * 400])
def test_any_text_and_audio_give_words_in_order(untrained, text, seconds):
    audio = noise(seconds)
    segment = Segment(3.0004, 3.0004 + seconds, "0", text)
    check_contract(segment, untrained.align(segment, audio, 8000))


@pytest.mark.parametrize(
    ("language", "expected"),
    [("en", ["e"]), ("ru", ["я"]), ("RU_ru", ["я"]), ("en-GB", ["c"]), (None, ["c"])],
)
def test_the_language_chooses_the_aligner(english, multilingual, language, expected):
    setting = {
        "en": {"model": multilingual, "adapter": "eng"},
        "ru": {"model": multilingual, "adapter": "rus"},
        "en-gb": english,
        "*": english,
    }
    aligner = WordTimer(json.dumps(setting), "cpu").choose(language)
    assert heard(aligner, "c e я [c]") == expected


def test_a_language_without_an_aligner_gets_none(english):
    aligners = WordTimer(json.dumps({"en": english}), "cpu")
    assert aligners.choose("en-US") and not aligners.choose("de")
    assert WordTimer(english, "cpu").choose("de")


def test_adapters_share_their_model(multilingual):
    base = CtcAligner(multilingual)
    own = dict(base.with_adapter("rus")._model.named_parameters())
    copied = {name for name, t in base._model.named_parameters() if own[name] is not t}
    assert copied == base._model._get_adapters().keys()


@pytest.mark.parametrize(
    ("setting", "device", "cause"),
    [
        ('{"en": 1}', "cpu", "VLLM_TRANSCRIPTION_ALIGNER must be a model, or JSON"),
        ('{"en": {"model": "@", "adaptor": "rus"}}', "cpu", "adaptor"),
        ('{"en": {"model": "@", "adapter": "deu"}}', "cpu", "no adapter 'deu'"),
        ("@", "gpu", "VLLM_TRANSCRIPTION_ALIGNER_DEVICE=gpu cannot be used"),
        ("@", "cuda:99", "VLLM_TRANSCRIPTION_ALIGNER_DEVICE=cuda:99 cannot be used"),
    ],
)
def test_a_wrong_setting_is_refused(multilingual, setting, device, cause):
    with pytest.raises(ValueError, match=f"(?s){cause}"):
        WordTimer(setting.replace("@", multilingual), device)


def test_the_configs_padding_is_not_taken_for_the_blank(tmp_path):
    aligner = CtcAligner(save_untrained(tmp_path, pad_token_id=5))
    assert heard(aligner, "a c") == ["c"]


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_vnni"), reason="VNNI")
@pytest.mark.parametrize("name", ["english", "multilingual"])
def test_integers_give_nearly_what_floats_do(name, request):
    model = transformers.AutoModelForCTC.from_pretrained(request.getfixturevalue(name))
    audio = torch.from_numpy(noise(9))[None]
    with torch.no_grad():
        expected = model.base_model(audio).last_hidden_state
        quantize_wav2vec2(model.base_model)
        actual = model.base_model(audio).last_hidden_state
    assert 0 < (actual - expected).norm() < 0.1 * expected.norm()


def test_batches_give_the_same_times(english):
    with mock.patch.object(module, "quantize_wav2vec2"):
        aligner = CtcAligner(english)
    work = Segment(0, 40, "0", "abc cab " * 60), noise(40), 8000
    *calls, expected = aligner.align_in_steps(*work)
    aligner._batch_size = 4
    assert len(calls) == 7 and list(aligner.align_in_steps(*work)) == [
        None,
        None,
        expected,
    ]


@pytest.mark.asyncio
async def test_requests_take_turns_and_a_cancelled_one_stops(english):
    aligners = WordTimer(english, "cpu")
    aligner = aligners.choose(None)

    def align(seconds):
        segment = Segment(0, seconds, "0", "abc")
        return aligners.align(aligner, segment, noise(seconds), 8000)

    with mock.patch.object(aligner, "_listen", wraps=aligner._listen) as listen:
        long = asyncio.create_task(align(600))
        await asyncio.create_task(align(2))
        long.cancel()
        await align(2)
    # The long one alone would take a hundred calls.
    assert listen.call_count < 8
    assert max(len(call.args[0][0]) for call in listen.call_args_list) < 7 * 16_000


@pytest.mark.slow_test
def test_words_start_when_they_are_said_in_any_thread(aligner):
    clip, truth = benchmark.speak(TEXT, "en-us")
    segment = Segment(50, 50 + clip.segment.end, "0", TEXT)
    with ThreadPoolExecutor(3) as pool:
        calls = [
            pool.submit(aligner.align, segment, clip.audio, clip.rate) for _ in "123"
        ]
    (words,) = {call.result() for call in calls}
    check_contract(segment, words)
    assert not any(word.estimated for word in words)
    assert max(errors(segment, words, truth)) < 0.12
    assert words[6].start - words[5].end > 0.1, "the pause at the comma"


@pytest.mark.slow_test
def test_what_it_cannot_spell_is_estimated_between_neighbours(aligner):
    text = "We counted 1984 sheep near Moscow before dinner."
    clip, truth = benchmark.speak(text, "en-us")
    segment = replace(clip.segment, text=text.replace("Moscow", "Москва"))
    words = aligner.align(segment, clip.audio, clip.rate)
    assert [word.text for word in words if word.estimated] == [" 1984", " Москва"]
    assert max(errors(segment, words, truth)) < 0.15


@pytest.mark.slow_test
@pytest.mark.parametrize("text", ["Nobody said this.", "你好，世界。"])
def test_words_that_are_not_heard_are_estimates(aligner, text):
    segment, audio = Segment(0, 2, "0", text), np.zeros(32_000, np.float32)
    expected = estimate_word_times(segment, audio, 16_000)
    assert aligner.align(segment, audio, 16_000) == expected


@pytest.mark.slow_test
def test_chunks_join_across_a_long_silence(aligner):
    text = f"{TEXT} Later we found a bench. Nothing moved except some ducks and a dog."
    clip, truth = benchmark.speak(text, "en-us")
    cut = truth[benchmark.printed(TEXT)] - 0.05
    audio = np.insert(clip.audio, int(cut * clip.rate), np.zeros(10 * clip.rate))
    truth = {place: t + 10 * (t > cut) for place, t in truth.items()}
    segment = replace(clip.segment, end=clip.segment.end + 10)
    words = aligner.align(segment, audio, clip.rate)
    assert sum(word.estimated for word in words) <= 1
    assert max(errors(segment, words, truth)) < 0.15


@pytest.mark.slow_test
def test_the_benchmark_reports_each_method(checkpoint, tmp_path: Path):
    audio, rate, _ = espeak.say(TEXT)
    soundfile.write(tmp_path / "a.wav", audio, rate)
    segments = [{"start": 0, "end": len(audio) / rate, "text": TEXT}]
    (tmp_path / "a.json").write_text(json.dumps({"segments": segments}))
    files = [str(tmp_path / name) for name in ("a.wav", "a.json")]
    benchmark.main([*files, f"--aligner={checkpoint}", f"--output={tmp_path}/out"])
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    medians = {(row["case"], row["contender"]): row["median (s)"] for row in rows}
    assert len(medians) == 14
    assert medians["Words, against espeak-ng", "Aligned"] < 0.08


@pytest.mark.slow_test
def test_the_benchmark_measures_readings_in_each_room(checkpoint, tmp_path: Path):
    sentences, parts, at = [], [], 0.0
    for text in ("Take a seat.", "Both of us came back.", "So it goes."):
        audio, rate, starts = espeak.say(text)
        edges = [at + t for t in (*sorted(starts.values()), len(audio) / rate)]
        words = list(zip(text.split(), edges, edges[1:]))
        sentences.append({"start": at, "text": text, "words": words})
        parts.append(audio)
        at = edges[-1]
    soundfile.write(tmp_path / "a.wav", np.concatenate(parts), rate)
    (tmp_path / "a.json").write_text(json.dumps(sentences))
    flags = [f"--aligner={checkpoint}", f"--output={tmp_path}/out"]
    benchmark.main([f"--readings={tmp_path}/a.wav", *flags])
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    medians = {(row["case"], row["contender"]): row["median (s)"] for row in rows}
    for room in ("Clean", "Bursts of music, with tags"):
        assert medians[f"Words, against labels: {room}", "Estimated"] < 0.12


def test_fitted_weights_time_a_clip_that_they_were_not_fitted_on(tmp_path: Path):
    fitting, rng = fit_letter_sounds, np.random.default_rng(0)
    readings = []
    for letter_s in (0.07, 0.06, 0.08):
        audio, text, starts = say(f"_ {TALK} _", rng, letter_s)
        soundfile.write(tmp_path / "a.wav", audio, RATE)
        labels = []
        for word, start in zip(text.split(), starts):
            end = start + letter_s * len(word.strip(".,"))
            labels.append((f" {word}", start + fitting.LATE_S, end - fitting.EARLY_S))
        readings.append(fitting.read(tmp_path / "a.wav", labels))
    held_out = fitting.in_rooms(readings[:1], 0, rng)
    weights = fitting.fit(fitting.in_rooms(readings[1:], fitting.DROWNED, rng), rng)
    before, after = (
        np.median(np.hstack(list(fitting.errors(held_out, own).values())))
        for own in (0 * weights, weights)
    )
    assert after < 0.05 and after < before / 3


@pytest.mark.slow_test
def test_audio_that_waits_for_the_aligner_leaves_room_for_other_requests(
    checkpoint, scripted_checkpoint
):
    env = {
        "VLLM_TRANSCRIPTION_ALIGNER": json.dumps({"en": checkpoint}),
        "VLLM_MAX_AUDIO_INFLIGHT_S": "120",
    }
    with (
        serve(scripted_checkpoint, *SMALL, "--dtype=float32", env=env) as server,
        ThreadPoolExecutor(4) as pool,
    ):

        def transcribe(seconds, **fields):
            file = io.BytesIO()
            soundfile.write(file, noise(seconds) / 10, 8000, format="WAV")
            return httpx.post(
                f"{server.url}/v1/audio/transcriptions",
                files={"file": file},
                data={"prompt": "Q", **fields},
                timeout=None,
            ).raise_for_status()

        subtitles = {"response_format": "srt", "language": "en"}
        slow = [pool.submit(transcribe, 60, **subtitles) for _ in range(4)]
        while server.metric("vllm:transcription_uploads_waiting") < 2:
            assert not any(request.done() for request in slow)
        # In one line for all, these would come after the third of the four.
        assert transcribe(3).json()["text"]
        assert transcribe(3, response_format="srt", language="de").text
        assert sum(request.done() for request in slow) < 2
        assert all("time." in request.result().text for request in slow)
