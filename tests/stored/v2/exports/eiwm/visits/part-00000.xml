<?xml version="1.0" encoding="UTF-8"?>
<vl:VNETList xmlns:vl="http://www.aveva.com/VNET/List" xmlns="http://www.aveva.com/VNET/eiwm">
<Template>
<ID>visits/part-00000.xml</ID>
<Object><ID>north</ID><Characteristic><Name>minutes</Name><Value>5</Value></Characteristic></Object>
<Object><ID>north</ID><Characteristic><Name>minutes</Name><Value>5</Value></Characteristic></Object>
<Object><ID>in/out</ID></Object>
</Template>
</vl:VNETList>
