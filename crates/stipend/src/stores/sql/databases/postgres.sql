-- The statements that are specific to PostgreSQL. See common.sql.
--
-- Settings last for one transaction, so this works through PgBouncer. Only the conditional write is
-- prepared, and the store does without it where that fails.

-- name: open
SELECT 1;

-- name: begin
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = {lock_ms};
SET LOCAL statement_timeout = {statement_ms};
SET LOCAL idle_in_transaction_session_timeout = {client_ms};

-- The weakest lock that allows an update. It does not block inserts with a foreign key to the user.
-- name: for_update
FOR NO KEY UPDATE

-- name: now
(date_part('epoch', clock_timestamp()) * 1000000)::bigint

-- This is constant during a statement, unlike `clock_timestamp()`, so the query can use an index.
-- name: now_for_records
(date_part('epoch', statement_timestamp()) * 1000000)::bigint

-- Two statements that write new states, if all rows have the states that were guessed and the
-- server's clock agrees with the time of the decision. A row that has expired is as good as none.
--
-- In: keys, guessed states, new states or null, their expiries, and the time of the decision.
-- Out: what it found, when it arrived, and the time once it had the rows. Unless it applied, also the
-- state of each row that exists.
--
-- The first locks its rows in order, and if it writes none its commit does not wait for the disk.
-- The second is quicker, but only changes one row that exists.
-- name: prepare_conditional_write
{begin}
PREPARE stipend_write_all_1 (text[], text[], text[], bigint[], bigint) AS
WITH found AS (
    SELECT sent.*, stored.state AS stored, stored.expires_at AS stored_until
    FROM unnest($1, $2, $3, $4) AS sent (name, guess, state, expires_at)
    LEFT JOIN LATERAL (
        SELECT state, expires_at FROM stipend_allowances WHERE name = sent.name {for_update}
    ) AS stored ON true
), verdict AS (
    SELECT is_as_guessed, has_writes, is_as_guessed AND {may_write} AS applies FROM (
        SELECT count(state) > 0 AS has_writes, bool_and(
            coalesce(stored, '') = guess OR guess = '' AND coalesce(stored_until, 0) <= $5
        ) AS is_as_guessed FROM found
    ) AS read
), changed AS (
    INSERT INTO stipend_allowances (name, state, expires_at) SELECT name, state, expires_at FROM found
    WHERE (SELECT applies FROM verdict) AND stored IS NOT NULL AND state IS NOT NULL
    ON CONFLICT (name) DO UPDATE SET state = excluded.state, expires_at = excluded.expires_at
), added AS (
    INSERT INTO stipend_allowances (name, state, expires_at) SELECT name, state, expires_at FROM found
    WHERE (SELECT applies FROM verdict) AND stored IS NULL AND state <> ''
)
SELECT CASE WHEN applies THEN 'applied' WHEN is_as_guessed THEN 'as guessed' ELSE 'changed' END,
    {arrival}::text, {now}::text,
    CASE WHEN NOT (applies AND has_writes) THEN set_config('synchronous_commit', 'off', true) END
FROM verdict
UNION ALL SELECT 'allowance', name, stored, NULL FROM found
WHERE NOT (SELECT applies FROM verdict) AND stored IS NOT NULL;

PREPARE stipend_write_one_1 (text[], text[], text[], bigint[], bigint) AS
WITH changed AS (
    UPDATE stipend_allowances SET state = $3[1], expires_at = $4[1]
    WHERE name = $1[1] AND (state = $2[1] OR $2[1] = '' AND expires_at <= $5) AND {may_write}
    RETURNING 1
)
SELECT CASE WHEN EXISTS (TABLE changed) THEN 'applied' ELSE 'changed' END, {arrival}::text, {now}::text
UNION ALL SELECT 'allowance', name, state FROM stipend_allowances
WHERE name = $1[1] AND NOT EXISTS (TABLE changed);
COMMIT;

-- name: may_write
$5 BETWEEN {arrival} - {max_lag} AND {now}
AND (SELECT version FROM stipend_schema WHERE id = 1) = {version}

-- name: arrival
{now_for_records}

-- In: `all` or `one`. One plan serves every batch, and must use the index even if the table was small
-- when it was made. Without `jit = off`, a table scan that it still had would be compiled each time.
-- name: conditional_write
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = {lock_ms};
SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL enable_seqscan = off;
SET LOCAL jit = off;
EXECUTE stipend_write_{rows}_1 ({keys}, {guesses}, {states}, {expiries}, {time});
COMMIT;

-- name: bytes
decode('{hex}', 'hex')

-- `IF NOT EXISTS` can fail when two processes run it at once, so take a lock ("stipend" in ASCII).
-- Half of each page stays free, so that an updated row stays on its page and needs no index update.
-- name: create_tables
SET LOCAL client_min_messages = warning;
SELECT pg_advisory_xact_lock(32497618527809124);
CREATE TABLE IF NOT EXISTS stipend_allowances (
    name text COLLATE "C" PRIMARY KEY,
    state text NOT NULL,
    expires_at bigint NOT NULL
) WITH (fillfactor = 50);
CREATE TABLE IF NOT EXISTS stipend_records (
    list bytea,
    name bytea,
    value bytea NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (list, name)
);
CREATE INDEX IF NOT EXISTS stipend_records_expiry ON stipend_records (expires_at);
CREATE TABLE IF NOT EXISTS stipend_schema (id integer PRIMARY KEY, version integer NOT NULL);
INSERT INTO stipend_schema VALUES (1, {version}) ON CONFLICT DO NOTHING;

-- name: default_schema
NULL

-- In: the quoted path of a table. Out, for each column: name, type, a unique index on it alone,
-- two unused values, and a note.
-- name: columns
SELECT a.attname,
    CASE
        WHEN t.typcategory <> 'S' THEN format_type(coalesce(nullif(t.typbasetype, 0), t.oid), NULL)
        WHEN current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII') THEN 'text'
        ELSE 'ascii text'
    END,
    (SELECT min(i.indexrelid::regclass::text) FROM pg_index i
     WHERE i.indrelid = a.attrelid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
        AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum),
    NULL, NULL,
    CASE WHEN row_security_active(a.attrelid) AND NOT coalesce((
        SELECT bool_or(p.polcmd IN ('*', 'r')) AND bool_or(p.polcmd IN ('*', 'w'))
        FROM pg_policy p, unnest(p.polroles) AS r (id)
        WHERE p.polrelid = a.attrelid AND p.polpermissive
            AND CASE WHEN r.id = 0 THEN true ELSE pg_has_role(r.id, 'USAGE') END
    ), false) THEN 'no policy' END
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attrelid = to_regclass({path}) AND a.attnum > 0 AND NOT a.attisdropped;

-- name: id_to_text
{id}::text

-- name: record_as_hex
encode(name, 'hex'), encode(value, 'hex')

-- name: prune_allowances
DELETE FROM stipend_allowances WHERE name = ANY (ARRAY(
    SELECT name FROM stipend_allowances WHERE {expired_in_step} FOR UPDATE SKIP LOCKED
));
