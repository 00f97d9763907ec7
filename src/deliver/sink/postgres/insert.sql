-- $1 to $3 say whose cursor it is, $4 to $6 what the node expects it to be, and $7 and $8 where it moves to.
-- A cursor that is missing counts as one that has never moved.
WITH theirs AS (
    SELECT epoch, log_offset, updated_at FROM hooklog_inbox_cursors
    WHERE node = $1 AND destination = $2 AND ledger_id = $3 FOR UPDATE
), unexpected AS (
    SELECT * FROM (
        SELECT * FROM theirs UNION ALL SELECT repeat('0', 16), 0, 'epoch' WHERE NOT EXISTS (SELECT FROM theirs)
    ) AS found
    WHERE (epoch, log_offset) <> ($4, $5) OR updated_at < $6
), inserted AS (
    INSERT INTO hooklog_inbox
        (key, source, provider, id, type, received_at, path, headers, body, node, log_offset, repeat_of, signed_key, ordering_key)
    SELECT key, source, provider, id, type, received_at, path, headers::jsonb, body, $1, log_offset, repeat_of, signed_key, ordering_key
    FROM unnest($9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)
        AS batch (ordering_key, key, source, provider, id, type, received_at, path, headers, body, log_offset, repeat_of, signed_key)
    WHERE NOT EXISTS (SELECT FROM unexpected)
        -- ON CONFLICT alone would wait for a worker that has claimed the row. OFFSET 0 keeps this an index lookup.
        AND NOT EXISTS (SELECT FROM hooklog_inbox AS stored WHERE stored.key = batch.key OFFSET 0)
    ON CONFLICT (key) DO NOTHING
)
-- An unexpected cursor is written back as it is, because only a commit that has written waits for the standbys.
INSERT INTO hooklog_inbox_cursors (node, destination, ledger_id, epoch, log_offset, updated_at)
SELECT $1, $2, $3, coalesce(epoch, $7), coalesce(log_offset, $8),
    coalesce(updated_at, greatest(now(), $6 + interval '1 microsecond'))
FROM (SELECT) AS one LEFT JOIN unexpected ON true
ON CONFLICT (node, destination) DO UPDATE
SET ledger_id = $3, epoch = excluded.epoch, log_offset = excluded.log_offset, updated_at = excluded.updated_at
RETURNING NOT EXISTS (SELECT FROM unexpected) AS was_expected, epoch, log_offset, updated_at
