//! Where the log's readers are. All of it lives in the data folder's `cursors`, and can be read with the server down.

mod consumer;
mod consumer_files;
mod destination;
mod dispositions;
mod holders;
mod partition;
mod state;

pub use consumer::Consumer;
pub use consumer_files::{ConsumerFiles, SavedConsumer, SharedCommits};
pub use destination::{
    DeadLetter, DestinationCursor, Failures, FilterInForce, PinId, PinnedSend, RemoteCursor, StartingPoint,
    Undelivered, count, only,
};
pub use dispositions::{Disposition, DispositionArchive};
pub use holders::{Holder, HoldersLock, holders, holders_of};
pub use partition::Partition;
pub use state::{FOLDER_NAME, StateError, StateFolder};
