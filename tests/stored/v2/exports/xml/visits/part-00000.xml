<?xml version="1.0" encoding="UTF-8"?>
<rows xmlns:haulage="urn:haulage:xml:1" haulage:columns='[["ID","text"],["minutes","int64"]]'>
<row><ID>north</ID><minutes>5</minutes></row>
<row><ID>north</ID><minutes>5</minutes></row>
<row><ID>in/out</ID></row>
</rows>
