-- Times are milliseconds since 1970. Columns named `sealed_*` are encrypted.

CREATE TABLE keys (
    name TEXT PRIMARY KEY,
    sealed_key {bytes} NOT NULL
);

-- It has one row.
CREATE TABLE installation (
    -- Why no broker may serve from this database, or empty.
    closed TEXT NOT NULL,
    -- In hex. Empty until the first recovery.
    sealed_epoch TEXT NOT NULL,
    -- Filled for a moment, to see that a disk has room again.
    probe TEXT NOT NULL
);
INSERT INTO installation VALUES ('', '', '');

CREATE TABLE tenants (
    tenant TEXT PRIMARY KEY,
    version BIGINT NOT NULL,
    bundle TEXT NOT NULL,
    events BIGINT NOT NULL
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
    -- The agent's, or empty for a runtime's own.
    digest TEXT NOT NULL,
    PRIMARY KEY (tenant, certificate)
);
CREATE INDEX identities_by_digest ON identities (tenant, digest, expires);
CREATE INDEX identities_by_expiry ON identities (tenant, expires);

-- Definitions that runtimes are asked to attest, though no run needs them.
CREATE TABLE summons (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (tenant, digest)
);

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
    label BIGINT NOT NULL,
    -- What it rests on, each between spaces. A change to one of them sets `flagged`.
    targets TEXT NOT NULL,
    flagged BIGINT NOT NULL,
    -- When its wait ends, or 0.
    due BIGINT NOT NULL,
    -- For a gateway's run, keyed hashes of who called and of what they asked. Otherwise empty.
    caller TEXT NOT NULL,
    action TEXT NOT NULL,
    touched BIGINT NOT NULL,
    rejections BIGINT NOT NULL,
    PRIMARY KEY (tenant, run)
);
CREATE INDEX runs_by_age ON runs (tenant, created, run);
CREATE INDEX runs_by_person ON runs (tenant, person, created, run);
CREATE INDEX runs_to_claim ON runs (tenant, digest, created) WHERE status IN ('queued', 'running');
CREATE INDEX runs_alive ON runs (tenant) WHERE status IN ('queued', 'running', 'waiting');
CREATE INDEX runs_flagged ON runs (tenant, created, run) WHERE flagged = 1;
CREATE INDEX runs_by_caller ON runs (tenant, caller, label, touched) WHERE caller <> '';
CREATE INDEX runs_rejected ON runs (tenant, caller, touched) WHERE caller <> '' AND rejections > 0;
CREATE INDEX runs_by_action ON runs (tenant, action, created) WHERE action <> '';
CREATE INDEX runs_due ON runs (due) WHERE due > 0;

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
){clustered};

CREATE TABLE ledger (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    entry {bytes} NOT NULL,
    sealed_private {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
-- The run comes first, so that no planner takes this index to find an id.
CREATE INDEX ledger_by_run ON ledger (run, tenant);

-- Entries that have no place in the log yet.
CREATE TABLE unsequenced (
    arrival {serial},
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    -- The search terms that its public part does not give, as a JSON list.
    terms TEXT NOT NULL
);
CREATE INDEX unsequenced_by_tenant ON unsequenced (tenant, arrival);

CREATE TABLE log (
    tenant TEXT NOT NULL,
    position BIGINT NOT NULL,
    id TEXT NOT NULL,
    at BIGINT NOT NULL,
    -- The latest `at` up to here.
    latest BIGINT NOT NULL,
    -- In hex, the hashes of its leaf and of each subtree that it completes.
    nodes TEXT NOT NULL,
    PRIMARY KEY (tenant, position),
    UNIQUE (tenant, id)
);
CREATE INDEX log_by_time ON log (tenant, latest, position);

CREATE TABLE log_terms (
    tenant TEXT NOT NULL,
    term BIGINT NOT NULL,
    position BIGINT NOT NULL,
    -- The run whose data it is made from, or empty.
    erased_with TEXT NOT NULL,
    PRIMARY KEY (tenant, term, position)
){clustered};
CREATE INDEX log_terms_by_run ON log_terms (tenant, erased_with) WHERE erased_with <> '';

CREATE TABLE log_heads (
    tenant TEXT PRIMARY KEY,
    size BIGINT NOT NULL,
    sealed_head {bytes} NOT NULL
);

CREATE TABLE holds (
    tenant TEXT NOT NULL,
    -- Empty for everyone.
    person TEXT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, person)
);

CREATE TABLE sessions (
    -- The hash of the browser's cookie.
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    expires BIGINT NOT NULL,
    sealed_token {bytes} NOT NULL
);
CREATE INDEX sessions_by_person ON sessions (tenant, person, expires);
CREATE INDEX sessions_by_expiry ON sessions (expires);

CREATE TABLE waits (
    tenant TEXT NOT NULL,
    wait TEXT NOT NULL,
    run TEXT NOT NULL,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    created BIGINT NOT NULL,
    -- The people and roles that it concerns, each between spaces.
    audience TEXT NOT NULL,
    sealed_wait {bytes} NOT NULL,
    -- From 0, for the riskiest, to 1000.
    rank BIGINT NOT NULL,
    PRIMARY KEY (tenant, wait)
);
CREATE INDEX waits_by_run ON waits (tenant, run);
CREATE INDEX waits_pending ON waits (tenant, rank, created, wait) WHERE status = 'pending';

CREATE TABLE entitlements (
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    version BIGINT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, person)
);

