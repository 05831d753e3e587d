# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Lays out the page in Gradio, and serves it."""

import json
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.routing import Mount, WebSocketRoute
from starlette.staticfiles import StaticFiles

from . import editing, microphone
from .actions import Actions, Tab
from .client import Client
from .editing import Json

_STATIC = Path(__file__).resolve().with_name("static")
# Gradio finds the names of a component's own events in this script.
_LOAD_VIEW = """
import(new URL("view/main.js", document.baseURI)).then(({ start }) => start({
    host: element.firstElementChild, props, watch, server,
    onCancel: () => trigger("stop"),
    onRecorded: (id, isLive) => trigger(isLive ? "captioned" : "recorded", { id }),
}));
"""
_HOUR_S = 3600
# The view shows its own progress, and no tab waits for another.
_QUIET: dict[str, Any] = {"show_progress": "hidden", "concurrency_limit": None}


def _for_browser(function: Callable[..., Any]) -> Callable[[Json], Json]:
    def call(arguments: Json) -> Json:
        try:
            return {"result": function(**arguments)}
        except ValueError as error:
            return {"error": str(error)}

    call.__name__ = function.__name__
    return call


def _send(**props: Json) -> Json:
    """As text, because Gradio misses some changes within an object."""
    texts: Json = {name: json.dumps(value) for name, value in props.items()}
    return gr.update(**texts)


def _build(actions: Actions, example: Path | None, note: str) -> gr.Blocks:
    with gr.Blocks(
        title="VibeVoice-ASR",
        analytics_enabled=False,
        fill_width=True,
        delete_cache=(_HOUR_S, 48 * _HOUR_S),
    ) as page:
        with gr.Row():
            with gr.Column(scale=1, min_width=280, elem_id="inputs"):
                gr.Markdown(f"# VibeVoice-ASR\n{note}")
                recording = gr.File(
                    str(example) if example else None,
                    label="Recording or video",
                    height=170,
                    elem_id="recording",
                )
                hotwords = gr.Textbox(
                    label="Hotwords", placeholder="Names and terms, with commas"
                )
                max_speakers = gr.Dropdown(
                    [("No limit", 0), *((str(n), n) for n in range(1, 101))],
                    label="Most speakers",
                )
                with gr.Row():
                    transcribe = gr.Button("Transcribe", variant="primary", min_width=0)
                    record = gr.Button("Record", min_width=0)
                opener = gr.UploadButton(
                    "Open a saved transcript", size="md", elem_id="opener"
                )
            with gr.Column(scale=4, min_width=320):
                edits = (
                    editing.correct,
                    editing.review,
                    editing.rename,
                    editing.export,
                )
                view = gr.HTML(
                    html_template="<div></div>",
                    js_on_load=_LOAD_VIEW,
                    server_functions=[_for_browser(edit) for edit in edits],
                    apply_default_css=False,
                    elem_id="view",
                    news="{}",
                    sound="{}",
                )

        def find_recording(event: gr.EventData) -> str:
            return str(microphone.recording_path(actions.folder, event.id))

        def offer_sound(recording: str | None) -> Iterator[Json]:
            yield _send(sound={"pending": bool(recording)})
            if recording:
                yield _send(sound=actions.prepare_sound(recording))

        async def stream(*inputs: Any) -> AsyncIterator[Json]:
            async with aclosing(actions.transcribe(*inputs)) as updates:
                async for update in updates:
                    yield _send(news=update)

        def open_file(file: str) -> dict[Any, Any]:
            if file.lower().endswith(".json"):
                return {view: _send(news=actions.open(file))}
            return {recording: file}

        tab = gr.State(Tab())
        changes = [page.load, recording.change]
        gr.on(
            changes, offer_sound, recording, view, trigger_mode="always_last", **_QUIET
        )
        view.captioned(find_recording, None, recording, **_QUIET)
        recorded = view.recorded(find_recording, None, recording, **_QUIET)
        inputs = [recording, hotwords, max_speakers, tab]
        for start in (transcribe.click, recorded.success):
            start(stream, inputs, view, **_QUIET)
        view.stop(actions.cancel, tab, **_QUIET)
        opener.upload(open_file, opener, [view, recording], **_QUIET)
        record.click(None, hotwords, js="(words) => { window.view.record(words); }")
    return page


@contextmanager
def serve_page(
    client: Client,
    host: str = "127.0.0.1",
    port: int | None = None,
    example: Path | None = None,
    note: str = "",
) -> Iterator[str]:
    """Yield the page's URL. `example` is a recording that the page opens with."""
    with tempfile.TemporaryDirectory(prefix="vibevoice-page-") as temporary:
        folder = Path(temporary)
        page = _build(Actions(client, folder), example, note)
        listen = partial(microphone.listen, client=client, folder=folder)
        routes = [
            Mount("/view", StaticFiles(directory=_STATIC)),
            Mount("/sound", StaticFiles(directory=folder)),
            WebSocketRoute("/microphone", listen),
        ]
        _, url, _ = page.launch(
            server_name=host,
            server_port=port,
            app_kwargs={"routes": routes},
            # The default theme would fetch its fonts from the internet.
            theme=gr.themes.Base(
                primary_hue="indigo",
                font=["system-ui", "sans-serif"],
                font_mono=["ui-monospace", "monospace"],
            ),
            css_paths=_STATIC / "page.css",
            footer_links=[],
            run_history=False,
            share=False,
            ssr_mode=False,
            quiet=True,
            prevent_thread_lock=True,
        )
        try:
            yield url
        finally:
            page.close(verbose=False)
