//! Looks a round's keys up, with many reads in flight once they reach the disk.

use super::Handle;
use crate::dedup::{IndexError, Seen};
use crate::log::Key;
use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::Builder;
use std::time::{Duration, Instant};

const THREADS: usize = 16;
/// A lookup that takes this long has waited for the disk. Faster ones cost less than waking another thread would.
const SLOW_LOOKUP: Duration = Duration::from_micros(100);

type Answers = Result<Vec<Option<Seen>>, IndexError>;

/// RocksDB reads one block at a time for each caller, so reads overlap only if several threads ask.
pub(super) struct LookupPool {
    handle: Handle,
    readers: Vec<IndexReader>,
}

/// One of the pool's threads.
struct IndexReader {
    shares: SyncSender<Vec<Key>>,
    answers: Receiver<Answers>,
}

impl LookupPool {
    /// Its threads end when it is dropped.
    pub fn spawn(handle: Handle) -> io::Result<Self> {
        let readers = (0..THREADS).map(|_| IndexReader::spawn(handle.clone())).collect::<io::Result<_>>()?;
        Ok(Self { handle, readers })
    }

    /// The answers are in the order of the keys.
    pub fn look_up(&self, keys: &[Key]) -> Answers {
        let mut answers = Vec::with_capacity(keys.len());
        for key in keys.chunks(1) {
            let started = Instant::now();
            answers.extend(look_up(&self.handle, key)?);
            if started.elapsed() >= SLOW_LOOKUP {
                break;
            }
        }
        let rest = &keys[answers.len()..];
        let shares = rest.chunks(rest.len().div_ceil(THREADS).max(1));
        let readers = &self.readers[..shares.len()];
        for (reader, share) in readers.iter().zip(shares) {
            reader.shares.send(share.to_vec()).expect("the threads run while the pool lives");
        }
        // All are taken before any error is returned, so that none is left for the next round.
        let replies =
            Vec::from_iter(readers.iter().map(|reader| reader.answers.recv().expect("it answers each share")));
        for reply in replies {
            answers.extend(reply?);
        }
        Ok(answers)
    }
}

impl IndexReader {
    fn spawn(handle: Handle) -> io::Result<Self> {
        let (shares, queue) = sync_channel::<Vec<Key>>(1);
        let (reply, answers) = sync_channel(1);
        let work = move || queue.iter().for_each(|keys| drop(reply.send(look_up(&handle, &keys))));
        Builder::new().name("index-reader".into()).spawn(work)?;
        Ok(Self { shares, answers })
    }
}

/// On the caller's thread alone.
pub(super) fn look_up(handle: &Handle, keys: &[Key]) -> Answers {
    handle.index().with_store(&|| handle.log_state(), |store| store.get(keys))
}
