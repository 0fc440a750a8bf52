# Every target sets up what it needs. Only Python 3.11 or later and make have to be there.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
TREE := .build/tree

export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# Tests and benchmarks start many processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo test lint types imports pytest test-slow fleet test-hosts conformance fuzz install-check lock tree
.PHONY: models zoo prior bench bench-quick bench-report bench-kernels bench-serving bench-carry-over bench-bf16
.PHONY: bench-export bench-torch bench-cluster bench-service bench-search bench-log bench-sizes bench-scaling bench-memory
.PHONY: bench-bounded bench-pruned bench-startup bench-cliffs bench-operators test-processed
.PHONY: test-libraries bench-libraries bench-trees
.NOTPARALLEL:  # Timings need the machine to themselves.

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-17s %s\n", $$1, $$2 }'

setup: $(READY) ## Install Tilewright and the development tools in .venv

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(READY): pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock --editable .
	@touch $@

demo: $(READY) ## Tune a text encoder for a minute within an error of 5%, and time it beside ONNX Runtime
	$(BIN)/python examples/demo.py


# Checks

test: lint types imports pytest ## Run ruff, mypy, import-linter and pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(READY) tree
	cd $(TREE) && "$(abspath $(BIN))/mypy" --config-file "$(CURDIR)/pyproject.toml" $(or $(ONLY),-p tilewright)

imports: $(READY) tree
	cd $(TREE) && "$(abspath $(BIN))/lint-imports" "$(CURDIR)/pyproject.toml" --no-cache

pytest: $(READY)
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

# mypy and import-linter do not follow pyproject.toml's package-dir table, so they get the installed shape in links.
tree:
	@mkdir -p $(TREE)/tilewright
	@for path in tilewright/* compiler db tuner; do ln -sfn "$(CURDIR)/$$path" $(TREE)/tilewright/$${path##*/}; done
	@find -L $(TREE)/tilewright -maxdepth 1 -type l -exec rm {} +

test-slow: $(READY) ## Run the tests that take too long for `make test`
	$(BIN)/python -m pytest --numprocesses 2 -m slow $(ARGS)

fleet: $(READY) ## Tune over two targets through a killed worker, a partition and a restart (root and iproute2)
	$(BIN)/python -m pytest tests/fleet/fleet_faults.py

test-hosts: $(READY) ## Run a cluster across network namespaces, with a partition (root and iproute2)
	$(BIN)/python -m pytest tests/cluster/across_hosts.py

conformance: $(READY) ## Run all of ONNX's node tests, and rewrite docs/operators.md
	$(BIN)/python tests/conformance/report.py

SEED := $(shell date +%s)
GRAPHS ?= 1000
DEPTH ?= 25
SEEDS ?= $(SEED):$(shell expr $(SEED) + $(GRAPHS))
fuzz: $(READY) ## Check new random graphs against ONNX Runtime, and new random schedules (SEED= repeats a run; GRAPHS=, DEPTH=)
	@echo "SEED=$(SEED)"
	cd tests && TILEWRIGHT_VERIFY=1 "$(abspath $(BIN))/python" -m fuzz $(SEEDS) $(ARGS)
	FUZZ_DEPTH=$(DEPTH) $(BIN)/python -m pytest --numprocesses 2 --hypothesis-profile fuzz --hypothesis-seed $(SEED) -m '' \
		tests/lower/test_schedules_agree.py tests/lower/test_narrow_products.py

install-check: $(READY) ## Install the last commit from a wheel and from git, and run an example with each
	sh tools/check_install.sh "$(abspath $(BIN))/python"

# Development takes XGBoost's small wheel, without its GPU libraries.
lock: ## Move requirements.lock to the newest versions
	$(PYTHON) -m venv --clear .build/lock
	.build/lock/bin/python -m pip install --quiet '.[dev]'
	{ echo '# The versions that development and CI use. Written by `make lock`.'; \
	  .build/lock/bin/python -m pip freeze --exclude tilewright | sed 's/+cpu$$//; s/^xgboost=/xgboost-cpu=/; /^nvidia-/d'; } > requirements.lock


# Benchmarks

MODELS ?= minilm minilm_int8 resnet50 mobilenet_v2 vit_base distilgpt2 whisper_tiny_encoder lstm dcgan piper
THREADS ?= 1 2
BUDGET ?= 3m
FOLDER ?= .build/models
RESULTS ?= .build/results/$(shell git describe --always --dirty 2>/dev/null)
ZOO_FOLDER ?= .build/zoo
EXPORTER ?= .build/exporter
PLACES = --folder $(FOLDER) --zoo $(ZOO_FOLDER) --results $(RESULTS)

models: $(MODELS:%=$(FOLDER)/%.npz) ## Download and export the reference models (1 GB)

# PyTorch is large and only exports models, so it gets an environment of its own, and only when a model is missing.
$(FOLDER)/%.npz:
	@$(MAKE) --no-print-directory $(EXPORTER)/.ready
	$(EXPORTER)/bin/python benchmarks/make_models.py $(FOLDER) $*

