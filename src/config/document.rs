//! The config file's text, and errors that point into it.

use super::fingerprints::Fingerprints;
use std::cell::RefCell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Where the config is looked for when none is named, in order.
pub const DEFAULT_FILES: [&str; 2] = ["hooklog.toml", "/etc/hooklog/hooklog.toml"];

pub const TOP_KEYS: &[&str] = &[
    "data_dir",
    "listen",
    "shards",
    "segment_size",
    "limits",
    "sources",
    "include",
    "destinations",
    "admin",
    "tls",
    "proxy",
    "tuning",
    "compaction",
    "retention",
];

const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// Words are shorter than this, and generated secrets are longer.
const SECRET_LIKE_CHARACTERS: usize = 20;
/// Enough for every provider, but not for thousands of sources.
const MAX_SUGGESTED: usize = 200;

/// What web pages and word processors put in place of quotes and spaces.
const LOOK_ALIKES: [char; 6] = ['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}', '\u{a0}', '\u{200b}'];

/// Names the file, the line and the remedy. It never quotes the line, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    /// For a mistake that has no line of its own.
    pub(super) fn in_file(file: &Path, message: impl Display) -> Self {
        Self(format!("{}: {message}", file.display()))
    }
}

/// One TOML file of the config. It collects the warnings and the fingerprints of the values that are read from it.
pub struct Document {
    file: PathBuf,
    text: String,
    is_included: bool,
    /// For an included file, whether the main file has `[tls]`.
    inherits_tls: bool,
    warnings: RefCell<Vec<String>>,
    fingerprints: RefCell<Fingerprints>,
}

impl Document {
    pub fn open(path: Option<&Path>) -> Result<Self, ConfigError> {
        // A file that we may not look at is reported, not passed over. But `sudo -u hooklog` often starts in a home
        // folder that is closed to that user, where no config of theirs can be.
        let is_there = |path: &&Path| path.try_exists().unwrap_or(path.is_absolute() || Path::new(".").exists());
        let default = || DEFAULT_FILES.iter().map(Path::new).find(is_there);
        let path = path.or_else(default).ok_or_else(|| {
            let [local, system] = DEFAULT_FILES;
            ConfigError(format!(
                "there is no ./{local} or {system}: write one with `hooklog init`, or name yours with --config"
            ))
        })?;
        let unreadable = |error: io::Error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => "; `hooklog init` writes one",
                io::ErrorKind::PermissionDenied => "; run this as the server's user, as with `sudo -u hooklog`",
                _ => "",
            };
            ConfigError(format!("cannot read the config file {}: {error}{remedy}", path.display()))
        };
        let file = std::path::absolute(path).map_err(unreadable)?;
        let text = read_text(&file, MAX_CONFIG_BYTES).map_err(unreadable)?;
        Ok(Self {
            file,
            text,
            is_included: false,
            inherits_tls: false,
            warnings: RefCell::default(),
            fingerprints: RefCell::default(),
        })
    }

    pub fn open_included(&self, file: &Path) -> Result<Self, ConfigError> {
        if file.is_dir() {
            let problem = match file.read_dir() {
                Ok(_) => r#"this is a folder: include its files with a pattern, such as "tenants/*.toml""#.to_owned(),
                Err(error) => format!("cannot read this folder: {error}"),
            };
            return Err(ConfigError::in_file(file, problem));
        }
        let text = read_regular_file(file, MAX_CONFIG_BYTES);
        Ok(Self {
            file: file.to_owned(),
            text: text.map_err(|error| ConfigError::in_file(file, format!("cannot read this file: {error}")))?,
            is_included: true,
            inherits_tls: self.has_tls(),
            warnings: RefCell::default(),
            fingerprints: RefCell::default(),
        })
    }

    /// Reads a file that this one names.
    pub fn read_named(&self, path: &Path, max_bytes: u64) -> io::Result<String> {
        if self.is_included { read_regular_file(path, max_bytes) } else { read_text(path, max_bytes) }
    }

    pub fn parse(&self) -> Result<Spanned<DeValue<'_>>, ConfigError> {
        // The parser's `Display` quotes the line. Its `message` does not.
        let table = DeTable::parse(&self.text).map_err(|error| {
            let position = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(self.line(position) - 1).unwrap_or_default();
            let hint = if line.contains(LOOK_ALIKES) {
                "; retype its curly quotes or special spaces as plain ones"
            } else {
                ""
            };
            self.error(position, &format!("not valid TOML: {}{hint}", error.message()))
        })?;
        let root = DeValue::Table(table.into_inner());
        self.fingerprints.borrow_mut().add("", &root);
        Ok(Spanned::new(0..0, root))
    }

    /// What can be made out of the text, and whether it is valid TOML.
    pub fn parse_leniently(&self) -> (Spanned<DeValue<'_>>, bool) {
        let (table, errors) = DeTable::parse_recoverable(&self.text);
        (Spanned::new(0..0, DeValue::Table(table.into_inner())), errors.is_empty())
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn error(&self, position: usize, message: &str) -> ConfigError {
        ConfigError(format!("{}:{}: {message}", self.file.display(), self.line(position)))
    }

    pub fn warn(&self, warning: ConfigError) {
        self.warnings.borrow_mut().push(warning.0);
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    /// Lets a reload tell that `setting` has changed when only the file at `path` has.
    pub fn note_file(&self, setting: &str, path: &Path) {
        self.fingerprints.borrow_mut().add_file(setting, path);
    }

    pub fn has_tls(&self) -> bool {
        self.inherits_tls || self.fingerprints.borrow().has("tls")
    }

    pub fn take_fingerprints(&self) -> Fingerprints {
        self.fingerprints.take()
    }

    fn line(&self, position: usize) -> usize {
        1 + memchr::memchr_iter(b'\n', &self.text.as_bytes()[..position.min(self.text.len())]).count()
    }
}

/// Opening a pipe would let one tenant hold up a reload or a start for ever.
fn read_regular_file(path: &Path, max_bytes: u64) -> io::Result<String> {
    match path.metadata()?.is_file() {
        true => read_text(path, max_bytes),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

/// A small text file, less the byte order mark that some editors add.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {}", bytesize::ByteSize(max_bytes))));
    }
    // UTF-16 without a byte order mark is valid UTF-8 with many zero bytes.
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| io::Error::other("it is not UTF-8 text; save it again as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A name from the file, made safe for a message. A secret pasted in a name's place is withheld.
pub fn shown(name: &str) -> String {
    if name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.len() >= SECRET_LIKE_CHARACTERS) {
        return "(withheld, as it looks like a secret)".to_owned();
    }
    format!("`{}`", name.escape_debug())
}

/// The end of a message about a name that is not one of `known`.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let known = Vec::from_iter(known);
    let closest = known.iter().map(|known| (strsim::jaro_winkler(&name, known), known));
    match closest.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, closest)) if likeness > 0.85 => format!("did you mean `{closest}`?"),
        _ if known.is_empty() => "add it first".to_owned(),
        _ if known.len() > MAX_SUGGESTED => format!("none of the {} names is like it", known.len()),
        _ => format!("use one of {}", known.join(", ")),
    }
}
