<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of a whole Kafka broker, for tests/support/broker.py. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tickgate</groupId>
  <artifactId>test-broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.4.0</version>
    </dependency>
    <!-- Kafka brings no logging binding, and is silent without one. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