$(ZOO_FOLDER)/%.0.npz:
	@$(MAKE) --no-print-directory $(EXPORTER)/.ready
	$(EXPORTER)/bin/python benchmarks/zoo.py $(ZOO_FOLDER) $*

$(EXPORTER)/.ready: benchmarks/requirements.txt
	$(PYTHON) -m venv $(EXPORTER)
	$(EXPORTER)/bin/python -m pip install --quiet --requirement $<
	@touch $@

zoo: $(READY) $(EXPORTER)/.ready ## Export models of more families (3 GB), and compare them with ONNX Runtime (ZOO=names)
	$(EXPORTER)/bin/python benchmarks/zoo.py $(ZOO_FOLDER) $(ZOO)
	$(BIN)/python benchmarks/check_zoo.py $(ZOO_FOLDER) $(ZOO)

# Without their dependencies, OpenVINO and NNCF have no telemetry.
OPENVINO := openvino==2026.5.1
$(VENV)/.peers: $(READY)
	$(BIN)/python -m pip install --quiet --no-deps $(OPENVINO)
	@touch $@

$(EXPORTER)/.samples: $(EXPORTER)/.ready benchmarks/samples.txt
	$(EXPORTER)/bin/python -m pip install --quiet --requirement benchmarks/samples.txt
	$(EXPORTER)/bin/python -m pip install --quiet --no-deps $(OPENVINO) nncf==3.4.0 gensim==4.4.0
	@touch $@

$(FOLDER)/%.nncf.xml: $(FOLDER)/%.npz
	@$(MAKE) --no-print-directory $(EXPORTER)/.samples
	$(EXPORTER)/bin/python benchmarks/make_samples.py $(FOLDER) $*
	$(EXPORTER)/bin/python benchmarks/make_int8_peers.py $(FOLDER) $*

BOUNDED ?= minilm resnet50 vit_base whisper_tiny_encoder
bench-bounded: $(VENV)/.peers $(BOUNDED:%=$(FOLDER)/%.npz) $(BOUNDED:%=$(FOLDER)/%.nncf.xml) ## Tune within an error of 0.05, beside the peers' int8 and bfloat16 (30 minutes; needs espeak-ng)
	$(BIN)/python benchmarks/bounded.py --models $(BOUNDED) --folder $(FOLDER) --results $(RESULTS) $(ARGS)

bench-pruned: $(READY) $(FOLDER)/minilm.npz $(FOLDER)/vit_base.npz ## Measure transformers with 90% zeros beside themselves dense
	$(BIN)/python benchmarks/pruned.py --folder $(FOLDER) --results $(RESULTS) $(ARGS)

bench-startup: $(READY) models ## Measure process start to first answer beside ONNX Runtime
	$(BIN)/python benchmarks/startup.py --folder $(FOLDER) $(ARGS)

bench-cliffs: $(READY) ## Measure small models of kinds that are slow in other engines
	$(BIN)/python benchmarks/cliffs.py $(ARGS)

bench-operators: $(READY) ## Measure every operator family and its odd shapes beside ONNX Runtime
	$(BIN)/python benchmarks/operators.py $(ARGS)

bench: $(VENV)/.peers models $(if $(PYTORCH),$(EXPORTER)/.ready) ## Measure the reference models beside ONNX Runtime and OpenVINO (MODELS=, THREADS=, BUDGET=, PYTORCH=1)
	$(BIN)/python benchmarks/reference.py --models $(MODELS) --threads $(THREADS) --budget $(BUDGET) \
		--folder $(FOLDER) --results $(RESULTS) --keep-logs $(if $(PYTORCH),--pytorch $(EXPORTER)/bin/python) $(ARGS)

test-processed: $(READY) models ## Take the reference models through ONNX Runtime's optimizers and quantizers
	TILEWRIGHT_MODELS=$(FOLDER) $(BIN)/python -m pytest -m slow tests/frontend/test_processed_models.py

bench-quick: ## The same for three models, in five minutes
	@$(MAKE) --no-print-directory bench MODELS='minilm resnet50 mobilenet_v2' THREADS=1 BUDGET=30s RESULTS=$(RESULTS)-quick

bench-report: $(READY) ## Print the saved results of `make bench`, and draw docs/performance.svg
	$(BIN)/python benchmarks/reference.py --report --results $(RESULTS) --chart docs/performance.svg

bench-kernels: $(READY) ## Measure the machine's limits, and single products and convolutions beside BLAS and ONNX Runtime
	$(BIN)/python benchmarks/kernel_table.py --results $(RESULTS) $(ARGS)

bench-serving: $(READY) $(FOLDER)/minilm.npz $(FOLDER)/mobilenet_v2.npz $(ZOO_FOLDER)/smollm2.0.npz ## Measure tail latency, concurrent callers, mixed lengths and token generation
	$(BIN)/python benchmarks/serving.py $(PLACES) $(ARGS)

