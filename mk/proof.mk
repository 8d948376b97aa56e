CURATOR_PACKAGES := default-jdk-headless libcurator-recipes-java libcurator-discovery-java \
  libslf4j-java libnetty-java procps
TEST_PACKAGES += $(CURATOR_PACKAGES)
