<?xml version="1.0" encoding="UTF-8"?>
<vl:VNETList xmlns:vl="http://www.aveva.com/VNET/List" xmlns="http://www.aveva.com/VNET/eiwm">
<Template>
<ID>readings/part-00000.xml</ID>
<Object><ID>1</ID><Characteristic><Name>site</Name><Value>north</Value></Characteristic><Characteristic><Name>taken</Name><Value>2024-01-31T23:59:59.000000</Value></Characteristic><Characteristic><Name>level</Name><Value>0.1</Value></Characteristic><Characteristic><Name>cost</Name><Value>19.99</Value></Characteristic><Characteristic><Name>note</Name><Value>Café, "open"
late</Value></Characteristic></Object>
<Object><ID>2</ID><Characteristic><Name>site</Name><Value>in/out</Value></Characteristic><Characteristic><Name>taken</Name><Value>2024-02-01T00:00:00.000000</Value></Characteristic><Characteristic><Name>level</Name><Value>1e+300</Value></Characteristic><Characteristic><Name>cost</Name><Value>-0.50</Value></Characteristic><Characteristic><Name>note</Name><Value></Value></Characteristic></Object>
<Object><ID>9007199254740993</ID></Object>
</Template>
</vl:VNETList>