UNPROFILED := distilbert convnext_seeded efficientnet_seeded segformer_seeded swin_seeded
bench-carry-over: $(READY) $(FOLDER)/minilm.npz $(UNPROFILED:%=$(ZOO_FOLDER)/%.0.npz) ## Measure other models, at batch sizes 1 and 8
	$(BIN)/python benchmarks/carry_over.py $(PLACES) $(ARGS)

ROUNDED := minilm resnet50 vit_base distilgpt2
bench-bf16: $(READY) $(ROUNDED:%=$(FOLDER)/%.npz) ## Measure the speed and the error of precision="bf16"
	$(BIN)/python benchmarks/carry_over.py --bf16 --cases $(ROUNDED) $(PLACES) $(ARGS)

prior: $(READY) ## Measure schedules of many kernels, and train the shipped cost model on them (12 minutes)
	$(BIN)/python benchmarks/search_collect.py $(ARGS)
	$(BIN)/python benchmarks/search_train.py

SMALL := minilm mobilenet_v2 dcgan lstm minilm_int8
bench-search: $(READY) $(SMALL:%=$(FOLDER)/%.npz) ## Replay the search strategies, then measure whole jobs and borrowing (35 minutes)
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/tuning_jobs.py --results $(RESULTS)/tuning --models $(FOLDER)/minilm.onnx $(FOLDER)/mobilenet_v2.onnx \
		--small-models $(SMALL:%=$(FOLDER)/%.onnx) $(ARGS)
	$(BIN)/python benchmarks/borrowing.py

bench-log: $(READY) ## Measure lookups, queries, export and import on a log of 1,000,000 trials (3 GB of disk)
	$(BIN)/python benchmarks/log_scale.py $(ARGS)

bench-cluster: $(READY) $(FOLDER)/minilm.npz ## Measure what a trial costs the coordinator of a cluster
	$(BIN)/python benchmarks/coordinator.py $(FOLDER)/minilm.onnx $(ARGS)

bench-service: $(READY) ## Load the service's lookup route
	$(BIN)/python benchmarks/service_load.py $(ARGS)

bench-export: $(READY) $(FOLDER)/resnet50.npz $(FOLDER)/minilm.npz ## Measure exported models from C beside Python
	$(BIN)/python benchmarks/exported.py --folder $(FOLDER) --results $(RESULTS) $(ARGS)

bench-torch: $(READY) ## Measure the back end of torch.compile beside eager PyTorch and Inductor (needs g++)
	$(BIN)/python -m pip install --quiet --requirement benchmarks/requirements.txt
	$(BIN)/python benchmarks/torch_compile.py --results $(RESULTS) $(ARGS)

# These libraries pin versions of their own.
LIBRARIES ?= .build/libraries
$(LIBRARIES)/.ready: pyproject.toml
	$(PYTHON) -m venv $(LIBRARIES)
	$(LIBRARIES)/bin/python -m pip install --quiet --editable . pytest hypothesis onnxruntime fastembed sentence-transformers \
		optimum-onnx rapidocr-onnxruntime skl2onnx onnxmltools lightgbm
	@touch $@

test-libraries: $(LIBRARIES)/.ready ## Run real libraries through install(), and real classical pipelines
	$(LIBRARIES)/bin/python -m pytest -m slow tests/sources/test_libraries.py $(ARGS)

bench-libraries: $(LIBRARIES)/.ready ## Measure fastembed, sentence-transformers and RapidOCR, end to end
	$(LIBRARIES)/bin/python benchmarks/libraries.py $(ARGS)

bench-trees: $(LIBRARIES)/.ready ## Measure random forests and boosted trees beside ONNX Runtime
	$(LIBRARIES)/bin/python benchmarks/trees.py $(ARGS)

PEERS_READY := $(EXPORTER)/.genai
$(PEERS_READY): $(EXPORTER)/.ready
	$(EXPORTER)/bin/python -m pip install --quiet onnxruntime-genai==0.18.0
	@touch $@

.PHONY: test-generation bench-generation
test-generation: $(READY) $(PEERS_READY) ## Compare tiny decoders with onnxruntime-genai and Transformers
	TILEWRIGHT_PEERS="$(abspath $(EXPORTER))/bin/python" $(BIN)/python -m pytest -m slow tests/generation $(ARGS)

bench-generation: $(READY) $(PEERS_READY) ## Measure text generation beside onnxruntime-genai (DECODERS=its builder's folders)
	$(BIN)/python benchmarks/generation.py $(DECODERS) --peer $(EXPORTER)/bin/python $(ARGS)

bench-sizes: $(READY) $(FOLDER)/minilm.npz ## Measure minilm compiled without shapes beside static compiles
	$(BIN)/python benchmarks/free_sizes.py $(FOLDER)/minilm.onnx $(ARGS)

bench-scaling: $(READY) ## Measure compile time and memory at 1,000 and 10,000 nodes
	$(BIN)/python benchmarks/scaling.py $(ARGS)

bench-memory: $(READY) $(FOLDER)/mobilenet_v2.npz ## Measure memory over 10,000 runs and 200 compiles
	$(BIN)/python benchmarks/endurance.py $(FOLDER)/mobilenet_v2.onnx $(ARGS)
