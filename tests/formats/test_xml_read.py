"""XML records, and the entities that are never fetched or expanded."""

import json
import random

import pytest

import haulage
from haulage.errors import DataError
from haulage.formats.xml import parser as xml_files
from haulage.formats.xml import runs as xml_runs

from support.files import put, read_table

ITEMS = '<item id="1"><code>00450</code><n>5</n></item>\n<item id="2"><code>é&amp;</code><n/></item>'
CLEAN = {"id": ("int64", "1", "2"), "code": ("text", "00450", "é&"), "n": ("int64", "5", None)}


@pytest.mark.parametrize(
    ("content", "records"),
    [
        (f"<items>{ITEMS}</items>", None),
        (f'<items xmlns="urn:x" version="2.0"><!-- c -->{ITEMS}</items>', None),
        (f"<root><items>{ITEMS}</items></root>", None),
        (f'<?xml version="1.0" encoding="ISO-8859-1"?><items>{ITEMS}</items>'.encode("latin-1"), None),
        (f"<items>{ITEMS}</items>".encode("utf-16"), None),
        (f'<!DOCTYPE i [<!ENTITY e "é">]><items>{ITEMS.replace("é", "&e;")}</items>', None),
        *(
            (f"<r><meta/><items>{ITEMS}</items></r>", at)
            for at in ("/r/items/item", "item", "/items", "/r/*/item")
        ),
    ],
)
def test_records_are_found(read, content, records):
    assert read("t.xml", content, records=records) == CLEAN


def test_nested_repeated_and_mixed_content_is_kept(read):
    first = '<r a="1"><a>2</a><tag>x</tag><p>a <b>bold</b> word</p><sum unit="kg">5</sum></r>'
    second = '<r><tag>y</tag><tag>z</tag><p><![CDATA[<i>]]></p><sum xsi:nil="true"/></r>'
    assert read("t.xml", f"<all>{first}{second}</all>") == {
        "@a": ("int64", "1", None),
        "a": ("int64", "2", None),
        "tag": ("json", '["x"]', '["y","z"]'),
        "p": ("text", "a <b>bold</b> word", "<i>"),
        "sum": ("json", '{"unit":"kg","#text":5}', None),
    }


def test_one_record_may_stand_alone_or_in_a_list(read):
    for content in ("<r><a>1</a><b>x</b></r>", "<all><r><a>1</a><b>x</b></r></all>"):
        assert read("t.xml", content) == {"a": ("int64", "1"), "b": ("text", "x")}


