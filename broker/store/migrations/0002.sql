-- The tenant that was set up first, whose `iss` is the broker's own. It has one row at most.
CREATE TABLE first_tenant (
    one BIGINT PRIMARY KEY,
    tenant TEXT NOT NULL
);
INSERT INTO first_tenant (one, tenant)
SELECT 1, tenant FROM tenants
ORDER BY COALESCE((SELECT MIN(at) FROM log WHERE log.tenant = tenants.tenant), 9000000000000000), tenant LIMIT 1;

-- A pseudonym is random. Erasing a person deletes their row, so nothing leads to it again.
CREATE TABLE pseudonyms (
    tenant TEXT NOT NULL,
    -- A keyed hash of the issuer and the subject. In format 1 it was the pseudonym itself.
    lookup TEXT NOT NULL,
    person TEXT NOT NULL,
    PRIMARY KEY (tenant, lookup)
){clustered};
CREATE INDEX pseudonyms_by_person ON pseudonyms (tenant, person);
INSERT INTO pseudonyms (tenant, lookup, person)
SELECT tenant, person, person FROM (
    SELECT tenant, person FROM people
    UNION SELECT tenant, person FROM entitlements
    UNION SELECT tenant, SUBSTR(target, LENGTH(target) - 38) FROM revocations
        WHERE target LIKE 'subject:%' OR target LIKE 'connection:%/%'
) AS known;

-- The ledger entries whose private part is a reason that somebody typed.
CREATE TABLE reasons (
    tenant TEXT NOT NULL,
    entry TEXT NOT NULL,
    -- Names the revocation or the legal hold.
    explains TEXT NOT NULL,
    -- People, or empty.
    about TEXT NOT NULL,
    author TEXT NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (tenant, entry)
);
CREATE INDEX reasons_by_what_they_explain ON reasons (tenant, explains);

-- Keyed hashes of the ids of erased runs, so that none starts a second run.
CREATE TABLE erased_ids (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (tenant, id)
){clustered};
ALTER TABLE feed ADD COLUMN revocation TEXT NOT NULL DEFAULT '';
ALTER TABLE alerts ADD COLUMN run TEXT NOT NULL DEFAULT '';
CREATE INDEX alerts_by_run ON alerts (tenant, run);

-- The highest class of data that a user's outside agent has been given, at any gateway.
CREATE TABLE labels (
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    -- A keyed hash of the OAuth client. Empty stands for every client.
    client TEXT NOT NULL,
    label BIGINT NOT NULL,
    PRIMARY KEY (tenant, person, client)
){clustered};
INSERT INTO labels (tenant, person, client, label)
SELECT tenant, person, '', MAX(label) FROM runs
WHERE caller <> '' AND touched > {now} - 86400000 GROUP BY tenant, person;
DROP INDEX runs_by_caller;

-- What each gateway has let a user's outside agent read. It is reset with the label.
CREATE TABLE caller_lineages (
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    client TEXT NOT NULL,
    -- Of the record, so that each is stored once.
    digest TEXT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, person, client, digest)
);

-- When an outside agent last acted on each resource and service.
CREATE TABLE gateway_actions (
    tenant TEXT NOT NULL,
    -- A keyed hash of the caller, and of the resource or service.
    scope TEXT NOT NULL,
    at BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (tenant, scope)
){clustered};
CREATE INDEX gateway_actions_by_expiry ON gateway_actions (expires);

-- The latest run for a deliberate repeat at a gateway, or for a group of near-duplicate calls.
CREATE TABLE gateway_repeats (
    tenant TEXT NOT NULL,
    -- A keyed hash: of the call without its repeat, as in `runs`, or of what the near-duplicates share.
    action TEXT NOT NULL,
    run TEXT NOT NULL,
    PRIMARY KEY (tenant, action)
){clustered};
CREATE INDEX gateway_repeats_by_run ON gateway_repeats (tenant, run);

CREATE TABLE rejections (
    tenant TEXT NOT NULL,
    -- A keyed hash of an operation and a resource.
    scope TEXT NOT NULL,
    expires BIGINT NOT NULL,
    -- The approvers that the rejected call needed.
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, scope)
){clustered};
CREATE INDEX rejections_by_expiry ON rejections (expires);

