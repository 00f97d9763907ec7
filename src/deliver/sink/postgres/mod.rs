//! An inbox table. One transaction compares this node's cursor, inserts a batch and moves the cursor.

mod check;
mod connection;
mod insert;
mod schema;

pub(in crate::deliver) use check::inspect;

use super::{describe, node_name};
use crate::config::{Destination, Postgres};
use crate::cursors::RemoteCursor;
use crate::deliver::batch::{Failure, FailureKind, OutboundBatch, SendResult};
use crate::deliver::outbound::OutboundEvent;
use crate::log::{Position, View};
use connection::{Connection, without_detail};
use insert::Insert;
use schema::Schema;
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The SQLSTATE classes that a row can cause: bad data, a constraint, a size limit, and an error raised by a trigger.
const ROW_ERROR_CLASSES: [&str; 4] = ["22", "23", "54", "P0"];
/// An upgrade that waits for its lock holds up the workers, so one that fails is not tried with every batch.
const UPGRADE_PAUSE: Duration = Duration::from_secs(10);

/// A destination's link to its database. It has one send at a time, and drops its connection after any error that is
/// not a row's.
#[derive(Default)]
pub(super) struct Session {
    open: Cell<Option<(Connection, Schema)>>,
    last_upgrade: Cell<Option<Instant>>,
}

impl Session {
    pub async fn send(
        &self,
        batch: &OutboundBatch,
        view: &View,
        target: &Postgres,
        destination: &Destination,
    ) -> anyhow::Result<SendResult> {
        let (connection, schema) = match self.open.take().filter(|(connection, _)| !connection.client.is_closed()) {
            Some((connection, schema)) if schema.takes_ordering_key => (connection, schema),
            // Once an operator has added the column, no row may go without its key. So until then, each batch looks.
            Some((connection, _)) => self.prepare(connection, target, destination).await?,
            None => self.prepare(Connection::open(target, destination.timeout).await?, target, destination).await?,
        };
        let node = node_name(&view.manifest);
        let mut inbox = Inbox {
            connection: &connection,
            insert: Insert::new(target, schema.takes_ordering_key, &node, &destination.name, batch.ledger_id),
            view,
            cursor: batch.stored.unwrap_or_default(),
        };
        let result = inbox.store(batch).await?;
        self.open.set(Some((connection, schema)));
        Ok(result)
    }

    /// Creates or upgrades the inbox. Where an upgrade fails, events go into the inbox as it is.
    async fn prepare(
        &self,
        connection: Connection,
        target: &Postgres,
        destination: &Destination,
    ) -> anyhow::Result<(Connection, Schema)> {
        let mut schema = Schema::read_or_create(&connection, target).await?;
        let last_upgrade = self.last_upgrade.get();
        if schema.manual_upgrade(target).is_empty() || last_upgrade.is_some_and(|at| at.elapsed() < UPGRADE_PAUSE) {
            return Ok((connection, schema));
        }
        self.last_upgrade.set(Some(Instant::now()));
        if let Some(upgrade) = schema.own_upgrade(target) {
            match connection.transaction(connection.client.batch_execute(&upgrade)).await? {
                Ok(()) => schema = Schema::read_or_create(&connection, target).await?,
                Err(error) => {
                    let error = &*describe(without_detail(error));
                    tracing::warn!(destination = destination.name, error, "cannot upgrade the inbox now");
                }
            }
        }
        let statements = schema.manual_upgrade(target).join(" ");
        if last_upgrade.is_none() && !statements.is_empty() {
            tracing::warn!(destination = destination.name, statements, "the inbox's owner should upgrade it");
        }
        Ok((connection, schema))
    }
}

/// The inbox during one send.
struct Inbox<'a> {
    connection: &'a Connection,
    insert: Insert<'a>,
    view: &'a View,
    /// What the database is expected to hold for this node.
    cursor: RemoteCursor,
}

/// What became of one transaction.
enum Attempt {
    Committed,
    Refused(Failure),
    /// Nothing went in, because the database is ahead of this node or has gone back in time.
    Unexpected(SendResult),
}

impl Inbox<'_> {
    /// A batch with a row that the table refuses goes in one row at a time, and leaves the cursor's position as it is.
    async fn store(&mut self, batch: &OutboundBatch) -> anyhow::Result<SendResult> {
        let stays = self.cursor.position;
        match self.commit(&batch.events, self.view.position_of(batch.through).unwrap_or_default()).await? {
            Attempt::Committed => return Ok(SendResult::Stored(vec![Ok(()); batch.events.len()], self.cursor)),
            Attempt::Unexpected(result) => return Ok(result),
            Attempt::Refused(failure) if batch.events.len() == 1 => return Ok(SendResult::Each(vec![Err(failure)])),
            Attempt::Refused(_) => {}
        }
        let mut outcomes = Vec::new();
        for one in batch.events.chunks(1) {
            outcomes.push(match self.commit(one, stays).await? {
                Attempt::Committed => Ok(()),
                Attempt::Refused(failure) => Err(failure),
                Attempt::Unexpected(result) => return Ok(result),
            });
        }
        let has_stored = outcomes.iter().any(Result::is_ok);
        Ok(if has_stored { SendResult::Stored(outcomes, self.cursor) } else { SendResult::Each(outcomes) })
    }

    async fn commit(&mut self, events: &[Arc<OutboundEvent>], next: Position) -> anyhow::Result<Attempt> {
        // The second turn overwrites a cursor that is about another history of the log.
        for _ in 0..2 {
            let request = self.insert.run(&self.connection.client, events, self.cursor, next);
            let inserted = match self.connection.transaction(request).await? {
                Ok(inserted) => inserted,
                Err(error) if is_about_row(&error) => {
                    return Ok(Attempt::Refused(FailureKind::Refused.because(describe(without_detail(error)))));
                }
                Err(error) => return Err(without_detail(error)),
            };
            self.cursor = inserted.cursor;
            if inserted.was_expected {
                return Ok(Attempt::Committed);
            } else if inserted.cursor == RemoteCursor::default() {
                return Ok(Attempt::Unexpected(SendResult::Emptied));
            } else if self.view.check(inserted.cursor.position).is_ok() {
                return Ok(Attempt::Unexpected(SendResult::Moved(inserted.cursor)));
            }
        }
        anyhow::bail!("another process moves this node's cursor; does a copy of its data folder run elsewhere?")
    }
}

fn is_about_row(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|code| ROW_ERROR_CLASSES.iter().any(|class| code.code().starts_with(class)))
}
