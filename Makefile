BIN := .venv/bin
KUNTUR := ../../$(BIN)/kuntur

TEST_PACKAGES := slurmctld slurmd slurm-client munge slurmdbd mariadb-server iproute2 nftables time \
	nordugrid-arc-client nordugrid-arc-plugins-needed 'nordugrid-arc-plugins-arcrest?' nordugrid-arc-arex voms-clients \
	xrootd-client xrootd-server xrootd-server-plugins openssh-client openssh-server squid \
	slapd ldap-utils glue-schema zookeeper krb5-kdc krb5-admin-server krb5-user krb5-pkinit krb5-gss-samples \
	qemu-system-x86 busybox-static cpio mtools syslinux ansible-core puppet-agent systemd \
	chromium prometheus 'promtool?' monitoring-plugins-basic zsh fish

.PHONY: install demo test bench docs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	scripts/install.sh .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	scripts/install.sh '.[dev]'
	@touch $@ .venv/installed

demo: install
	@rm -rf examples/pool/results
	cd examples/pool && $(KUNTUR) -c kuntur.toml run --down collatz.sub
	@echo; echo "The jobs' output, from examples/pool/results:"; cat examples/pool/results/*

test: .venv/installed-dev
	scripts/debian-packages.sh $(TEST_PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 6 --dist loadfile --no-loadscope-reorder

docs: install
	$(BIN)/python -m kuntur.app.reference > docs/configuration.md

# GLIDEINWMS is a glideinWMS checkout, and ARC_TOOLS a folder with arc-up.sh. Without one, its comparisons are left out.
bench: .venv/installed-dev
	$(BIN)/python -m bench $(if $(GLIDEINWMS),--glideinwms "$(GLIDEINWMS)") \
		$(if $(ARC_TOOLS),--arc-tools "$(ARC_TOOLS)")
