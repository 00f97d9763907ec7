//! Remembers which keys the log holds.
//!
//! A new event never touches the disk here. [`Recent`] holds the newest keys, and a [`Filter`] over all older ones
//! answers "never seen". The [`Indexer`] moves keys from the first to the [`Index`], which can always be rebuilt from
//! the log.

mod catch_up;
mod error;
mod filter;
mod index;
mod indexer;
mod key_table;
mod recent;
mod rocks;
mod store;

pub use error::{IndexError, StoreError};
pub use filter::Filter;
pub use index::Index;
pub use indexer::{FilterLimits, Indexer};
pub use key_table::KeyTable;
pub use recent::{IndexFlush, Recent};
pub use rocks::Rocks;
pub use store::{Interrupt, Seen, Store, StoreSize};
