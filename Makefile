# A thin front for CMake. PRESET is one of CMakePresets.json: default, cpu or separate.
PRESET ?= default
JOBS ?= $(shell nproc)

.PHONY: build python wheel test test-wheel test-python test-models test-install test-reports test-long demo bench bench-cuda install lint format bundle clean

build:
	@scripts/install-packages build
	cmake --preset $(PRESET)
	cmake --build build --parallel $(JOBS) $(if $(TARGET),--target $(TARGET))

test: build
	@scripts/install-packages test
	ctest --test-dir build --output-on-failure --parallel $(JOBS)

# The package, in build/python. PYTHON may name an interpreter that has what it needs.
python: build
	@scripts/install-packages python
	python=$$(scripts/python-env torch) && cmake -B build -DOVERSPILL_PYTHON=ON -DPython_EXECUTABLE="$$python"
	cmake --build build --parallel $(JOBS) --target _core

test-python: python
	python=$$(scripts/python-env torch) && "$$python" -m pytest -q tests/python

# The same with the models at their full sizes, and the samples.
test-models: python
	python=$$(scripts/python-env torch) && "$$python" -m pytest -q -rP --full tests/python

# In dist/. CUDA may be 12 or 13, and is by default the one on the path.
wheel:
	@scripts/install-packages build && scripts/install-packages wheel
	packaging/make-wheel $(CUDA)

# The newest wheel beside PyTorch, where no compiler, toolkit or library of ours can be reached.
test-wheel:
	@scripts/install-packages wheel
	tests/wheel "$$(ls -t dist/*.whl | head -n 1)" "$$(scripts/python-env torch)"

# The README's example, from the last commit's git URL.
test-install:
	tests/python/installed

# The report in headless Chromium, the trace in Holistic Trace Analysis, and events in TensorBoard.
test-reports: build
	@scripts/install-packages browser
	python=$$(scripts/python-env test) && "$$python" -m pytest -q -p no:cacheprovider tests/reports

# Each source on its own, many more orders of the stand-in's streams and more kills, then sanitizers.
test-long: PRESET = separate
test-long: build
	OVERSPILL_SIM_ORDERS=300 ctest --test-dir build --output-on-failure -R cuda_sim
	OVERSPILL_KILLS=50 build/bin/overspill-tests -tc='*killed again and again*'
	cmake --preset asan && cmake --build build-asan --parallel $(JOBS)
	ctest --test-dir build-asan --output-on-failure --parallel $(JOBS)
	cmake --preset tsan && cmake --build build-tsan --parallel $(JOBS)
	ctest --test-dir build-tsan --output-on-failure -R runtime

demo: TARGET = overspill
demo: build
	@scripts/install-packages demo
	@scripts/demo

bench: python
	@scripts/install-packages test
	build/bin/overspill-bench predictions
	build/bin/overspill-bench budgets
	build/bin/overspill-bench scaling
	build/bin/overspill-bench profiling
	python=$$(scripts/python-env torch) && "$$python" bench/versus --out build/bench && \
	  "$$python" bench/preparation --overspill build/bin/overspill && \
	  "$$python" bench/endurance.py build/bin/overspill && \
	  "$$python" bench/ranks.py build/bin/overspill && \
	  PYTHONPATH=build/python "$$python" bench/large_sets.py build/bin/overspill && \
	  PYTHONPATH=build/python "$$python" bench/front_end.py && \
	  PYTHONPATH=build/python "$$python" bench/gradient_errors.py && \
	  PYTHONPATH=build/python "$$python" bench/wrapping.py && \
	  PYTHONPATH=build/python "$$python" bench/volumes_and_points.py && \
	  PYTHONPATH=build/python "$$python" bench/slabs.py && \
	  PYTHONPATH=build/python "$$python" bench/architectures

# Counts for each CUDA kernel and step, beside PyTorch's. It needs nvcc, but no GPU.
bench-cuda: python
	python=$$(scripts/python-env torch) && PYTHONPATH=build/python "$$python" bench/counts

install: build
	cmake --install build $(if $(PREFIX),--prefix $(PREFIX))

lint:
	@scripts/install-packages build && scripts/install-packages python && scripts/install-packages lint
	scripts/lint --jobs $(JOBS)

format:
	@scripts/install-packages lint
	scripts/lint --fix

bundle: build
	@scripts/install-packages bundle
	scripts/make-bundle

clean:
	rm -rf build build-asan build-tsan
