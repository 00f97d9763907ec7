//! The store, kept true to the log: checked and caught up at start, and rebuilt when it is damaged.

use super::catch_up::catch_up;
use super::{IndexError, Interrupt, KeyTable, Store, StoreError, StoreSize};
use crate::log::{Disk, Moment, View};
use parking_lot::RwLock;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

/// Long enough for an interrupted compaction to end. A rebuild is not waited for.
const CLOSE_PATIENCE: Duration = Duration::from_millis(200);

/// The keys of the log up to some offset, on disk.
///
/// The log is the truth, and this is only a copy. So whatever goes wrong with the store, the answer is to open it again
/// or to rebuild it, and until that has worked no caller is told that a key is absent.
pub struct Index {
    disk: Arc<dyn Disk>,
    state: RwLock<State>,
    covered_offset: AtomicU64,
    interrupt: Interrupt,
    is_closing: AtomicBool,
}

struct State {
    store: Box<dyn Store>,
    /// Set from when mending begins until it succeeds. Meanwhile a missing key proves nothing.
    unmended: Option<StoreError>,
    /// Lets two threads that met the same fault mend it once.
    times_mended: u64,
}

impl Index {
    /// Also returns the log's newest keys, which the store does not have yet.
    pub fn open(
        mut store: Box<dyn Store>,
        disk: Arc<dyn Disk>,
        view: &View,
        now: Moment,
    ) -> Result<(Self, KeyTable), IndexError> {
        let log = || (view.clone(), now);
        // Whatever keeps the store from opening, a rebuild mends it.
        let opened = store.open().and_then(|()| store.position()).map_err(|error| error.to_string());
        let trusted = opened.and_then(|at| view.check(at).map_err(|error| format!("it does not fit the log: {error}")));
        let caught_up = trusted.and_then(|()| match catch_up(&*store, &disk, &log) {
            Err(IndexError::Store(StoreError::Damaged(reason))) => Err(reason),
            result => Ok(result),
        });
        let (newest, _) = caught_up.unwrap_or_else(|reason| {
            tracing::warn!(reason, "discarding the index");
            store.reset()?;
            catch_up(&*store, &disk, &log)
        })?;
        let index = Self {
            disk,
            covered_offset: store.position()?.offset.into(),
            interrupt: store.interrupter(),
            is_closing: false.into(),
            state: RwLock::new(State { store, unmended: None, times_mended: 0 }),
        };
        Ok((index, newest))
    }

    /// Runs `operation`, and if it fails, mends the store and runs it once more. `log` gives the present state of the log.
    pub fn with_store<T>(
        &self,
        log: &dyn Fn() -> (View, Moment),
        operation: impl Fn(&dyn Store) -> Result<T, StoreError>,
    ) -> Result<T, IndexError> {
        let attempt = |state: &State| state.unmended.clone().map_or_else(|| operation(&*state.store), Err);
        let (error, times_mended) = {
            let state = self.state.read();
            match attempt(&state) {
                Ok(value) => return Ok(value),
                Err(error) => (error, state.times_mended),
            }
        };
        if self.is_closing.load(Ordering::Acquire) {
            return Err(error.into());
        }
        let mut state = self.state.write();
        if state.times_mended == times_mended {
            state.times_mended += 1;
            state.unmended = Some(error.clone());
            self.mend(&mut state, error, log)?;
            state.unmended = None;
        }
        Ok(attempt(&state)?)
    }

    fn mend(&self, state: &mut State, error: StoreError, log: &dyn Fn() -> (View, Moment)) -> Result<(), IndexError> {
        let reason = match error {
            StoreError::Damaged(reason) => reason,
            // A store that was deleted meanwhile opens as a new one, without complaint.
            StoreError::Failed(_) => match state.store.open().and_then(|()| state.store.position()) {
                Ok(position) if position.offset >= self.covered_offset() => return Ok(()),
                Ok(_) => "it has lost keys".into(),
                Err(StoreError::Damaged(reason)) => reason,
                Err(error) => return Err(error.into()),
            },
        };
        tracing::warn!(reason, "discarding the index");
        state.unmended = Some(StoreError::Damaged("a rebuild did not finish".into()));
        state.store.reset()?;
        let (newest, end) = catch_up(&*state.store, &self.disk, log)?;
        state.store.ingest(&newest.sorted(), end)?;
        Ok(())
    }

    /// The store has every key up to this offset.
    pub fn covered_offset(&self) -> u64 {
        self.covered_offset.load(Ordering::Acquire)
    }

    pub(super) fn set_covered_offset(&self, offset: u64) {
        self.covered_offset.store(offset, Ordering::Release);
    }

    /// Ends background work for good, which the process would otherwise wait for at exit. The store is safe without it.
    pub fn close(&self) {
        self.is_closing.store(true, Ordering::Release);
        (self.interrupt)();
        if let Some(mut state) = self.state.try_write_for(CLOSE_PATIENCE) {
            state.store.close();
            std::mem::forget(state);
        }
    }

    /// `None` during a rebuild.
    pub fn size(&self) -> Option<StoreSize> {
        self.state.try_read().map(|state| state.store.size())
    }
}
