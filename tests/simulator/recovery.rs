//! A test for each row of the recovery table.

use crate::rig::{BLOCK, Rig};
use crate::simulate::disk::FakeDisk;
use hooklog::log::{Disk, ManifestError, RecoveryError, Segment, TornTail};

#[test]
fn no_manifest_and_no_frames_is_a_new_log() {
    let mut rig = Rig::with_events(0);
    rig.disk.allocate("00000000000000000001-1.seg", 8192).unwrap();
    rig.restart();
    rig.append(1);
    assert_eq!(rig.read(), "1");
    assert_eq!(rig.files().len(), 2);
}

#[test]
fn after_a_clean_stop_the_manifest_has_the_end() {
    let rig = Rig::with_events(5).closed();
    let recovered = rig.recover().unwrap();
    assert_eq!((recovered.manifest.next_offset, recovered.torn_tail), (6, None));
    // Even the last write is then known to have been whole.
    rig.edit(&rig.file_of(5), |bytes| bytes[BLOCK..].fill(0));
    assert_eq!(rig.read(), "1 2 3 4 damaged(5-5)");
}

#[test]
fn a_whole_last_frame_is_kept() {
    let rig = Rig::with_events(5);
    assert_eq!(rig.recover().unwrap().torn_tail, None);
    assert_eq!(rig.read(), "1 2 3 4 5");
}

#[test]
fn a_torn_last_frame_is_set_aside_whichever_sector_it_lacks() {
    for sector in 0..3 {
        let mut rig = Rig::with_events(5);
        let file = rig.file_of(5);
        rig.edit(&file, |bytes| bytes[BLOCK + sector * 512..][..512].fill(0));
        let torn = rig.files()[&file][BLOCK..2 * BLOCK].to_vec();
        let tail = TornTail { file, bytes: 4096..8192 };
        assert_eq!(rig.recover().unwrap().torn_tail.as_ref(), Some(&tail));
        let dropped = rig.view().end();
        rig.restart();
        assert_eq!(rig.files()[&tail.set_aside_name()], torn);
        rig.append(1);
        assert_eq!(rig.read(), "1 2 3 4 5");
        assert!(rig.view().check(dropped).is_err());
    }
}

#[test]
fn a_bad_frame_before_a_later_write_is_damage() {
    let sealed = |rig: &mut Rig| rig.writer().seal(0).unwrap();
    let torn_without_header = |rig: &mut Rig| rig.edit(&rig.file_of(5), |bytes| bytes[2 * BLOCK + 600] = 1);
    for later_write in [sealed, torn_without_header] {
        let mut rig = Rig::with_events(5);
        later_write(&mut rig);
        rig.edit(&rig.file_of(5), |bytes| bytes[BLOCK + 700] ^= 1);
        assert_eq!(rig.read(), "1 2 3 4 damaged(5-5)");
    }
}

#[test]
fn a_missing_closed_segment_is_reported_and_writing_goes_on() {
    let mut rig = Rig::with_events(7);
    let file = rig.file_of(4);
    rig.disk.remove(&file).unwrap();
    assert_eq!(rig.recover().unwrap().missing[0].file_name(), file);
    rig.restart();
    rig.append(1);
    assert_eq!(rig.read(), "1 2 3 damaged(4-6) 7 8");
}

#[test]
fn keys_that_were_pruned_without_a_manifest_are_listed() {
    let mut rig = Rig::with_events(5);
    let manifest = rig.files()["manifest"].clone();
    for (retained_from, rest) in [(4, "4 5"), (6, "")] {
        rig.upkeep.prune_oldest(u64::MAX).unwrap();
        rig.disk.write("manifest", &manifest).unwrap();
        let recovered = rig.recover().unwrap();
        assert_eq!((recovered.manifest.retained_from, recovered.manifest.next_offset), (retained_from, 6));
        assert_eq!(recovered.manifest.segments[0], rig.view().manifest.segments[0]);
        assert_eq!(rig.read(), rest);
    }
}

