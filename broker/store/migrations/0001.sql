-- Times are milliseconds since 1970. Columns named `sealed_*` are encrypted.

CREATE TABLE keys (
    name TEXT PRIMARY KEY,
    sealed_key {bytes} NOT NULL
);

CREATE TABLE tenants (
    tenant TEXT PRIMARY KEY,
    version BIGINT NOT NULL,
    bundle TEXT NOT NULL
);

CREATE TABLE artifacts (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    content {bytes} NOT NULL,
    PRIMARY KEY (tenant, digest)
);

CREATE TABLE releases (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, digest)
);

CREATE TABLE agents (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE identities (
    tenant TEXT NOT NULL,
    certificate TEXT NOT NULL,
    expires BIGINT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, certificate)
);
CREATE INDEX identities_by_expiry ON identities (tenant, expires);

CREATE TABLE people (
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    sealed_key {bytes} NOT NULL,
    sealed_subject {bytes} NOT NULL,
    PRIMARY KEY (tenant, person)
);

CREATE TABLE runs (
    tenant TEXT NOT NULL,
    run TEXT NOT NULL,
    person TEXT NOT NULL,
    purpose TEXT NOT NULL,
    digest TEXT NOT NULL,
    replay_version BIGINT NOT NULL,
    created BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status TEXT NOT NULL,
    claim BIGINT NOT NULL,
    holder TEXT NOT NULL,
    claim_expires BIGINT NOT NULL,
    sealed_key {bytes} NOT NULL,
    sealed_charter {bytes} NOT NULL,
    sealed_state {bytes} NOT NULL,
    PRIMARY KEY (tenant, run)
);
CREATE INDEX runs_by_age ON runs (tenant, created, run);
CREATE INDEX runs_by_person ON runs (tenant, person, created, run);
CREATE INDEX runs_to_claim ON runs (tenant, digest, created) WHERE status IN ('queued', 'running');

-- Apart from `runs`, so that a large input is not rewritten at every step.
CREATE TABLE run_starts (
    tenant TEXT NOT NULL,
    run TEXT NOT NULL,
    sealed_start {bytes} NOT NULL,
    PRIMARY KEY (tenant, run)
);

CREATE TABLE calls (
    tenant TEXT NOT NULL,
    run TEXT NOT NULL,
    step BIGINT NOT NULL,
    slot TEXT NOT NULL,
    sealed_call {bytes} NOT NULL,
    PRIMARY KEY (tenant, run, step, slot)
);

CREATE TABLE journal (
    tenant TEXT NOT NULL,
    run TEXT NOT NULL,
    step BIGINT NOT NULL,
    sealed_entry {bytes} NOT NULL,
    PRIMARY KEY (tenant, run, step)
);

CREATE TABLE totals (
    tenant TEXT NOT NULL,
    counter TEXT NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (tenant, counter)
);

CREATE TABLE ledger (
    arrival {serial},
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    entry {bytes} NOT NULL,
    sealed_private {bytes} NOT NULL,
    UNIQUE (tenant, id)
);
CREATE INDEX ledger_by_arrival ON ledger (tenant, arrival);
