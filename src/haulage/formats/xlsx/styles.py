"""A workbook's styles. Every mix of them is numbered in advance, so that all workers agree."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from haulage.arrow.arrays import Numbers
from haulage.errors import UsageError
from haulage.formats.writing import markup
from haulage.job.file_output import Style

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
# A pseudo number format, for text. Its quote prefix keeps `=1+1` and `007` text even after an edit.
AS_TEXT = "text"
_MOST_STYLES = 64_000
_FIRST_CUSTOM_FORMAT = 164
_HEADER = Style(bold=True, fill="D9E1F2")


class Styles:
    """Numbers the cell styles.

    A cell's fill, font and number format each come from the last matching rule that sets it.
    """

    def __init__(self, number_formats: Sequence[str], rules: Sequence[Style]) -> None:
        everything = [_HEADER, *rules]
        asked = [rule.number_format for rule in rules if rule.number_format]
        self.fills = list(dict.fromkeys([None, *(rule.fill for rule in everything)]))
        self.fonts = list(dict.fromkeys([(None, False, False), *map(_font, everything)]))
        self.formats = list(dict.fromkeys(["General", AS_TEXT, *number_formats, *asked]))
        if len(self.fills) * len(self.fonts) * len(self.formats) > _MOST_STYLES:
            raise UsageError("the --style rules mix into more styles than Excel takes; use fewer colours")
        if unfit := list(filter(markup.has_forbidden, asked)):
            raise UsageError(f"the number format {unfit[0]!r} has a control character")

    def header(self, to_right: bool) -> int:
        """Returns the style of a header cell. Its two styles come after all the others."""
        return len(self.fills) * len(self.fonts) * len(self.formats) + to_right

    def numbers(self, number_format: str, matches: Sequence[tuple[Style, Numbers]]) -> Numbers:
        """Returns the style of each cell in a column, or just one if no rule concerns it."""
        fill, font, form = np.array([[0], [0], [self.formats.index(number_format)]])
        for rule, mask in matches:
            if rule.fill:
                fill = np.where(mask, self.fills.index(rule.fill), fill)
            if any(_font(rule)):
                font = np.where(mask, self.fonts.index(_font(rule)), font)
            if rule.number_format and number_format != AS_TEXT:
                form = np.where(mask, self.formats.index(rule.number_format), form)
        return (fill * len(self.fonts) + font) * len(self.formats) + form  # type: ignore[no-any-return]

    def xml(self) -> str:
        """Returns the workbook's style sheet."""
        formats = [
            f'<numFmt numFmtId="{_FIRST_CUSTOM_FORMAT + place}" formatCode={markup.attribute(text)}/>'
            for place, text in enumerate(self.formats[2:])
        ]
        fonts = [
            f'<font>{"<b/>" if bold else ""}{"<i/>" if italic else ""}<sz val="11"/>'
            f'<color rgb="FF{color or "000000"}"/>'
            '<name val="Calibri"/><family val="2"/></font>'
            for color, bold, italic in self.fonts
        ]
        # Excel reserves the first two fills.
        fills = [
            f'<fill><patternFill patternType="{pattern}"/></fill>' for pattern in ("none", "gray125")
        ] + [
            f'<fill><patternFill patternType="solid"><fgColor rgb="FF{color}"/></patternFill></fill>'
            for color in self.fills[1:]
        ]
        quote_prefix = ' quotePrefix="1"'
        cells = [
            f'<xf numFmtId="{_FIRST_CUSTOM_FORMAT + form - 2 if form > 1 else 0}" fontId="{font}" '
            f'fillId="{fill + 1 if fill else 0}" borderId="0" xfId="0"{quote_prefix if form == 1 else ""} '
            'applyNumberFormat="1" applyFont="1" applyFill="1"/>'
            for fill, font, form in product(
                range(len(self.fills)), range(len(self.fonts)), range(len(self.formats))
            )
        ]
        cells += [
            f'<xf numFmtId="0" fontId="1" fillId="2" borderId="0" xfId="0"{quote_prefix} applyFont="1" '
            f'applyFill="1" applyAlignment="1"><alignment horizontal="{side}"/></xf>'
            for side in ("left", "right")
        ]
        lists = {
            "numFmts": formats,
            "fonts": fonts,
            "fills": fills,
            "borders": ["<border><left/><right/><top/><bottom/><diagonal/></border>"],
            "cellStyleXfs": ['<xf numFmtId="0" fontId="0" fillId="0" borderId="0"/>'],
            "cellXfs": cells,
            "cellStyles": ['<cellStyle name="Normal" xfId="0" builtinId="0"/>'],
        }
        body = "".join(
            f'<{tag} count="{len(items)}">{"".join(items)}</{tag}>' for tag, items in lists.items() if items
        )
        return f'<styleSheet xmlns="{MAIN}">{body}</styleSheet>'


def _font(rule: Style) -> tuple[str | None, bool, bool]:
    return rule.color, rule.bold, rule.italic
