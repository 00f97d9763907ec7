//! Compaction, pruning and redaction. A running server does them itself; a command does the same while none runs.

pub(super) mod compaction;
mod outlook;
pub(super) mod pruning;
pub(super) mod redaction;

pub use compaction::{CompactionOutcome, CompactionStatus, compact_everything};
pub use outlook::RetentionStatus;
pub(super) use outlook::status;
pub use pruning::{PruneRequest, Pruning};
pub use redaction::{DestinationsAt, RedactRequest};

use super::{Admin, ApiError};
use crate::background;
use crate::commit::Handle;
use crate::log::upkeep::Upkeep;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

/// How often the background jobs look for work, and how long they wait after an error.
const CHECK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// On a busy host, compacting a segment can take minutes. A job that has waited this long for it interrupts it.
const INTERRUPT_AFTER: Duration = Duration::from_secs(3);

/// What a server's upkeep jobs share. They run one at a time.
#[derive(Default)]
pub(super) struct Jobs {
    lock: Arc<Mutex<()>>,
    /// Each job that has waited too long holds a clone.
    overdue: Arc<()>,
    compactor: parking_lot::Mutex<compaction::CompactorState>,
    retention: parking_lot::Mutex<pruning::RetentionState>,
}

impl Jobs {
    async fn wait_for_lock(&self) -> OwnedMutexGuard<()> {
        let mut lock = std::pin::pin!(self.lock.clone().lock_owned());
        if let Ok(guard) = tokio::time::timeout(INTERRUPT_AFTER, &mut lock).await {
            return guard;
        }
        let _overdue = self.overdue.clone();
        lock.await
    }

    fn is_another_overdue(&self) -> bool {
        Arc::strong_count(&self.overdue) > 1
    }
}

/// Starts the jobs that run as long as the server does.
pub(super) fn spawn_background_jobs(admin: &Arc<Admin>) {
    tokio::spawn(pruning::apply_retention(admin.clone()));
    tokio::spawn(compaction::compact_in_background(admin.clone()));
}

/// Runs a job to its end even if its caller goes away. Its thread is its own, so that stopping does not wait for it.
async fn run<T: Send + 'static>(
    admin: &Admin,
    job: impl FnOnce(&mut Upkeep<Handle>) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let guard = admin.upkeep.wait_for_lock().await;
    let (done, outcome) = oneshot::channel();
    let mut upkeep = Upkeep { disk: Arc::new(admin.log_folder.clone()), access: admin.services.committer.clone() };
    let work = move || {
        background::enter();
        let _ = done.send(job(&mut upkeep));
        drop(guard);
    };
    std::thread::Builder::new().name("upkeep".into()).spawn(work).map_err(ApiError::unavailable)?;
    outcome.await.map_err(ApiError::unavailable)?
}
