<?xml version="1.0" encoding="UTF-8"?>
<!-- Only gathers TensorFlow Java's jars. The program is compiled against them and PySpark's own. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>hourscore</groupId>
  <artifactId>tensorflow-java-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <tensorflow.version>1.1.0</tensorflow.version>
    <platform>linux-x86_64</platform>
  </properties>

  <profiles>
    <profile>
      <id>linux-arm</id>
      <activation><os><name>linux</name><arch>aarch64</arch></os></activation>
      <properties><platform>linux-arm64</platform></properties>
    </profile>
    <profile>
      <id>mac</id>
      <activation><os><family>mac</family><arch>aarch64</arch></os></activation>
      <properties><platform>macosx-arm64</platform></properties>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>org.tensorflow</groupId>
      <artifactId>tensorflow-core-api</artifactId>
      <version>${tensorflow.version}</version>
    </dependency>
    <dependency>
      <groupId>org.tensorflow</groupId>
      <artifactId>tensorflow-core-native</artifactId>
      <version>${tensorflow.version}</version>
      <classifier>${platform}</classifier>
    </dependency>
  </dependencies>

  <build>
    <defaultGoal>dependency:copy-dependencies</defaultGoal>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
