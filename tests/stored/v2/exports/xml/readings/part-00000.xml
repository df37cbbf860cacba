<?xml version="1.0" encoding="UTF-8"?>
<rows xmlns:haulage="urn:haulage:xml:1" haulage:columns='[["ID","int64"],["site","text"],["taken","timestamp"],["level","float64"],["cost","decimal(8,2)"],["note","text"]]'>
<row><ID>1</ID><site>north</site><taken>2024-01-31T23:59:59.000000</taken><level>0.1</level><cost>19.99</cost><note>Café, "open"
late</note></row>
<row><ID>2</ID><site>in/out</site><taken>2024-02-01T00:00:00.000000</taken><level>1e+300</level><cost>-0.50</cost><note></note></row>
<row><ID>9007199254740993</ID></row>
</rows>
