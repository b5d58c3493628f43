# A thin front for Meson. `make` needs the packages that `sudo make deps` installs.

# For instance: make test BUILD=build-asan MESON_FLAGS=-Db_sanitize=address,undefined
BUILD = build
MESON_FLAGS =
E2E_FLAGS =
SPACE = $(BUILD)/space
SUITES = scripts/test-unit '$(strip scripts/test-e2e $(E2E_FLAGS))'

# Under sudo, the checkout's owner builds, so that a later plain `make` can still write there.
OWNER = $(shell stat -c %u $(firstword $(wildcard $(BUILD)) .))
ifeq ($(shell id -u):$(OWNER),0:$(SUDO_UID))
AS_OWNER = setpriv --reuid $(SUDO_UID) --regid $(SUDO_GID) --init-groups --reset-env
endif

.PHONY: all deps quickstart test-programs test test-all lint clean

all: $(BUILD)/build.ninja
	$(AS_OWNER) ninja -C $(BUILD)

$(BUILD)/build.ninja:
	@command -v meson >/dev/null || { echo 'meson is missing; run `sudo make deps`' >&2; exit 1; }
	$(AS_OWNER) meson setup $(BUILD) $(MESON_FLAGS)

deps:
	scripts/deps build

quickstart: deps
	$(MAKE) --no-print-directory all
	$(SPACE) up --detach
	env -u E2B_API_URL $(SPACE) run -- python3 -c 'print("Hello from a sandbox:", 6 * 7)' </dev/null
	@echo "To point E2B's SDKs at Space, set these variables:"
	@$(SPACE) env

test-programs:
	scripts/deps build test
	$(MAKE) --no-print-directory all
	$(AS_OWNER) ninja -C $(BUILD) meson-test-prereq

test: test-programs
	SPACE_BUILD=$(BUILD) scripts/tally $(SUITES)

test-all: test-programs
	SPACE_BUILD=$(BUILD) scripts/tally $(SUITES) 'scripts/test-e2e --wide' \
		scripts/test-python scripts/test-lab

lint:
	scripts/deps build test lint
	$(MAKE) --no-print-directory $(BUILD)/build.ninja
	SPACE_BUILD=$(BUILD) scripts/lint

clean:
	rm -rf $(BUILD) $(BUILD)-*/