#[test]
fn a_missing_or_short_open_segment_is_refused() {
    for length in [None, Some(0), Some(4096), Some(5000), Some(8192)] {
        let rig = Rig::with_events(5);
        let file = rig.file_of(5);
        length.map_or_else(|| rig.disk.remove(&file), |length| rig.disk.truncate(&file, length)).unwrap();
        assert!(matches!(rig.recover(), Err(RecoveryError::EndUnknown { .. })), "{length:?}");
    }
}

#[test]
fn frames_that_no_manifest_lists_are_refused() {
    let mut rig = Rig::with_events(2).closed();
    let stale = rig.files()["manifest"].clone();
    rig.append(2);
    let of_another_log = Rig::with_events(20).closed().files()["manifest"].clone();
    for manifest in [stale, of_another_log] {
        rig.disk.write("manifest", &manifest).unwrap();
        assert!(matches!(rig.recover(), Err(RecoveryError::Unlisted(_))));
    }
    rig.disk.remove("manifest").unwrap();
    assert!(matches!(rig.recover(), Err(RecoveryError::Unlisted(_))));
}

#[test]
fn what_a_roll_or_a_rewrite_left_is_removed() {
    let mut rig = Rig::with_events(5).closed();
    let first = rig.files()[&rig.file_of(1)].clone();
    let leftovers =
        ["00000000000000000001-7.seg", "00000000000000000001-8.seg.tmp", "00000000000000000006-3.seg", "spare-1"];
    for (name, bytes) in leftovers.into_iter().zip([&first[..], &first[..100], &[0; BLOCK], &[0; BLOCK]]) {
        rig.disk.write(name, bytes).unwrap();
    }
    rig.restart();
    assert!(leftovers.iter().all(|name| !rig.files().contains_key(*name)));
    assert_eq!(rig.read(), "1 2 3 4 5");
}

#[test]
fn a_manifest_with_any_bit_flipped_is_refused() {
    let rig = Rig::with_events(5);
    for at in 0..rig.files()["manifest"].len() {
        rig.edit("manifest", |bytes| bytes[at] ^= 2);
        assert!(matches!(rig.recover(), Err(RecoveryError::Manifest(ManifestError::Damaged))), "at byte {at}");
        rig.edit("manifest", |bytes| bytes[at] ^= 2);
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let newer_manifest = |rig: &Rig| rig.edit("manifest", |bytes| bytes["hooklog-manifest ".len()] = b'3');
    let newer_segment = |rig: &Rig| {
        rig.edit(&rig.file_of(5), |bytes| {
            bytes[12] = 3;
            let crc = crc32fast::hash(&[&bytes[..8], &bytes[12..72]].concat());
            bytes[8..12].copy_from_slice(&crc.to_le_bytes());
        })
    };
    for upgrade in [newer_manifest, newer_segment] {
        let rig = Rig::with_events(5);
        upgrade(&rig);
        let before = rig.files();
        assert!(matches!(rig.recover(), Err(RecoveryError::Manifest(ManifestError::Newer(3)))));
        assert!(matches!(rig.diagnose(), Err(RecoveryError::Manifest(ManifestError::Newer(3)))));
        assert!(rig.files() == before);
    }
}

/// On a disk with no room for a manifest, one run takes a write for failed and crashes while it prunes. The next finds
/// that write whole, and prunes one more event.
#[test]
fn of_two_files_with_a_pruned_segments_keys_the_newer_says_where_the_log_ends() {
    let keys_of = |files| {
        let disk = FakeDisk::new(0);
        disk.state().files = files;
        let mut rig = Rig::on(disk);
        rig.upkeep.prune_oldest(u64::MAX).unwrap();
        rig.files().remove(&rig.file_of(1)).unwrap()
    };
    let mut rig = Rig::with_events(1);
    let shorter = rig.disk.state().files.clone();
    rig.append(1);
    let longer = rig.disk.state().files.clone();
    let open = rig.view().active.unwrap();
    rig.disk.remove(&open.file_name()).unwrap();
    for (file_number, files) in [(2, shorter), (3, longer)] {
        rig.disk.write(&Segment { file_number, ..open }.file_name(), &keys_of(files)).unwrap();
    }

    let manifest = rig.recover().unwrap().manifest;
    assert_eq!((manifest.next_offset, manifest.retained_from), (3, 3));
}
