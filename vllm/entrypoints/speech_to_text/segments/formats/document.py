# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript as a Word document. Import this only to write or read one, since
python-docx is slow to import."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import docx
import regex as re
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor

from ..transcript.language import language_code, language_tag
from ..transcript.segment import Segment
from ..transcript.words import printable
from .cues import CueStyle, is_right_to_left
from .paragraphs import make_paragraphs

_TIME_COLUMN = Mm(24)
_LONGEST_PROPERTY = 255
# XML forbids these, besides the control characters.
_NONCHARACTERS = re.compile(r"[\ufffe\uffff]")
_RIGHT = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
_LEFT = r"\p{Bidi_Class=L}"
# The stretches that run against their paragraph, by whether that is right to left.
_AGAINST = {
    False: re.compile(rf"({_RIGHT}(?:\P{{Bidi_Class=L}}*{_RIGHT})?\p{{M}}*)"),
    True: re.compile(rf"({_LEFT}(?:(?:(?!{_RIGHT}).)*(?:{_LEFT}|\d))?\p{{M}}*)"),
}
_DIRECTION_MARKS = {False: "\N{LEFT-TO-RIGHT MARK}", True: "\N{RIGHT-TO-LEFT MARK}"}


def _find_languages(language: str | None, text: str) -> dict[str, str]:
    """Word keeps a language for each of three kinds of script, and chooses fonts and
    spelling by them. Where the transcript's is of another kind, its letters decide."""
    tag, code = language_tag(language), language_code(language)
    languages = {"eastAsia": "zh-CN", "bidi": "ar-SA"}
    if re.search(r"\p{Hebrew}", text):
        languages["bidi"] = "he-IL"
    if code == "ja" or (
        code != "zh" and re.search(r"[\p{Hiragana}\p{Katakana}]", text)
    ):
        languages["eastAsia"] = "ja-JP"
    elif code != "zh" and re.search(r"\p{Hangul}", text):
        languages["eastAsia"] = "ko-KR"
    elif re.match(r"zh-(?:tw|hk|mo|hant)|yue", tag):
        languages["eastAsia"] = "zh-TW"
    elif code not in ("zh", "ar", "he") and re.fullmatch(r"[a-z]{2,3}(-\w+)*", tag):
        languages["bidi" if is_right_to_left(text[:1000]) else "val"] = tag
    return languages


def _make_document(title: str, languages: dict[str, str]) -> Document:
    """An empty document, with nothing that tells of python-docx's template."""
    document = docx.Document()
    relations = document.part.package.rels
    for key, relation in list(relations.items()):
        if relation.reltype in (
            RELATIONSHIP_TYPE.THUMBNAIL,
            RELATIONSHIP_TYPE.EXTENDED_PROPERTIES,
        ):
            del relations[key]
    del document.core_properties._element[:]
    document.core_properties.title = title[:_LONGEST_PROPERTY]

    settings = document.settings.element
    for element in (
        settings.find(qn("w:themeFontLang")),
        *document.styles.element.xpath("w:docDefaults//w:lang"),
    ):
        element.attrib.update({qn(f"w:{kind}"): tag for kind, tag in languages.items()})
    # With an older mode, Word turns some of its features off.
    (mode,) = settings.xpath(".//w:compatSetting[@w:name='compatibilityMode']")
    mode.set(qn("w:val"), "15")

    page = document.sections[0]
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = Mm(25)
    footer = page.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    footer._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"}))
    return document


def _add_styles(document: Document) -> None:
    styles = document.styles
    speech = styles.add_style("Speech", WD_STYLE_TYPE.PARAGRAPH)
    speech.base_style = styles["Normal"]
    speech.paragraph_format.left_indent = _TIME_COLUMN
    speech.paragraph_format.first_line_indent = -_TIME_COLUMN
    speech.paragraph_format.space_after = Pt(8)
    gap = styles.add_style("Gap", WD_STYLE_TYPE.PARAGRAPH)
    gap.base_style = speech
    gap.paragraph_format.first_line_indent = 0
    gap.font.italic, gap.font.color.rgb = True, RGBColor(0xB0, 0x20, 0x20)
    time = styles.add_style("Timestamp", WD_STYLE_TYPE.CHARACTER)
    time.font.color.rgb = RGBColor(0x60, 0x60, 0x60)
    speaker = styles.add_style("Speaker", WD_STYLE_TYPE.CHARACTER)
    speaker.font.bold = speaker.font.cs_bold = True
    for style in (speech, gap, time, speaker):
        style.quick_style = True


def _add_paragraph(
    document: Document, style: str, parts: Sequence[tuple[str, str | None]]
) -> None:
    """`parts` are texts with their character styles. The last sets the direction."""
    # Styles are set by their ids, because python-docx searches all for each name.
    paragraph = document.add_paragraph()
    paragraph._p.style = style
    if right_to_left := is_right_to_left(parts[-1][0]):
        paragraph._p.get_or_add_pPr().append(OxmlElement("w:bidi"))
    for text, character_style in parts:
        stretches = _AGAINST[right_to_left].split(_NONCHARACTERS.sub("", text))
        for index, stretch in enumerate(stretches):
            if stretch:
                run = paragraph.add_run(stretch)
                if character_style:
                    run._r.style = character_style
                if right_to_left != bool(index % 2) and character_style != "Timestamp":
                    run.font.rtl = True


def _to_bytes(document: Document) -> bytes:
    """The same document gives the same bytes, since its parts get no dates."""
    dated, undated = io.BytesIO(), io.BytesIO()
    document.save(dated)
    with zipfile.ZipFile(dated) as old, zipfile.ZipFile(undated, "w") as new:
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), old.read(name), zipfile.ZIP_DEFLATED)
    return undated.getvalue()


def to_docx(segments: Sequence[Segment], style: CueStyle, title: str) -> bytes:
    """The paragraphs of the text format, under the title if there is one."""
    paragraphs = make_paragraphs(segments, style)
    title = printable(_NONCHARACTERS.sub("", title))
    text = " ".join(paragraph.text for paragraph in paragraphs)
    document = _make_document(title, _find_languages(style.language, text))
    _add_styles(document)
    if title:
        _add_paragraph(document, "Title", [(title, None)])
    for paragraph in paragraphs:
        parts: list[tuple[str, str | None]] = []
        if paragraph.time:
            parts += [(paragraph.time, "Timestamp"), ("\t", None)]
        if paragraph.name:
            # A mark keeps a name in the other direction apart from the first words.
            right_to_left = is_right_to_left(paragraph.text)
            is_against = _AGAINST[right_to_left].search(paragraph.name)
            mark = _DIRECTION_MARKS[right_to_left] if is_against else ""
            parts += [(paragraph.name, "Speaker"), (f"{mark} ", None)]
        parts.append((paragraph.text, None))
        _add_paragraph(document, "Speech" if paragraph.time else "Gap", parts)
    return _to_bytes(document)


def read_docx(path: Path) -> str:
    """The text of a document, which Word may have saved since."""
    try:
        body = docx.Document(io.BytesIO(path.read_bytes())).element.body
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise ValueError(f"{path.name} is not a Word document.") from None
    # Unlike a paragraph's `text`, this has what was inserted with changes tracked.
    return "\n".join("".join(p.xpath(".//w:t/text()")) for p in body.xpath(".//w:p"))
