//! Checking and repairing, in the cases that the seeded runs leave out.

use crate::rig::{BLOCK, Rig};
use hooklog::event::{EventFilter, FileReader, Pager, Query, first_offset_since};
use hooklog::log::{Disk, Lost, RecoveryError};
use jiff::Timestamp;
use pollster::block_on;

#[test]
fn every_flipped_bit_is_found_and_costs_one_record_at_most() {
    let rig = Rig::with_events(3).closed();
    let file = rig.file_of(1);
    // The frame's header, the record's head and entry, and then a sample of its delivery and the padding.
    for at in (0..200).chain((200..BLOCK).step_by(97)) {
        rig.edit(&file, |bytes| bytes[BLOCK + at] ^= 4);
        let [damage] = &rig.diagnose().unwrap().damage[..] else { panic!("byte {at} passed") };
        assert_eq!((damage.bytes.len(), &damage.bytes[0]), (1, &(4096..8192)));
        let (lost, read) = match damage.offsets[..] {
            [] => (false, "1 2 3"),
            [Lost { first: 2, last: 2 }] => (true, "1 damaged(2-2) 3"),
            _ => panic!("{damage:?}"),
        };
        assert_eq!(rig.read(), read);
        assert!(lost == (72..1200).contains(&at) || (1200..1300).contains(&at), "at byte {at}");
        rig.edit(&file, |bytes| bytes[BLOCK + at] ^= 4);
    }
}

#[test]
fn damaged_bytes_are_set_aside() {
    let mut rig = Rig::with_events(5).closed();
    let file = rig.file_of(2);
    rig.edit(&file, |bytes| bytes[BLOCK + 500] = b'!');
    let damaged = rig.files()[&file].clone();
    let [name] = &rig.repair()[..] else { panic!() };
    assert_eq!(*name, format!("{file}.damaged-at-4096"));
    assert!(rig.files()[name].len() > 1000 && damaged[BLOCK..].starts_with(&rig.files()[name]));
    assert_eq!(rig.read(), "1 gap(2-2) 3 4 5");
}

#[test]
fn no_offset_is_used_again_after_the_end_was_lost() {
    let mut rig = Rig::with_events(6);
    let last_seen = rig.view().end();
    rig.disk.truncate(&rig.file_of(5), 6000).unwrap();
    rig.repair();
    rig.append(1);
    assert_eq!(rig.read(), "1 2 3 4 5 gap(6-318) 319");
    assert_eq!(rig.view().check(last_seen), Ok(()));
}

#[test]
fn a_lost_manifest_is_rebuilt_with_every_position() {
    let mut rig = Rig::with_events(4);
    for _ in 0..2 {
        rig.restart();
        rig.append(4);
    }
    rig.upkeep.prune_oldest(u64::MAX).unwrap();
    let positions = Vec::from_iter((1..=12).map(|offset| rig.view().position_of(offset).unwrap()));
    for harm in [|rig: &Rig| rig.disk.remove("manifest").unwrap(), |rig: &Rig| rig.edit("manifest", Vec::clear)] {
        harm(&rig);
        rig.repair();
        assert_eq!(rig.read(), "4 5 6 7 8 9 10 11 12");
        assert!(positions.iter().all(|&position| rig.view().check(position).is_ok()));
    }
}

#[test]
fn a_rebuilt_manifest_leaves_out_a_failed_write_and_tells_of_a_missing_segment() {
    let mut rig = Rig::with_events(2);
    let file = rig.file_of(1);
    let with_failed_write = rig.files();
    rig.edit(&file, |bytes| bytes[BLOCK..].fill(0));
    rig.restart();
    rig.append(7);
    let second = rig.view().position_of(2).unwrap();
    rig.disk.write(&file, &with_failed_write[&file]).unwrap();
    rig.disk.remove(&rig.file_of(5)).unwrap();
    rig.disk.remove("manifest").unwrap();
    rig.repair();
    assert_eq!(rig.read(), "1 2 3 gap(4-6) 7 8");
    assert_eq!(rig.view().check(second), Ok(()));
}

