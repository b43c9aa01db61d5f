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

-- Keyed hashes of the chosen ids of erased runs, so that none starts a second run.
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

-- The latest run in which a gateway's caller repeated an action on purpose, or had one of some likeness wait.
CREATE TABLE gateway_repeats (
    tenant TEXT NOT NULL,
    -- As in `runs`, of the same call without the repeat. Or else the likeness.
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