CREATE TABLE standing (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    version BIGINT NOT NULL,
    person TEXT NOT NULL,
    watch TEXT NOT NULL,
    targets TEXT NOT NULL,
    revoked BIGINT NOT NULL,
    due BIGINT NOT NULL,
    sealed_standing {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE UNIQUE INDEX standing_by_watch ON standing (tenant, watch) WHERE watch <> '' AND revoked = 0;
CREATE INDEX standing_due ON standing (due) WHERE due > 0;

CREATE TABLE revocations (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    target TEXT NOT NULL,
    -- One of `final`, `liftable`, `momentary` and `lifted`.
    state TEXT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX revocations_in_force ON revocations (tenant, target) WHERE state <> 'lifted';
CREATE INDEX revocations_by_state ON revocations (state, tenant, id);

CREATE TABLE feed (
    tenant TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    published BIGINT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, sequence)
);

CREATE TABLE alerts (
    arrival {serial},
    tenant TEXT NOT NULL,
    record {bytes} NOT NULL
);
CREATE INDEX alerts_by_arrival ON alerts (tenant, arrival);

CREATE TABLE deliveries (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    webhook TEXT NOT NULL,
    due BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, id, webhook)
);
CREATE INDEX deliveries_due ON deliveries (webhook, due);

CREATE TABLE secrets (
    tenant TEXT NOT NULL,
    -- A person, or `admin` or `service`.
    owner TEXT NOT NULL,
    service TEXT NOT NULL,
    -- New each time that somebody sets it.
    generation TEXT NOT NULL,
    version BIGINT NOT NULL,
    -- Until when one broker is refreshing it.
    held BIGINT NOT NULL,
    sealed_secret {bytes} NOT NULL,
    PRIMARY KEY (tenant, owner, service)
);

CREATE TABLE leases (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    service TEXT NOT NULL,
    -- Its run, step and slot.
    call TEXT NOT NULL,
    -- One of `opening`, `active` and `ending`.
    state TEXT NOT NULL,
    -- When it is next cleaned up, whatever its state.
    due BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    sealed_lease {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX leases_by_call ON leases (tenant, call);
CREATE INDEX leases_due ON leases (due);

CREATE TABLE release_requests (
    tenant TEXT NOT NULL,
    -- Names the definition, and the release that it would follow.
    step TEXT NOT NULL,
    person TEXT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (tenant, step, person)
);

-- How a definition's calls of a capability went: in all, and on each resource.
CREATE TABLE experience (
    tenant TEXT NOT NULL,
    subject TEXT NOT NULL,
    -- For a resource, the successes in a row that count.
    successes BIGINT NOT NULL,
    -- When `trouble` last changed, or for a resource `successes` last grew.
    changed BIGINT NOT NULL,
    trouble BIGINT NOT NULL,
    largest BIGINT NOT NULL,
    PRIMARY KEY (tenant, subject)
);

-- Memories and artifacts, under the key of the run that kept them.
CREATE TABLE items (
    tenant TEXT NOT NULL,
    -- A keyed hash of its person, its space and what finds it.
    slot TEXT NOT NULL,
    label BIGINT NOT NULL,
    id TEXT NOT NULL,
    person TEXT NOT NULL,
    run TEXT NOT NULL,
    -- Every run of its lineage, each between spaces.
    sources TEXT NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    sealed_item {bytes} NOT NULL,
    sealed_content {bytes} NOT NULL,
    PRIMARY KEY (tenant, slot, label)
);
CREATE INDEX items_by_id ON items (tenant, id);
CREATE INDEX items_by_person ON items (tenant, person, created, id, label);
CREATE INDEX items_by_expiry ON items (expires);
