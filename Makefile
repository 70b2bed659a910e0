BIN := .venv/bin
KUNTUR := ../../$(BIN)/kuntur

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
	scripts/debian-packages.sh slurmctld slurmd slurm-client munge iproute2 nftables \
		nordugrid-arc-client nordugrid-arc-plugins-needed 'nordugrid-arc-plugins-arcrest?' \
		nordugrid-arc-arex time voms-clients xrootd-client xrootd-server xrootd-server-plugins monitoring-plugins-basic \
		openssh-client openssh-server squid zsh fish \
		slurmdbd mariadb-server slapd ldap-utils glue-schema krb5-kdc krb5-admin-server krb5-user krb5-pkinit krb5-gss-samples zookeeper \
		qemu-system-x86 busybox-static cpio mtools syslinux ansible-core puppet-agent systemd \
		chromium prometheus 'promtool?'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

docs: install
	$(BIN)/python -m kuntur.app.reference > docs/configuration.md

# GLIDEINWMS is a glideinWMS checkout, and ARC_TOOLS a folder with arc-up.sh. Without one, its comparisons are left out.
bench: .venv/installed-dev
	$(BIN)/python -m bench $(if $(GLIDEINWMS),--glideinwms "$(GLIDEINWMS)") \
		$(if $(ARC_TOOLS),--arc-tools "$(ARC_TOOLS)")
