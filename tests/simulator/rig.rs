//! A log on the fake disk, for cases that are set up by hand.

use crate::simulate::disk::FakeDisk;
use hooklog::log::upkeep::{Diagnosis, Upkeep, Workers};
use hooklog::log::*;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::ControlFlow;
use std::time::Duration;

pub const BLOCK: usize = BLOCK_BYTES;
pub const TTL: Duration = Duration::from_secs(100);

/// Each event is one write of one block, and a segment has room for three and a seal.
pub struct Rig {
    pub disk: FakeDisk,
    pub upkeep: Upkeep<(Writer, Moment)>,
}

impl Rig {
    pub fn with_events(count: u64) -> Self {
        let mut rig = Self::on(FakeDisk::new(0));
        rig.append(count);
        rig
    }

    pub fn on(disk: FakeDisk) -> Self {
        let options = WriterOptions::new(4 * BLOCK as u64);
        let writer = Writer::new(disk.shared(), recover(&disk.shared(), random_id()).unwrap(), options);
        Self { upkeep: Upkeep { disk: disk.shared(), access: (writer, Moment::default()) }, disk }
    }

    /// As after a kill.
    pub fn restart(&mut self) {
        *self = Self::on(self.disk.clone());
        let mut empty = self.writer().next_frame();
        self.writer().write(&mut empty, 0).unwrap();
    }

    pub fn writer(&mut self) -> &mut Writer {
        &mut self.upkeep.access.0
    }

    pub fn view(&self) -> View {
        self.upkeep.access.0.view()
    }

    pub fn now(&mut self) -> &mut Moment {
        &mut self.upkeep.access.1
    }

    pub fn append(&mut self, count: u64) {
        (0..count).for_each(|_| self.try_append().unwrap());
    }

    pub fn try_append(&mut self) -> Result<(), WriteError> {
        let mut frame = self.writer().next_frame();
        let id = frame.next_offset().to_string();
        let mut items = Vec::new();
        let now = *self.now();
        let item_at = encode_item(&Item { id: Some(&id), body: 0..1000, redacted: false }, &mut items);
        let mut bytes = Vec::new();
        let received_at_us = now.wall_ms * 1000;
        let delivery = Delivery {
            received_at_us,
            peer: Ipv4Addr::LOCALHOST.into(),
            source: "s",
            provider: "p",
            verified_by: "",
            type_locator: "",
            method: "POST",
            target: "/",
            headers: b"",
            items: &items,
            body: &[b'x'; 1000],
        };
        delivery.encode(&mut bytes);
        let entry =
            Entry { key: Some(Key::of_id("s", &id)), expiry: Expiry::after(now, TTL), item_at, ..Entry::default() };
        frame.push(&[entry], &Encoded { bytes: &bytes, crc: crc32fast::hash(&bytes), received_at_us });
        self.writer().write(&mut frame, now.running_ms)
    }

    pub fn closed(mut self) -> Self {
        self.upkeep.roll().unwrap();
        self
    }

    pub fn file_of(&self, offset: u64) -> String {
        self.view().segment_from(offset).unwrap().file_name()
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        change(self.disk.state().files.bytes_mut(name));
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        self.disk.state().files.all().map(|(name, bytes)| (name.clone(), bytes.clone())).collect()
    }

    pub fn recover(&self) -> Result<Recovered, RecoveryError> {
        recover(&self.disk.shared(), 0)
    }

    pub fn diagnose(&self) -> Result<Diagnosis, RecoveryError> {
        Diagnosis::begin(&self.disk.shared())?.check(&self.disk.shared(), Workers::ONE)
    }

    pub fn repair(&mut self) -> Vec<String> {
        let diagnosis = self.diagnose().unwrap();
        assert!(!diagnosis.is_sound());
        let set_aside = diagnosis.repair(&self.disk.shared()).unwrap();
        assert!(self.diagnose().unwrap().is_sound());
        self.restart();
        set_aside
    }

    /// What a reader gets after recovery, such as `1 2 gap(3-4) 5 damaged(6-6)`.
    pub fn read(&self) -> String {
        let view = self.recover().unwrap().view();
        let mut reader = Reader::new(self.disk.shared(), view.manifest.retained_from);
        let mut words = Vec::new();
        loop {
            let progress = pollster::block_on(reader.advance(&view, |event| {
                assert_eq!(event.content.unwrap().1.id, Some(&*event.offset.to_string()));
                words.push(event.offset.to_string());
                ControlFlow::Continue(())
            }));
            match progress {
                Ok(Progress::Advanced) => {}
                Ok(Progress::Gap(Lost { first, last })) => words.push(format!("gap({first}-{last})")),
                Ok(Progress::CaughtUp) => return words.join(" "),
                Err(ReadError::Damaged { first, last, .. }) => {
                    words.push(format!("damaged({first}-{last})"));
                    reader.seek(last + 1);
                }
                Err(error) => panic!("{error}"),
            }
        }
    }
}
