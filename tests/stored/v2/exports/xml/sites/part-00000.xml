<?xml version="1.0" encoding="UTF-8"?>
<rows xmlns:haulage="urn:haulage:xml:1" haulage:columns='[["ID","text"],["opened","date"],["is_open","bool"],["badge","bytes"]]'>
<row><ID>north</ID><opened>2020-02-29</opened><is_open>true</is_open><badge>\x00ff</badge></row>
<row><ID>in/out</ID><opened>1999-12-31</opened><is_open>false</is_open></row>
</rows>
