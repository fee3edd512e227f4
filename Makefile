# A thin front for CMake. PRESET is one of CMakePresets.json: default, cpu or ci.
PRESET ?= default
JOBS ?= $(shell nproc)

.PHONY: build test demo bench lint format bundle clean

build:
	@scripts/install-packages build
	cmake --preset $(PRESET)
	cmake --build build --parallel $(JOBS) $(if $(TARGET),--target $(TARGET))

test: build
	ctest --test-dir build --output-on-failure

demo: TARGET = overspill
demo: build
	@scripts/install-packages demo
	@scripts/demo

bench: build
	build/bin/overspill-bench

lint: build
	@scripts/install-packages lint
	scripts/lint --jobs $(JOBS)

format:
	@scripts/install-packages lint
	scripts/lint --fix

bundle: build
	@scripts/install-packages bundle
	scripts/make-bundle

clean:
	rm -rf build
