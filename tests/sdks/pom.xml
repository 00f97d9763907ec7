<!-- The providers' own SDKs that only Maven has, which `make sdk-check` copies into .deps/sdks/jars. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>hooklog</groupId>
  <artifactId>sdk-check</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>com.github.wechatpay-apiv3</groupId>
      <artifactId>wechatpay-java-core</artifactId>
      <version>0.2.17</version>
    </dependency>
    <!-- The SDK would warn that it has no logger. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-nop</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
