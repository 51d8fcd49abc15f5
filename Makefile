.DEFAULT_GOAL := help
.PHONY: help venv check generate test demo image dist lock simulate soak upgrade compatibility bench
.NOTPARALLEL:

BIN := .venv/bin
VENV := .venv/.installed
RELEASED := a6f9561
OLDEST_KUBERNETES := 1.31
TRIAL_RELEASE := VERSION=0.0.0-rc.1 IMAGE_NAME=localhost/trial/onset
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11.5 --custom-compile-command 'make lock'

export ONSET_CACHE ?= /var/cache/onset
export PATH := $(ONSET_CACHE)/bin:$(PATH):/usr/sbin
# Or boto3, short of credentials, would ask the cloud's metadata service.
export AWS_EC2_METADATA_DISABLED := true
# So that a seed of the simulation takes the same course each time.
export PYTHONHASHSEED := 0
# The tests start Python hundreds of times, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

# A cluster of the user's own needs our image only if it is to be loaded there.
CLUSTER := $(if $(ONSET_E2E_KUBECONFIG),,cluster)
IMAGE := $(if $(CLUSTER)$(ONSET_E2E_LOAD),image)
FRESH_CLUSTER := ONSET_E2E_KUBECONFIG= ONSET_KEEP_CLUSTER= e2e/with-cluster
# In a variable, because make runs a line that names $(MAKE) even under --dry-run.
CHECK_WITHOUT_SIMULATION := $(MAKE) --no-print-directory check CHECK_OPTIONS="--ignore tests/simulation"

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: $(VENV) ## Show each kind of trigger firing on a real cluster
	e2e/install $(CLUSTER) $(IMAGE) servers
	$(if $(IMAGE),e2e/build-image)
	e2e/with-cluster $(BIN)/python -m e2e.demo

check: $(VENV) ## Lint, check types and run the quick tests; needs no cluster and no root
	@test ! -e operator/__init__.py || { echo "operator/__init__.py hides Python's own operator module: delete it"; exit 1; }
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tools.generate --check
	$(BIN)/python -m pytest tests -n 2 -m "not servers and not exhaustive" $(CHECK_OPTIONS)

test: $(VENV) ## Run every check, the tests against real servers, the demo and the cluster scenarios
	e2e/together '$(CHECK_WITHOUT_SIMULATION)' \
		'e2e/install $(CLUSTER) $(IMAGE) stores browser $(if $(IMAGE),&& e2e/build-image)'
	e2e/together '$(BIN)/python -m pytest tests -n 2 -m servers --ignore tests/stores -p no:cacheprovider' \
		'e2e/test-stores $(if $(IMAGE),dist/image.tar)'
	e2e/with-cluster e2e/scenarios nice $(BIN)/python -m pytest tests/simulation -m "not exhaustive" -q -p no:cacheprovider

simulate: $(VENV) ## Run the fault simulation on many seeds (SEEDS=200), or 100,000 events under 1,000 kills (LONG=1)
	$(if $(LONG),,$(BIN)/python -m pytest tests/simulation -n 2 -m exhaustive)
	$(BIN)/python -m tests.simulation.$(if $(LONG),long_storm,storm $(SEEDS))

soak: $(VENV) ## Send 4,100 events through a real API server under 150 random kills
	e2e/install $(CLUSTER) $(IMAGE)
	$(if $(IMAGE),e2e/build-image)
	e2e/with-cluster $(BIN)/python -m e2e.soak

upgrade: $(VENV) ## Upgrade from the last release while files arrive, on the local cluster
	e2e/install cluster image servers
	e2e/build-image $(RELEASED)
	e2e/build-image
	e2e/with-cluster $(BIN)/python -m e2e.upgrade $(RELEASED)

compatibility: $(VENV) ## Install a release, sync with a real Argo CD, and run the scenarios on the oldest Kubernetes that Onset supports
	e2e/install cluster image gitops browser
	e2e/build-image
	$(TRIAL_RELEASE) $(BIN)/python -m tools.dist
	$(TRIAL_RELEASE) $(FRESH_CLUSTER) $(BIN)/python -m pytest e2e/release
	$(FRESH_CLUSTER) $(BIN)/python -m pytest e2e/compatibility --durations 5
	ONSET_KUBERNETES=$(OLDEST_KUBERNETES) $(FRESH_CLUSTER) e2e/scenarios

bench: $(VENV) ## Measure, each figure beside its baseline (ONLY="burst latency" RUNS=3)
	e2e/install cluster image servers
	e2e/build-image
	$(BIN)/python -m e2e.bench $(if $(RUNS),--runs $(RUNS)) $(ONLY)

image: ## Write dist/image.tar, an OCI archive of localhost/onset:dev
	e2e/build-image

dist: $(VENV) ## Write the wheel, image, chart and install.yaml (VERSION=1.2.3 IMAGE_NAME=registry.example/onset)
	@$(BIN)/python -m tools.dist

generate: $(VENV) ## Rewrite the generated files
	$(BIN)/python -m tools.generate

lock: | $(BIN)/uv ## Bring requirements/*.txt in line with pyproject.toml; UPGRADE=1 takes the newest versions
	$(LOCK) $(if $(UPGRADE),--upgrade) -o requirements/runtime.txt pyproject.toml
	$(LOCK) $(if $(UPGRADE),--upgrade) -o requirements/dev.txt -c requirements/runtime.txt \
		pyproject.toml --group dev requirements/dev.in requirements/build.in
	$(LOCK) -o requirements/build.txt -c requirements/dev.txt requirements/build.in

venv: $(VENV) ## Create or update .venv from the locked versions

$(VENV): pyproject.toml requirements/dev.txt | $(BIN)/pip
	$(BIN)/pip install -qq --no-deps -r requirements/dev.txt
	$(BIN)/pip install -qq --no-deps --no-build-isolation --editable .
	@$(BIN)/pip check || { echo "requirements/ is behind pyproject.toml: run 'make lock'"; exit 1; }
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install -qq -c requirements/dev.txt uv

$(BIN)/pip:
	e2e/create-venv
