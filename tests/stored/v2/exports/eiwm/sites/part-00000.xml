<?xml version="1.0" encoding="UTF-8"?>
<vl:VNETList xmlns:vl="http://www.aveva.com/VNET/List" xmlns="http://www.aveva.com/VNET/eiwm">
<Template>
<ID>sites/part-00000.xml</ID>
<Object><ID>north</ID><Characteristic><Name>opened</Name><Value>2020-02-29</Value></Characteristic><Characteristic><Name>is_open</Name><Value>true</Value></Characteristic><Characteristic><Name>badge</Name><Value>\x00ff</Value></Characteristic></Object>
<Object><ID>in/out</ID><Characteristic><Name>opened</Name><Value>1999-12-31</Value></Characteristic><Characteristic><Name>is_open</Name><Value>false</Value></Characteristic></Object>
</Template>
</vl:VNETList>
