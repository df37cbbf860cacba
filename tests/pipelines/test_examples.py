"""Each example runs, as YAML and as gateway XML. There is no SQL Server, so its connection is swapped."""

import re
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from python_calamine import CalamineWorkbook

import haulage

from support import ROOT, haul
from support.pipelines import files_in, query, script

EXAMPLES = ROOT / "examples/pipelines"
EIWM = {"": "http://www.aveva.com/VNET/eiwm"}


@pytest.fixture(params=["yaml", "xml"])
def front(request):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    script("plant.sqlite", Path("data/plant.sql").read_text())
    for path in Path("gateway").iterdir():
        text = re.sub(
            r'connection-string="Server=[^"]*"', 'connection-string="plant.sqlite"', path.read_text()
        )
        Path(path.name).write_text(text)
    return request.param


def test_each_example_has_a_test():
    names = {path.stem for path in [*EXAMPLES.glob("*.yaml"), *EXAMPLES.glob("gateway/*")]}
    assert {f"test_{name.replace('-', '_')}" for name in names} <= globals().keys()


def test_split_by_rules(front):
    haulage.run(f"split-by-rules.{front}")
    assert files_in("out/tags") == [
        "Boiler house/Instruments/SENSOR.csv",
        "Boiler house/Mechanical/PUMP.csv",
        "Tank yard/other/SENSOR.csv",
        "site/other/CRANE.csv",
    ]
    assert Path("out/tags/site/other/CRANE.csv").read_text().split() == [
        "ID,ClassID,Duty",
        "K-900,CRANE,Lifting",
    ]


def test_merge_database(front):
    given = (
        {"!plant database": "plant.sqlite", "!reports database": "reports.sqlite"} if front == "xml" else {}
    )
    haulage.run(f"merge-database.{front}", given)
    script("plant.sqlite", "UPDATE attributes SET value = '36 m' WHERE tag = 'P-102'")
    haulage.run(f"merge-database.{front}", {**given, "as-of" if given else "as_of": "2025-04-01T06:00:00Z"})
    stamps = "SELECT tag, value, date(first_seen), date(last_changed) FROM pump_attributes ORDER BY tag"
    assert query("reports.sqlite", stamps) == [
        ("P-101", "420 m", "2025-03-01", "2025-03-01"),
        ("P-102", "36 m", "2025-03-01", "2025-04-01"),
    ]
    if front == "yaml":
        assert query("reports.sqlite", "SELECT tag FROM sensor_attributes") == [("TT-110",)]
        assert query("reports.sqlite", "SELECT count(*) FROM pump_attributes_history") == [(3,)]


def test_register_waypoint(front):
    assert haulage.run(f"register-waypoint.{front}").steps[0].inserted == 4
    second = haulage.run(f"register-waypoint.{front}", {"day": "tuesday"}).steps[0]
    assert (second.inserted, second.updated, second.unchanged, second.deleted) == (1, 1, 1, 2)
    stored = haulage.read("waypoint:state/documents", columns='"#key", Title, Issue', order_by='"#key"')
    assert [tuple(row.values()) for row in stored.read_all().to_pylist()] == [
        ("D-100", "Site plan", "A"),
        ("D-200", "Boiler layout", "B"),
        ("D-500", "Yard drainage", "A"),
    ]
    if front == "yaml":
        changes = Path("out/changes-tuesday.csv").read_text().split()
        assert changes[1:] == ["D-200,B,false", "D-300,,true", "D-400,A,true", "D-500,A,false"]


def test_drawings(front):
    haulage.run(f"drawings.{front}")
    written = {name: Path("out/drawings", name).read_bytes() for name in files_in("out/drawings")}
    assert written == dict(query("plant.sqlite", "SELECT title || '.dwg', body FROM drawings"))


def test_symbols(front):
    haulage.run(f"symbols.{front}")
    for symbol, _, preview, block in query("plant.sqlite", "SELECT * FROM symbols"):
        assert Path(f"out/symbols/{symbol}.bmp").read_bytes() == preview
        assert Path(f"out/symbols/{symbol}.dwg").read_bytes() == block
    index = [line.split(",") for line in Path("out/symbols.csv").read_text().split()]
    expected = [
        ["symbol", "family", "file"],
        ["gate-valve", "Valves", "gate-valve.dwg"],
        ["centrifugal-pump", "Pumps", "centrifugal-pump.dwg"],
    ]
    assert index == [row if front == "yaml" else row[:2] for row in expected]


def test_excel(front):
    haulage.run(f"excel.{front}")
    assert files_in("out/workbooks") == ["Boiler house.xlsx", "Tank yard.xlsx"]
    book = CalamineWorkbook.from_path("out/workbooks/Boiler house.xlsx")
    tags = {
        name: [row[0] for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python()]
        for name in book.sheet_names
    }
    assert tags == {"Mechanical": ["tag", "P-101", "P-102"], "Instruments": ["tag", "TT-110"]}
    with zipfile.ZipFile("out/workbooks/Boiler house.xlsx") as archive:
        assert b"FFFF00" in archive.read("xl/styles.xml")


def test_eiwm(front):
    haulage.run(f"eiwm.{front}")
    registered, content = (
        {child.tag.split("}")[1] for child in ElementTree.parse(path).find("Template/Object", EIWM)}
        for path in ("out/register_null.xml", "out/content_null.xml")
    )
    assert registered - {"Context"} == {"ID", "Name", "ClassID"}
    assert content - {"Context"} == {"ID", "Association", "Property" if front == "yaml" else "Characteristic"}


def test_console(front):
    done = haul("run", f"console.{front}")
    assert done.returncode == 0, done.stderr
    assert "P-102" in done.stdout and "TT-110" not in done.stdout
    assert "Exported" not in done.stdout
    assert Path("out/drives.tsv").read_bytes().split(b"\r\n")[1].startswith(b"P-101\t75.0")
