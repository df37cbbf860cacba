from decimal import Decimal

import pyarrow as pa
import pytest
from lxml import etree

import haulage
from haulage.errors import DataError, UsageError

ROWS = pa.table(
    {
        "code": ["00450", "450", "", None],
        "unit price": [Decimal("1.50"), None, None, None],
        "note": ["a\x07b", "_x0007_", " <&>\r\n", None],
        "tags": [["a", None], [], None, None],
    }
)


def test_any_parser_reads_it(export):
    root = etree.parse(export(ROWS, "a.xml", xml_root="parts", xml_row="part")).getroot()
    assert (root.tag, {row.tag for row in root}) == ("parts", {"part"})
    assert [{cell.tag: cell.text for cell in row} for row in root] == [
        {"code": "00450", "unit_x0020_price": "1.50", "note": "a_x0007_b", "tags": '["a",null]'},
        {"code": "450", "note": "_x0007_", "tags": "[]"},
        {"code": None, "note": " <&>\r\n"},
        {},
    ]


@pytest.mark.parametrize("name", ["a.xml", "a.xml.gz"])
def test_a_plain_file_comes_back_exactly(export, name):
    assert haulage.read(export(ROWS, name)).read_all() == ROWS
    assert haulage.read(export(ROWS.slice(0, 0), name)).read_all() == ROWS.slice(0, 0)


def test_it_still_comes_back_once_indented(export):
    path = export(ROWS, "a.xml")
    etree.indent(tree := etree.parse(path))
    tree.write(path, encoding="utf-16", xml_declaration=True)
    assert haulage.read(path).read_all() == ROWS


def test_any_column_name_comes_back(export):
    names = ["_x0_", "_", "😀", "\x01\uffff", "XML", "a:b", "-", "\t", "_x0041", "&quot;'"]
    rows = pa.table({name: [place] for place, name in enumerate(names)})
    path = export(rows, "a.xml")
    assert len(etree.parse(path).getroot()[0]) == len(names)
    assert haulage.read(path).read_all() == rows


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<code>450</code>", "<extra>1</extra>", "line 4: <extra> is repeated, or is not one of the columns"),
        ("1.50", "cheap", "line 3: column 'unit price': 'cheap'"),
        ('"text"', '"prose"', "list of columns is damaged"),
        ("</rows>", "", "bad XML"),
    ],
)
def test_an_edit_that_would_lose_data_is_named(export, tmp_path, old, new, message):
    path = export(ROWS, "a.xml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(DataError, match=message):
        haulage.export(path, tmp_path / "out.csv")


def test_an_element_name_cannot_be_markup(export):
    with pytest.raises(UsageError, match="plain element name"):
        export(ROWS, "a.xml", xml_row="a><b")
