//! What is due, by clocks that a test can set.

use crate::rig::{BLOCK, Rig, TTL};
use hooklog::log::upkeep::{Retention, Upkeep, WriterAccess};
use hooklog::log::{Manifest, Moment, Writer};
use std::io;
use std::sync::Weak;
use std::time::Duration;

fn at(wall_seconds: i64, running_seconds: u64) -> Moment {
    Moment { wall_ms: wall_seconds * 1000, running_ms: running_seconds * 1000 }
}

fn due_before(rig: &Rig, retention: Retention, now: Moment) -> u64 {
    retention.due(&rig.view(), now).last().map_or(1, |segment| segment.next_offset)
}

#[test]
fn age_is_running_time_whatever_the_wall_clock_says() {
    let mut rig = Rig::with_events(3);
    *rig.now() = at(50, 50);
    rig.append(2);
    let retention = Retention { max_age: Some(Duration::from_secs(60)), ..Retention::default() };
    for (now, expected) in [(at(59, 59), 1), (at(1 << 40, 59), 1), (at(0, 60), 4), (at(60, 60), 4), (at(110, 110), 6)] {
        assert_eq!(due_before(&rig, retention, now), expected, "{now:?}");
    }
    assert_eq!(due_before(&rig, Retention::default(), at(1 << 40, 1 << 40)), 1);
}

#[test]
fn an_event_from_a_clock_that_was_ahead_does_not_stop_pruning() {
    let mut rig = Rig::with_events(0);
    *rig.now() = at(1 << 30, 10);
    rig.append(3);
    *rig.now() = at(1020, 20);
    rig.append(3);
    let by_age = Retention { max_age: Some(Duration::from_secs(60)), ..Retention::default() };
    let before = |second: i64| Retention { received_before_us: Some(second * 1_000_000), ..Retention::default() };
    for (retention, expected) in [(by_age, 4), (before(1010), 1), (before(1011), 4), (before(1021), 7)] {
        assert_eq!(due_before(&rig, retention, at(1075, 75)), expected, "{retention:?}");
    }
}

#[test]
fn size_takes_the_oldest_and_spares_the_newest() {
    let rig = Rig::with_events(8);
    for (blocks, expected) in [(8, 1), (7, 4), (5, 4), (4, 7), (0, 7)] {
        let retention = Retention { max_bytes: Some(blocks * BLOCK as u64), ..Retention::default() };
        assert_eq!(due_before(&rig, retention, at(0, 0)), expected, "{blocks} blocks");
    }
}

#[test]
fn keys_go_once_both_clocks_have_passed_their_expiry() {
    let mut rig = Rig::with_events(4);
    let ttl = TTL.as_secs();
    assert_eq!(rig.upkeep.prune_oldest(u64::MAX).unwrap(), Some(2 * BLOCK as u64));
    for (now, freed) in
        [(at(1 << 32, ttl - 1), 0), (at(ttl as i64 - 1, 1 << 32), 0), (at(ttl as i64, ttl), BLOCK as u64)]
    {
        *rig.now() = now;
        assert_eq!(rig.upkeep.drop_expired_keys().unwrap(), freed);
    }
    rig.writer().spares().remove_all();
    assert_eq!((rig.files().len(), &*rig.read()), (2, "4"));
}

struct CountsReaders((Writer, Moment), usize);

impl WriterAccess for CountsReaders {
    fn with_writer<T>(&mut self, task: impl FnOnce(&mut Writer, Moment) -> T) -> io::Result<T> {
        Ok(task(&mut self.0.0, self.0.1))
    }

    fn wait_for_readers(&mut self, earlier: Vec<Weak<Manifest>>) {
        self.1 = earlier.iter().map(Weak::strong_count).sum();
    }
}

#[test]
fn pruning_waits_for_readers_that_began_before_it_did() {
    let mut rig = Rig::with_events(3);
    let before_a_roll = rig.view();
    rig.append(1);
    let _views = [before_a_roll, rig.view()];
    let mut upkeep = Upkeep { disk: rig.upkeep.disk, access: CountsReaders(rig.upkeep.access, 0) };
    upkeep.prune_oldest(u64::MAX).unwrap();
    assert_eq!(upkeep.access.1, 2);
}
