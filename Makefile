BUILD ?= build
CFLAGS ?= -O2 -g
PACKAGES := libuv jansson hiredis openssl
ALL_CFLAGS := -std=c11 -D_GNU_SOURCE -Icore -fPIC -fvisibility=hidden -pthread -Wall -Wextra -Wshadow \
  $(shell pkg-config --cflags lua5.4 $(PACKAGES)) $(CFLAGS)
LIBS := -Wl,--as-needed -lzookeeper_st $(shell pkg-config --libs $(PACKAGES)) -lm -pthread

SOURCES := $(filter-out core/host/%,$(wildcard core/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)

all: $(BUILD)/tenure.so

# nodelete: the control thread outlives any one Lua state.
$(BUILD)/tenure.so: $(OBJECTS)
	$(CC) -shared -Wl,-z,nodelete $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

-include $(OBJECTS:.o=.d)
-include mk/*.mk
