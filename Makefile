# `make test` is what CI runs. `.ci/run` installs the system packages that it needs.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c

# Real-Kafka tests mostly wait, so more of them than there are cores can run at once.
KAFKA_TEST_THREADS ?= 4

KAFKA_VERSIONS ?= 2.8.2 3.9.2 4.4.0

# Every tracked shell script, whatever its name.
SCRIPTS = $(shell git grep -lE '^(\#!.*sh$$|\# shellcheck shell=)' -- ':!*.md' ':!*.rs')

.PHONY: test packages lint lint-examples test-quick test-kafka test-versions test-examples test-openapi test-deploy bench soak e2e

test: packages lint lint-examples test-quick test-kafka test-examples test-openapi test-deploy

packages:
	@.ci/packages

lint:
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cargo clippy --locked --test '*' -- --deny warnings
	cargo clippy --locked --no-default-features -- --deny warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- --deny warnings
	PATH=$$(.ci/install-tools cargo-deny shellcheck ruff mypy); \
	cargo deny --locked check licenses sources; \
	shellcheck --external-sources $(SCRIPTS); \
	ruff check --no-cache; \
	ruff format --no-cache --check

lint-examples:
	tests/examples/lint

# Needs no Java and no network.
test-quick:
	cargo test --locked

test-kafka:
	cargo test --locked --test kafka -- --test-threads $(KAFKA_TEST_THREADS)

# The main job, a restart with gaps and a recreated topic, on old and new brokers.
test-versions:
	tests/versions $(KAFKA_VERSIONS)

test-examples:
	cargo test --locked --test examples

test-openapi:
	tests/openapi/run

test-deploy:
	deploy/check
	PATH=$$(.ci/install-tools); cargo test --locked --test monitoring -- --ignored

# ROWS narrows it, as in `make bench ROWS=headline`.
bench:
	cargo bench --locked --bench compare -- $(ROWS)

# The fault run, for longer. PILLION_SOAK_SEED replays a schedule.
soak:
	PILLION_SOAK_SECONDS=$${PILLION_SOAK_SECONDS:-1800} cargo test --locked --test kafka membership::faults -- --nocapture

e2e:
	tests/e2e/run