#[test]
fn a_failed_write_does_not_stand_in_for_a_missing_segment() {
    let mut rig = Rig::with_events(1);
    let file = rig.file_of(1);
    let with_failed_write = rig.files();
    rig.edit(&file, |bytes| bytes.fill(0));
    rig.restart();
    rig.append(3);
    rig.disk.write(&file, &with_failed_write[&file]).unwrap();
    rig.disk.remove(&rig.file_of(1)).unwrap();
    rig.repair();
    assert_eq!(rig.read(), "gap(1-2) 3");
}

#[test]
fn a_flipped_log_id_does_not_pass_for_another_log() {
    let mut rig = Rig::with_events(8);
    rig.edit(&rig.file_of(4), |bytes| bytes[0] ^= 1);
    rig.disk.remove("manifest").unwrap();
    rig.repair();
    assert_eq!(rig.read(), "1 2 3 4 5 6 7 8");
}

#[test]
fn another_logs_segment_is_set_aside() {
    let mut rig = Rig::with_events(5);
    let other = Rig::with_events(20);
    let stranger = other.file_of(20);
    rig.disk.write(&stranger, &other.files()[&stranger]).unwrap();
    assert_eq!(rig.repair(), [format!("{stranger}.damaged-at-0")]);
    assert_eq!(rig.read(), "1 2 3 4 5");
}

#[test]
fn a_bad_sector_costs_its_block_whichever_error_the_disk_gives() {
    for code in [libc::EIO, libc::ENODATA, libc::EILSEQ] {
        let mut rig = Rig::with_events(5);
        let file = rig.file_of(2);
        rig.disk.state().bad_sector = Some((file, 5000, code));
        rig.repair();
        assert_eq!(rig.read(), "1 gap(2-2) 3 4 5");
    }
}

#[test]
fn a_bad_sector_in_the_open_segment_is_refused_until_it_is_repaired() {
    let mut rig = Rig::with_events(6);
    let file = rig.file_of(5);
    rig.disk.state().bad_sector = Some((file, 5000, libc::ENODATA));
    assert!(matches!(rig.recover(), Err(RecoveryError::EndUnknown { .. })));
    rig.repair();
    rig.append(1);
    assert_eq!(rig.read(), "1 2 3 4 gap(5-5) 6 gap(7-318) 319");
}

#[test]
fn a_search_by_time_passes_no_gap_that_may_have_had_that_time() {
    // Event N is received at second N.
    let mut rig = Rig::with_events(0);
    for second in 1..=12 {
        rig.now().wall_ms = second * 1000;
        rig.append(1);
    }
    let mut rig = rig.closed();
    [4, 10].into_iter().for_each(|offset| rig.disk.remove(&rig.file_of(offset)).unwrap());
    rig.repair();

    let view = rig.view();
    let at = |second| Timestamp::from_second(second).unwrap();
    let reader = || FileReader::new(rig.disk.shared());
    let first_page = |query: Query| {
        let filter = EventFilter::new(&query, Default::default()).unwrap();
        let page = block_on(Pager::new(&mut reader(), &view, &query, &filter).read(None)).unwrap();
        (page.events, page.gap.map(|gap| gap.first..=gap.last))
    };
    assert_eq!(first_page(Query { since: Some(at(5)), ..Query::default() }), (0, Some(4..=6)));
    assert_eq!(first_page(Query { since: Some(at(5)), from: Some(7), ..Query::default() }), (3, Some(10..=12)));
    assert_eq!(first_page(Query { since: Some(at(11)), ..Query::default() }), (0, Some(10..=12)));
    assert_eq!(first_page(Query { until: Some(at(6)), ..Query::default() }), (3, Some(4..=6)));
    let offset_at = |second| block_on(first_offset_since(&mut reader(), &view, at(second))).unwrap();
    assert_eq!([2, 5, 8, 11].map(offset_at), [2, 4, 8, 10]);
}
