//! The one statement that compares a node's cursor, inserts its rows and moves the cursor.

use super::schema::for_table;
use crate::config::Postgres;
use crate::cursors::RemoteCursor;
use crate::deliver::outbound::OutboundEvent;
use crate::event::headers_json;
use crate::log::Position;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error};

const INSERT: &str = include_str!("insert.sql");

/// The statement for one node's destination.
pub(super) struct Insert<'a> {
    statement: String,
    node: &'a str,
    destination: &'a str,
    ledger_id: i64,
}

pub(super) struct Inserted {
    /// False if the database had another cursor, in which case no row was inserted.
    pub was_expected: bool,
    /// What the database has now. It is the default if the database has never had a row from this node.
    pub cursor: RemoteCursor,
}

impl<'a> Insert<'a> {
    pub fn new(
        target: &Postgres,
        with_ordering_key: bool,
        node: &'a str,
        destination: &'a str,
        ledger_id: u32,
    ) -> Self {
        let statement = if with_ordering_key { INSERT } else { &INSERT.replace(", ordering_key", "") };
        Self { statement: for_table(statement, target), node, destination, ledger_id: ledger_id.into() }
    }

    pub async fn run(
        &self,
        client: &Client,
        events: &[Arc<OutboundEvent>],
        expected: RemoteCursor,
        next: Position,
    ) -> Result<Inserted, Error> {
        // Nodes that insert the same events take their locks in the same order, and so cannot deadlock.
        let mut rows = Vec::from_iter(events.iter().map(|event| (event.key(), &**event, event.delivery())));
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        // PostgreSQL's text cannot hold a zero byte.
        let text = |text: &Option<String>| text.as_ref().map(|text| text.replace('\0', "\u{FFFD}"));
        let time = |us: i64| SystemTime::UNIX_EPOCH + Duration::from_micros(us.max(0) as u64);
        macro_rules! column {
            ($row:pat => $value:expr) => {
                &Vec::from_iter(rows.iter().map(|$row| $value))
            };
        }
        let parameters: [(&(dyn ToSql + Sync), Type); 21] = [
            (&self.node, Type::TEXT),
            (&self.destination, Type::TEXT),
            (&self.ledger_id, Type::INT8),
            (&expected.position.epoch.to_string(), Type::TEXT),
            (&(expected.position.offset as i64), Type::INT8),
            (&time(expected.version), Type::TIMESTAMPTZ),
            (&next.epoch.to_string(), Type::TEXT),
            (&(next.offset as i64), Type::INT8),
            (column!((_, event, _) => event.ordering_key.as_deref()), Type::TEXT_ARRAY),
            (column!((key, ..) => key), Type::TEXT_ARRAY),
            (column!((.., delivery) => delivery.source), Type::TEXT_ARRAY),
            (column!((.., delivery) => delivery.provider), Type::TEXT_ARRAY),
            (column!((_, event, _) => text(&event.id)), Type::TEXT_ARRAY),
            (column!((_, event, _) => text(&event.kind)), Type::TEXT_ARRAY),
            (column!((.., delivery) => time(delivery.received_at_us)), Type::TIMESTAMPTZ_ARRAY),
            (column!((.., delivery) => delivery.target), Type::TEXT_ARRAY),
            (column!((.., delivery) => headers_json(delivery)), Type::TEXT_ARRAY),
            (column!((.., delivery) => delivery.body), Type::BYTEA_ARRAY),
            (column!((_, event, _) => event.offset() as i64), Type::INT8_ARRAY),
            (column!((_, event, _) => event.entry.repeat_of.map(|offset| offset as i64)), Type::INT8_ARRAY),
            (column!((_, event, _) => event.signed_key()), Type::TEXT_ARRAY),
        ];
        let row = client.query_typed_one(&self.statement, &parameters).await?;
        let updated_at = row.try_get::<_, SystemTime>("updated_at")?.duration_since(SystemTime::UNIX_EPOCH);
        let position = Position {
            epoch: row.try_get::<_, &str>("epoch")?.parse().unwrap_or_default(),
            offset: row.try_get::<_, i64>("log_offset")? as u64,
        };
        Ok(Inserted {
            was_expected: row.try_get("was_expected")?,
            cursor: RemoteCursor { position, version: updated_at.unwrap_or_default().as_micros() as i64 },
        })
    }
}
