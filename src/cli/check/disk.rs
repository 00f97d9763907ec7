//! Findings about the data folder and the disk under it. They leave nothing behind.

use super::Finding;
use crate::log::{AlignedBuf, BLOCK_BYTES, Disk, Folder, Space};
use bytesize::ByteSize;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TRIAL_WRITES: u64 = 200;
const TRIAL_TIME: Duration = Duration::from_secs(1);
/// An SSD is well below this, and a spinning disk above it.
const SLOW_SYNC: Duration = Duration::from_millis(5);
const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// What the forecast needs to know of the disk.
pub struct Measured {
    pub space: Space,
    /// By the log so far.
    pub used_bytes: u64,
    pub sync_time: Duration,
}

pub fn examine(data_dir: &Path, findings: &mut Vec<Finding>) -> Option<Measured> {
    // The folder is not created here, as it would then belong to whoever ran the check.
    let nearest = data_dir.ancestors().find(|folder| folder.try_exists().unwrap_or(true))?;
    let scratch = TempDir::with_prefix_in("hooklog-check-", nearest);
    findings.push(access(data_dir, nearest, &scratch));
    let scratch = scratch.ok()?;
    let folder = Folder::at(scratch.path().to_owned());

    findings.extend(rustix::fs::statfs(nearest).map(|stats| file_system(stats.f_type as u32)));
    let space = folder.space().ok()?;
    findings.push(free_space(space));
    match time_writes(&folder) {
        Ok(times) => {
            findings.extend([Finding::ok("direct I/O", "works, into preallocated space"), sync_latency(&times)]);
            let log = Folder::of_log(data_dir);
            let used_bytes = log.list().unwrap_or_default().iter().filter_map(|name| log.length(name).ok()).sum();
            Some(Measured { space, used_bytes, sync_time: times[times.len() / 2] })
        }
        Err(error) => {
            let finding = Finding::fail("direct I/O", format!("a direct write to preallocated space failed: {error}"));
            findings.push(finding.remedy("Put `data_dir` on ext4 or XFS, with space to spare."));
            None
        }
    }
}

fn access(data_dir: &Path, nearest: &Path, scratch: &io::Result<TempDir>) -> Finding {
    let name = data_dir.display();
    let me = rustix::process::geteuid().as_raw();
    match (scratch, data_dir.metadata()) {
        (Err(error), _) => {
            Finding::fail("data folder", format!("cannot write in {}: {}", nearest.display(), error.kind())).remedy(
                format!("Check as the server's user, make {name} a folder of that user's, or change `data_dir`."),
            )
        }
        (_, Ok(folder)) if folder.uid() != me => {
            let owner = folder.uid();
            Finding::warn("data folder", format!("{name} belongs to user {owner}, but this check runs as user {me}"))
                .remedy(format!("To learn what the server may read and write: sudo -u '#{owner}' hooklog check"))
        }
        (_, Ok(_)) => Finding::ok("data folder", format!("{name} is writable")),
        (_, Err(_)) => Finding::ok("data folder", format!("{name} can be created")),
    }
}

fn file_system(magic: u32) -> Finding {
    let subject = "file system";
    let is = |known: libc::c_long| magic == known as u32;
    if is(libc::TMPFS_MAGIC) || magic == RAMFS_MAGIC {
        Finding::fail(subject, "tmpfs or ramfs: it is memory, so a reboot loses every acknowledged event")
            .remedy("Put `data_dir` on a disk.")
    } else if is(libc::OVERLAYFS_SUPER_MAGIC) {
        Finding::warn(subject, "an overlay: the events go when their container is removed")
            .remedy("Mount a volume at `data_dir`.")
    } else if is(libc::NFS_SUPER_MAGIC) || is(libc::FUSE_SUPER_MAGIC) {
        Finding::warn(subject, "NFS or FUSE, where syncs and locks depend on the other end")
            .remedy("Put `data_dir` on a local disk or a block volume.")
    } else {
        Finding::ok(subject, "persistent")
    }
}

fn free_space(space: Space) -> Finding {
    let [available, total, reserve] = [space.available_bytes, space.total_bytes, space.reserve_bytes()].map(ByteSize);
    let detail = format!("{available} of {total}; events are refused below {reserve}");
    let remedy = "Grow the disk, or free space with `hooklog prune` and a retention setting.";
    if available <= reserve {
        Finding::fail("free space", detail).remedy(remedy)
    } else if space.available_bytes < space.total_bytes / 10 {
        Finding::warn("free space", detail).remedy(remedy)
    } else {
        Finding::ok("free space", detail)
    }
}

/// Writes as the log does, and returns the times in order, at least one.
fn time_writes(folder: &Folder) -> io::Result<Vec<Duration>> {
    let mut file = folder.allocate("trial", TRIAL_WRITES * BLOCK_BYTES as u64)?;
    let mut block = AlignedBuf::default();
    fastrand::fill(block.grow(BLOCK_BYTES));
    let mut times = Vec::new();
    while (times.len() as u64) < TRIAL_WRITES && times.iter().sum::<Duration>() < TRIAL_TIME {
        let started = Instant::now();
        file.write_durably((times.len() * BLOCK_BYTES) as u64, &block)?;
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times)
}

fn sync_latency(sorted: &[Duration]) -> Finding {
    let median = sorted[sorted.len() / 2];
    let slowest = sorted[sorted.len() - 1];
    let detail = format!("median {median:.1?}, slowest {slowest:.1?}, over {} synced writes", sorted.len());
    if median < SLOW_SYNC {
        return Finding::ok("sync latency", detail);
    }
    Finding::warn("sync latency", detail)
        .remedy("Every reply waits for one or two of these. Use an SSD, best one with power-loss protection.")
}

#[cfg(test)]
mod tests {
    use super::super::Level;
    use super::*;

    #[test]
    fn space_warns_below_a_tenth_and_fails_at_the_reserve() {
        let level = |available_gib: u64| {
            free_space(Space { available_bytes: available_gib << 30, total_bytes: 100 << 30 }).level
        };
        assert_eq!([10, 9, 1].map(level), [Level::Ok, Level::Warn, Level::Fail]);
    }
}
