//! Who holds the log back.

use super::{ConsumerFiles, DestinationCursor, StateError};
use crate::log::Folder;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::ops::Range;
use std::path::Path;

/// A reader that still needs the events from an offset on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Holder {
    /// Such as `consumer`.
    pub kind: String,
    pub name: String,
    pub needs_from: u64,
}

/// Every holder, the furthest behind first. It reads their files, so it blocks, and works with the server up or down.
/// After an error nothing may be pruned.
pub fn holders(data_dir: &Path) -> Result<Vec<Holder>, StateError> {
    let mut holders = Vec::new();
    for (name, consumer) in ConsumerFiles::new(data_dir).load_each()? {
        holders.push(Holder { kind: "consumer".into(), name, needs_from: consumer?.position.offset + 1 });
    }
    holders.extend(DestinationCursor::holders(data_dir)?);
    holders.sort_by_key(|holder| holder.needs_from);
    Ok(holders)
}

/// The holders that need any of `offsets`, which begin at the log's first event, each with the first that it needs.
pub fn holders_of(data_dir: &Path, offsets: Range<u64>) -> Result<Vec<Holder>, StateError> {
    let needing = holders(data_dir)?.into_iter().filter(|holder| holder.needs_from < offsets.end);
    Ok(needing.map(|holder| Holder { needs_from: holder.needs_from.max(offsets.start), ..holder }).collect())
}

/// Keeps a new or rewound cursor from landing in what is being pruned. Pruning holds it from [`holders`] until the new
/// start of the log is published; whoever moves a cursor back holds it from reading that start until it has saved.
#[derive(Debug)]
pub struct HoldersLock {
    _folder: File,
}

impl HoldersLock {
    /// Blocks. It locks the log's folder, which is there even when the disk has no room for another.
    pub fn acquire(data_dir: &Path) -> Result<Self, StateError> {
        let path = Folder::of_log(data_dir).path().to_owned();
        let locked = File::open(&path).and_then(|folder| folder.lock().map(|()| Self { _folder: folder }));
        locked.map_err(|error| StateError::Io { path, error })
    }

    /// `None` if the lock cannot be had at once.
    pub fn try_acquire(data_dir: &Path) -> Option<Self> {
        let folder = File::open(Folder::of_log(data_dir).path()).ok()?;
        folder.try_lock().ok().map(|()| Self { _folder: folder })
    }
}