-- A slot can now hold several items of one class, so the table gets another primary key.
ALTER TABLE items RENAME TO items_of_format_1;
CREATE TABLE items (
    tenant TEXT NOT NULL,
    slot TEXT NOT NULL,
    label BIGINT NOT NULL,
    id TEXT NOT NULL,
    person TEXT NOT NULL,
    run TEXT NOT NULL,
    sources TEXT NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    sealed_item {bytes} NOT NULL,
    -- Empty once the item is forgotten.
    sealed_content {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
INSERT INTO items SELECT * FROM items_of_format_1;
DROP TABLE items_of_format_1;
CREATE INDEX items_by_slot ON items (tenant, slot, created);
CREATE INDEX items_by_person ON items (tenant, person, created, id, label);
CREATE INDEX items_by_expiry ON items (expires);

-- The notes that a later one replaced. Their content is still in their runs, where `forget` must find it.
CREATE TABLE replaced_items (
    tenant TEXT NOT NULL,
    successor TEXT NOT NULL,
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (tenant, successor, id)
){clustered};
CREATE INDEX replaced_items_by_run ON replaced_items (tenant, run);

-- What else a person's tokens call them: a `sub` that is not their subject, or an email address.
CREATE TABLE aliases (
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    -- A keyed hash, as in `pseudonyms`.
    lookup TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- Another pseudonym that they had before this name was known to be theirs, or empty.
    former TEXT NOT NULL,
    PRIMARY KEY (tenant, person, lookup)
){clustered};
CREATE INDEX aliases_by_lookup ON aliases (tenant, lookup);

-- The content of process agents' archives, compressed. The digest is of a piece before compression.
CREATE TABLE pieces (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    content {bytes} NOT NULL,
    PRIMARY KEY (tenant, digest)
);
ALTER TABLE runs ADD COLUMN is_process BIGINT NOT NULL DEFAULT 0;
ALTER TABLE summons ADD COLUMN is_process BIGINT NOT NULL DEFAULT 0;

-- The gateway's name, for a call through one.
ALTER TABLE runs ADD COLUMN gateway TEXT NOT NULL DEFAULT '';

-- What ledger entries call a run whose id its user chose. Otherwise empty.
ALTER TABLE runs ADD COLUMN alias TEXT NOT NULL DEFAULT '';
CREATE INDEX runs_by_alias ON runs (tenant, alias) WHERE alias <> '';
-- With `touched` in any index, PostgreSQL would add to all of them at each step of a run.
DROP INDEX runs_rejected;
CREATE INDEX runs_rejected ON runs (tenant, caller) WHERE caller <> '' AND rejections > 0;
-- A grant names its lease. Only those of format 1 are found by `call`.
DROP INDEX leases_by_call;

-- The entries of one transaction, until they have their places in the log.
CREATE TABLE pending (
    arrival {serial},
    tenant TEXT NOT NULL,
    entries BIGINT NOT NULL,
    content {bytes} NOT NULL
);
CREATE INDEX pending_by_tenant ON pending (tenant, arrival);

CREATE TABLE segments (
    tenant TEXT NOT NULL,
    -- Of its first entry.
    position BIGINT NOT NULL,
    entries BIGINT NOT NULL,
    -- The latest time of any entry up to its end.
    latest BIGINT NOT NULL,
    content {bytes} NOT NULL,
    PRIMARY KEY (tenant, position)
);
CREATE INDEX segments_by_time ON segments (tenant, latest, position);

CREATE TABLE tiles (
    tenant TEXT NOT NULL,
    level BIGINT NOT NULL,
    tile BIGINT NOT NULL,
    hashes {bytes} NOT NULL,
    PRIMARY KEY (tenant, level, tile)
);

CREATE TABLE postings (
    tenant TEXT NOT NULL,
    block BIGINT NOT NULL,
    part BIGINT NOT NULL,
    version BIGINT NOT NULL,
    content {bytes} NOT NULL,
    PRIMARY KEY (tenant, block, part)
);

CREATE TABLE private_parts (
    tenant TEXT NOT NULL,
    entry TEXT NOT NULL,
    -- The search terms that are erased with its run.
    terms {bytes} NOT NULL,
    -- Empty if it has none, or that has been erased.
    sealed_part {bytes} NOT NULL,
    PRIMARY KEY (tenant, entry)
);

-- The long texts of a run's records, under that run's key.
CREATE TABLE payloads (
    tenant TEXT NOT NULL,
    -- A hash of the text under the same key.
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    -- The payload that it is a difference from, or empty. A gateway's may be another run's.
    base TEXT NOT NULL,
    -- A keyed hash that is the same for the requests of one conversation, or empty.
    thread TEXT NOT NULL,
    created BIGINT NOT NULL,
    sealed_delta {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX payloads_by_run ON payloads (tenant, run);
CREATE INDEX payloads_by_base ON payloads (tenant, base) WHERE base <> '';
CREATE INDEX payloads_by_thread ON payloads (tenant, thread, created) WHERE thread <> '';

-- The broker moves what these hold into the tables above, and then drops them.
ALTER TABLE ledger RENAME TO old_ledger;
ALTER TABLE unsequenced RENAME TO old_unsequenced;
ALTER TABLE log RENAME TO old_log;
ALTER TABLE log_terms RENAME TO old_log_terms;
CREATE TABLE old_terms_by_position (
    tenant TEXT NOT NULL,
    position BIGINT NOT NULL,
    term BIGINT NOT NULL,
    PRIMARY KEY (tenant, position, term)
){clustered};

-- With `status`, counting live runs reads none of their rows.
DROP INDEX runs_alive;
CREATE INDEX runs_alive ON runs (tenant, status) WHERE status IN ('queued', 'running', 'waiting');

-- `totals` is only read from now on.
CREATE TABLE total_groups (
    tenant TEXT NOT NULL,
    id {bytes} NOT NULL,
    -- For each total, eight bytes that name it and eight of its amount.
    amounts {bytes} NOT NULL,
    -- The end of the last time slot that a broker has booked to charge them.
    booked_until BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, id)
){clustered};

-- A request held only a digest, which no reviewer can read. Its entry stays in the ledger.
DROP TABLE release_requests;
CREATE TABLE proposals (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    expires BIGINT NOT NULL,
    record {bytes} NOT NULL,
    -- The installation, as it was submitted. Empty for a lift.
    content {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX proposals_by_expiry ON proposals (expires);

-- The root keys after the first. It has one row.
CREATE TABLE generations (
    fingerprints TEXT NOT NULL,
    -- The one that seals, where the first root key is 0.
    active BIGINT NOT NULL
);
INSERT INTO generations VALUES ('', 0);

-- The brokers that have seen a new root key published, and have not read it yet.
CREATE TABLE laggards (
    broker TEXT PRIMARY KEY,
    problem TEXT NOT NULL,
    noted BIGINT NOT NULL
);

CREATE TABLE cosignatures (
    tenant TEXT NOT NULL,
    -- A hash of its address.
    witness TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    size BIGINT NOT NULL,
    note TEXT NOT NULL,
    PRIMARY KEY (tenant, witness)
);

CREATE INDEX waits_by_age ON waits (tenant, created, wait);

-- The runs that may have a call whose outcome a person must settle. The broker deletes those that have none.
CREATE TABLE unsettled (
    tenant TEXT NOT NULL,
    run TEXT NOT NULL,
    -- The run's version when it was last found to have one. Any other number until then.
    checked BIGINT NOT NULL,
    PRIMARY KEY (tenant, run)
){clustered};
INSERT INTO unsettled (tenant, run, checked) SELECT tenant, run, 0 FROM runs WHERE status IN ('running', 'waiting', 'failed');

-- The live runs and standing delegations that rested on a revocation's target when it was made.
CREATE TABLE revoked_work (
    tenant TEXT NOT NULL,
    revocation TEXT NOT NULL,
    -- One of these two is empty.
    run TEXT NOT NULL,
    standing TEXT NOT NULL,
    PRIMARY KEY (tenant, revocation, run, standing)
){clustered};
CREATE INDEX revoked_work_by_run ON revoked_work (tenant, run, standing);

-- Each attested key, with its latest identity, which may have expired.
CREATE TABLE workloads (
    tenant TEXT NOT NULL,
    workload TEXT NOT NULL,
    -- When a request last came from it.
    seen BIGINT NOT NULL,
    record {bytes} NOT NULL,
    PRIMARY KEY (tenant, workload)
);
CREATE INDEX workloads_by_contact ON workloads (tenant, seen);

-- The text of model calls that are in flight, under their runs' keys, for whoever follows those runs at any broker.
CREATE TABLE live_text (
    tenant TEXT NOT NULL,
    run TEXT NOT NULL,
    step BIGINT NOT NULL,
    -- In bytes of the step's text.
    start BIGINT NOT NULL,
    sealed_text {bytes} NOT NULL,
    PRIMARY KEY (tenant, run, step, start)
);
