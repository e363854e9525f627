<ivy-module version="2.0">
  <info organisation="hourscore" module="hadoop-daemons"/>
  <dependencies defaultconfmapping="default->master,runtime" defaultconf="default">
    <dependency org="org.apache.hadoop" name="hadoop-common" rev="3.5.0"/>
    <dependency org="org.apache.hadoop" name="hadoop-hdfs" rev="3.5.0"/>
    <dependency org="org.apache.hadoop" name="hadoop-hdfs-client" rev="3.5.0"/>
    <dependency org="org.apache.hadoop" name="hadoop-yarn-server-resourcemanager" rev="3.5.0"/>
    <dependency org="org.apache.hadoop" name="hadoop-yarn-server-nodemanager" rev="3.5.0"/>
    <dependency org="org.apache.hadoop" name="hadoop-yarn-server-timelineservice" rev="3.5.0"/>
  </dependencies>
</ivy-module>
