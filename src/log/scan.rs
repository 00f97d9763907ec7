//! Reads one segment file through a window that reads ahead, and finds the frames in it.

use super::frame::{FrameHeader, Salt};
use super::{AlignedBuf, BLOCK_BYTES, ReadBlocks};
use std::io;

const BLOCK: u64 = BLOCK_BYTES as u64;
/// While reads are sequential, the window doubles from here to [`ReadBlocks::READ_BYTES`].
const MIN_WINDOW_BYTES: u64 = 32 << 10;

/// A window on one segment file. Segments bypass the page cache, so this is the only read-ahead that they get. It finds
/// frames by their headers, which always start a 4 KiB block; `compacted::section` adds the same for sections.
pub(super) struct Scanner<R> {
    source: R,
    name: String,
    salt: Option<Salt>,
    /// Nothing at or past this position is read, so the window never holds bytes that are still being written.
    limit: u64,
    window: AlignedBuf,
    window_at: u64,
}

impl<R: ReadBlocks> Scanner<R> {
    pub fn new(source: R) -> Self {
        Self { source, name: String::new(), salt: None, limit: 0, window: AlignedBuf::default(), window_at: 0 }
    }

    pub fn open(&mut self, name: String, salt: Salt, limit: u64) {
        self.name = name;
        self.salt = Some(salt);
        self.limit = limit;
        self.window_at = 0;
        self.window.set_len(0);
    }

    /// For a read that should leave the window where it is.
    pub fn source(&self) -> &R {
        &self.source
    }

    pub fn is_open_on(&self, name: &str) -> bool {
        self.name == name
    }

    pub fn extend_to(&mut self, limit: u64) {
        self.limit = limit;
    }

    /// The bytes from `start` to `end`, or fewer where the file or the limit ends.
    pub async fn load(&mut self, start: u64, end: u64) -> io::Result<&[u8]> {
        let end = end.min(self.limit);
        if start >= end {
            return Ok(&[]);
        }
        let window_end = self.window_at + self.window.len() as u64;
        if start < self.window_at || end > window_end {
            let sequential = (self.window_at..=window_end).contains(&start);
            let ahead = if sequential { self.window.len() as u64 * 2 } else { 0 };
            let wanted = (end - start).max(ahead.clamp(MIN_WINDOW_BYTES, R::READ_BYTES)).min(self.limit - start);
            let mut window = std::mem::take(&mut self.window);
            window.set_len(0);
            window.set_len(wanted.next_multiple_of(BLOCK) as usize);
            self.window = self.source.read_blocks(&self.name, start, window).await?;
            self.window_at = start;
            if wanted == R::READ_BYTES {
                self.announce_next_window();
            }
        }
        let within = |position: u64| ((position - self.window_at) as usize).min(self.window.len());
        Ok(&self.window[within(start)..within(end)])
    }

    /// It will start with the first frame that this one does not hold whole.
    fn announce_next_window(&self) {
        let mut within = 0;
        while let Some(header) = FrameHeader::decode(&self.window[within..])
            && within + header.frame_bytes() as usize <= self.window.len()
        {
            within += header.frame_bytes() as usize;
        }
        let next = self.window_at + within as u64;
        if within > 0 && next + R::READ_BYTES <= self.limit {
            self.source.read_ahead(&self.name, next, R::READ_BYTES as usize);
        }
    }

    /// The first intact frame header from `start` to `end`, with its position.
    pub async fn find_header(&mut self, start: u64, end: u64) -> io::Result<Option<(u64, FrameHeader)>> {
        for position in (start..end.min(self.limit)).step_by(BLOCK_BYTES) {
            let block = self.load(position, position + BLOCK).await?;
            if block.is_empty() {
                break;
            }
            if let Some(header) = FrameHeader::decode(block).filter(|header| Some(header.salt) == self.salt) {
                return Ok(Some((position, header)));
            }
        }
        Ok(None)
    }

    /// Where the stretch that begins at `start` ends: it is one frame, or the damage up to the next.
    pub async fn stretch_end(&mut self, start: u64) -> io::Result<u64> {
        Ok(match self.find_header(start, self.limit).await? {
            Some((position, header)) if position == start => (start + header.frame_bytes()).min(self.limit),
            Some((position, _)) => position,
            None => self.limit,
        })
    }

    /// Bisects for the end of the last frame that `is_before` what is wanted, and returns it with that frame's header.
    pub async fn skip_while(
        &mut self,
        is_before: impl Fn(&FrameHeader) -> bool,
    ) -> io::Result<(u64, Option<FrameHeader>)> {
        let mut low = 0;
        let mut high = self.limit;
        let mut last_skipped = None;
        while low < high {
            let middle = (low + (high - low) / 2) / BLOCK * BLOCK;
            match self.find_header(middle, high).await? {
                Some((position, header)) if is_before(&header) => {
                    low = position + header.frame_bytes();
                    last_skipped = Some(header);
                }
                _ => high = middle,
            }
        }
        Ok((low, last_skipped))
    }
}
