"""Tables as LaTeX that pdfLaTeX compiles, whatever characters the names have."""

import functools
import re
import unicodedata

from hpdask.analysis.grids import Grid, Markup

#: A table with more rows would not fit on a page, so it becomes a longtable.
_MAX_PAGE_ROWS = 45

_ROW_END = r" \\"

#: The end of the Latin letters whose accents pdfLaTeX's default fonts can compose.
_LATIN_END = "\N{LATIN SMALL LETTER LONG S}"


def _format_greek_letter(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name}$"


_REPLACEMENTS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # At the start of a row, these would be read as an argument of the preceding `\\`.
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "²": "$^2$",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "‘": r"\textquoteleft{}",
    "’": r"\textquoteright{}",
    "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}",
    "†": r"\dag{}",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\rightarrow$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    **{letter: _format_greek_letter(letter) for letter in "αβγδεζηθικλμνξπρστυφχψω"},
}


@functools.cache
def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    decomposition = unicodedata.normalize("NFD", character)
    is_accented_letter = character < _LATIN_END and re.fullmatch("[a-zA-Z][\u0300-\u030c]", decomposition)
    if character.isascii() or is_accented_letter or character in "çÇ":
        return character
    # pdfLaTeX stops at a character that its fonts lack.
    return f"(U+{ord(character):04X})"


def _escape_text(text: str) -> str:
    escaped_text = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub("-(?=-)", "-{}", escaped_text)  # prevents the dash ligatures


def _make_markup(grid: Grid) -> Markup:
    """Every margin gets a box of the same width, so that the scores line up."""
    margin_length = max(len(cell.margin or "") for row in grid.body for cell in row)
    box = rf"\,\makebox[{0.6 + 0.4 * margin_length:.1f}em]"
    return Markup(
        escape=_escape_text,
        bold_template=r"\textbf{{{}}}",
        margin_template=box + r"[l]{{\scriptsize$\pm${}}}",
        note_template="" if grid.style.is_tabular else r"\textsuperscript{{{}}}",
        blank_margin=box + "{}",
    )


def _format_header_lines(grid: Grid, markup: Markup) -> list[str]:
    lines = [r"\toprule"]
    if spans := grid.column_spans:
        titles = [rf"\multicolumn{{{span.width}}}{{c}}{{{span.title}}}" for span in spans]
        rules = [rf"\cmidrule(lr){{{span.start + 1}-{span.start + span.width}}}" for span in spans if span.title]
        lines += [" & ".join(titles) + _ROW_END, " ".join(rules)]
    return [*lines, " & ".join(markup.format_row(grid.header)) + _ROW_END, r"\midrule"]


def render_latex(grid: Grid) -> str:
    markup = _make_markup(grid)
    header_lines = _format_header_lines(grid, markup)
    body_lines = [" & ".join(markup.format_row(row)) + _ROW_END for row in grid.body]
    alignments = "".join("l" if index in grid.text_columns else "r" for index in range(len(grid.header)))
    tabular_lines = [rf"\begin{{tabular}}{{{alignments}}}", *header_lines, *body_lines, r"\bottomrule"]
    method_line = f"HPatches {grid.method}."
    caption = rf"\caption{{{_escape_text(grid.style.caption or method_line)}}}"
    if grid.style.latex_label:
        caption += rf"\label{{{grid.style.latex_label}}}"
    footer = r"{\footnotesize\raggedright " + "\\par\n".join(markup.format_footer(grid)) + r"\par}"
    if grid.style.is_tabular:
        comments = "\n".join([r"needs \usepackage{booktabs}", method_line, *grid.notes, *grid.remarks])
        lines = [*(f"% {line}" for line in comments.splitlines()), *tabular_lines, r"\end{tabular}"]
    elif len(body_lines) > _MAX_PAGE_ROWS:
        lines = [
            r"% needs \usepackage{booktabs,longtable}",
            rf"\begin{{longtable}}{{{alignments}}}",
            caption + _ROW_END,
            *header_lines,
            r"\endfirsthead",
            *header_lines,
            r"\endhead",
            *body_lines,
            r"\bottomrule",
            r"\end{longtable}",
            footer,
        ]
    else:
        lines = [
            r"% needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            r"\centering",
            caption,
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *tabular_lines,
            r"\end{tabular}}\par\smallskip",
            footer,
            r"\end{table*}",
        ]
    return "\n".join(lines)
