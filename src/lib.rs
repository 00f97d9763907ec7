//! hooklog receives webhooks, proves who sent them, drops the retries and appends each event to a durable log.
//!
//! Modules are listed from the top layer down, and imports point only downwards.

pub mod cli;

pub mod server;

pub mod admin;

pub mod deliver;

pub mod event;
pub mod load;

pub mod shard;

pub mod services;

pub mod admit;

pub mod commit;
pub mod cursors;
pub mod rejects;

pub mod config;

pub mod dedup;
pub mod provider;

pub mod http;
pub mod log;

pub mod background;
pub mod logging;
pub mod metrics;
pub mod uring;