def test_raw_records_are_the_bytes_of_the_file(tmp_path, tiny_blocks):
    records = ['<r a=">" />', "<r  a='é'>\n<b>&#65;</b></r >", "<r></r>"] * 5
    path = put(tmp_path, {"t.xml": "<all>\n" + "\n".join(records) + "</all>"})
    for chunk in range(7, 20):
        tiny_blocks(chunk)
        found = read_table(path, hidden=True, records="r")
        assert found["#raw"].to_pylist() == records
        assert found["#line"].to_pylist()[:4] == [2, 3, 5, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<a>\n<r><b></r></a>", "line 2: bad XML: mismatched tag"),
        (f"<a>{ITEMS}", "line 2: bad XML"),
        (f"<a>{ITEMS}</a>".encode("cp1252"), "line 2: .*--encoding"),
        (f"<a>{ITEMS}\n<meta/></a>", "line 3: <meta> is not like the records.*--records /a/item"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "other.txt">]><a>&x;</a>', "never fetched"),
        ('<!DOCTYPE a SYSTEM "other.dtd"><a><b>&x;</b></a>', "defined outside the file"),
        ('<!DOCTYPE a SYSTEM "other.dtd"><a b="&x;"/>', "defined outside the file"),
        ('<!DOCTYPE a [<!ENTITY x "x"><!ENTITY y "&x;&x;">]><a>&y;</a>', "never expanded"),
        ("<a>" * 300, "nested more than 256"),
        ("<a><r><b>" + "x" * 2000 + "</b></r></a>", "longer than 1,000 bytes"),
        (
            f'<!DOCTYPE a [<!ENTITY x "{"x" * 500}">]><a><r><b>&x;&x;&x;</b></r></a>',
            "longer than 1,000 bytes",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_what_cannot_be_read_safely_is_refused(tmp_path, read, content, message):
    put(tmp_path, {"other.txt": "outside", "other.dtd": '<!ENTITY x "outside">'})
    with pytest.raises(DataError, match=message):
        read("t.xml", content, max_record_bytes=1000)


def test_a_long_list_beside_other_elements_is_pointed_out_at_once(read, tiny_blocks):
    tiny_blocks(chunk=300)
    with pytest.raises(DataError, match="<meta> is not like the records.*--records /r/items/item"):
        read("t.xml", f"<r><meta/><items>{ITEMS * 20}</items></r>")


def test_nil_is_null_under_any_prefix(read):
    rows = '<x><a i:nil="true"/></x><x><a i:nil="false">1</a></x><x><a i:type="int" i:nil="1"/></x>'
    content = f'<r xmlns:i="http://www.w3.org/2001/XMLSchema-instance">{rows}</r>'
    assert read("t.xml", content) == {"a": ("int64", None, "1", None)}


def test_a_record_of_countless_small_elements_is_refused(read, monkeypatch):
    monkeypatch.setattr(xml_files, "_ELEMENT_BYTES", 1 << 20)
    with pytest.raises(DataError, match="line 2: the record has over 64 elements"):
        read("t.xml", f"<r><x/>\n<x>{'<a/>' * 70}</x></r>", records="x")


@pytest.mark.parametrize("seed", range(8))
def test_runs_of_records_read_as_they_do_element_by_element(tmp_path, tiny_blocks, monkeypatch, seed):
    pick = random.Random(seed).choice
    texts = [
        "",
        "1",
        " é ",
        "a>b",
        "\\\t",
        '"q"',
        "x\r\ny\rz",
        "&amp;lt;&#233;",
        "&#x26;amp;",
        "&lt;&apos;&amp;",
    ]
    odd = ["<a>1</a>", "<!-- <r/> -->", "<e><![CDATA[<r/>]]></e>", '<e u="1"/>', "word", *[""] * 60]
    odd += [
        '<n xsi:nil="true"/>',
        '<n xsi:nil="false"/>',
        '<n xsi:nil="1" u="1"/>',
        '<n><m xsi:nil="1"/></n>',
    ]
    texts += ["<![CDATA[<b>&amp;]]]>", "a<![CDATA[]]><![CDATA[\r\n]]>"]

    def attributes(*names):
        return "".join(pick(["", f' {n}="{pick(["", "7", "&quot;é /"])}"']) for n in names)

    def element(name, depth):
        tag = name + (attributes("u", pick("vvvvvvvva")) if seed % 3 else "")
        inside = members(depth + 1) if seed % 2 and depth < 3 and pick([0, 0, 1]) else pick(texts)
        return pick([f"<{tag} />", *[f"\n <{tag}>{inside}</{name}>"] * 2])

    def members(depth):
        counts = [0, 0, 1, 1, 2, 3] if seed % 2 else [0, 1]
        return "".join(element(name, depth) for name in ("a", "r", "ü") for _ in range(pick(counts)))

    def record():
        tag = "row" + attributes("id", "p:q")
        return pick([f"<{tag}/>", *[f"<{tag}>{members(1)}{pick(odd)}</row>"] * 3])

    content = "".join(record() + pick(["", "\r\n", "\n "]) for _ in range(150))
    path = put(tmp_path, {"t.xml": f"<all>{content}</all>"})
    tiny_blocks(chunk=900)
    cuts = []
    monkeypatch.setattr(xml_files, "cut", lambda *given: cuts.append(xml_runs.cut(*given)) or cuts[-1])
    found = read_table(path, hidden=True, records="row")
    assert any(cuts)
    monkeypatch.setattr(xml_files, "cut", lambda *_: None)
    assert found == read_table(path, hidden=True, records="row")


@pytest.mark.parametrize("bad", [b"<a>&x;</a>", b"<a>1</b>", b"<a>\xe9</a>", b"<a>&#0;</a>"])
def test_a_fault_among_flat_records_is_found(read, tiny_blocks, bad):
    tiny_blocks(chunk=400)
    good = b"<r><a>1</a></r>\n" * 60
    with pytest.raises(DataError, match="line 61: bad XML"):
        read("t.xml", b"<all>%s<r>%s</r>%s</all>" % (good, bad, good))


@pytest.mark.parametrize("count", [2, 400])
@pytest.mark.parametrize("records", [None, "tx"])
def test_attributes_above_the_records_are_columns(tmp_path, tiny_blocks, count, records):
    tiny_blocks(chunk=900)
    rows = "<tx><amt>1</amt></tx>" * count
    put(tmp_path, {f"s-{n}.xml": f'<book account="{name}">{rows}</book>' for n, name in enumerate("AB")})
    found = read_table(tmp_path, records=records).to_pydict()
    assert found == {"amt": [1] * 2 * count, "book@account": ["A"] * count + ["B"] * count}


def test_a_record_gets_only_the_attributes_of_its_own_parents(read, tiny_blocks):
    tiny_blocks(chunk=900)
    lines = "<line><n>1</n></line>" * 200
    content = f'<all><o id="7">{lines}</o><o>{lines}</o><o id="9">{lines}</o></all>'
    assert read("t.xml", content, records="line")["o@id"] == (
        "int64",
        *["7"] * 200,
        *[None] * 200,
        *["9"] * 200,
    )


@pytest.mark.parametrize("layout", ["one file", "late in a large file", "another file"])
def test_an_element_that_repeats_anywhere_is_an_array_everywhere(tmp_path, tiny_blocks, layout):
    line = "<line><sku>A</sku></line>"
    one, two = (f"<o><line>x</line><l>{line * times}</l></o>" for times in (1, 2))
    files = {"o-1.xml": f"<r>{one * 300}{two}{one}</r>"}
    if layout == "another file":
        files = {"o-1.xml": f"<r>{one * 300}</r>", "o-2.xml": f"<r>{two}{one}</r>"}
    if layout != "one file":
        tiny_blocks(chunk=900)
    put(tmp_path, files)
    found = read_table(tmp_path).to_pydict()
    assert found["line"] == ["x"] * 302
    assert [json.loads(text)["line"] for text in found["l"]] == [
        [{"sku": "A"}] * n for n in [*[1] * 300, 2, 1]
    ]
    assert len(haulage.read(tmp_path, where="l.line[0].sku = 'A'", workers=1).read_all()) == 302
