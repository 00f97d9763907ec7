//! File in, validated settings out.
//!
//! Each section has a file with a `read` function that takes the section's `Value`. To add one, write that file,
//! list its name in `TOP_KEYS` and call it from `Config::read`. A setting that a reload cannot change is also listed in
//! [`Config::inherit_from`].

mod acme;
mod admin;
mod certificate;
mod changes;
mod compaction;
mod destination;
mod document;
mod fingerprints;
mod guard;
mod limits;
mod networks;
mod owners;
mod proxy;
mod rejects;
mod retention;
mod scheme;
mod secret;
mod source;
mod source_set;
mod table;
mod tenants;
mod tls;
mod tuning;
mod value;

#[cfg(test)]
mod tests;

pub use acme::{Acme, AcmeOrder};
pub use admin::{AdminSettings, Privilege, Role, Token};
pub use certificate::CertificateFiles;
pub use changes::Changes;
pub use compaction::CompactionSettings;
pub use destination::*;
pub use document::{ConfigError, DEFAULT_FILES, read_text};
pub use guard::Guard;
pub use limits::Limits;
pub use networks::Networks;
pub use proxy::Proxies;
pub use rejects::RejectBudget;
pub use source::Source;
pub use source_set::SourceSet;
pub use tenants::BrokenFile;
pub use tls::Tls;
pub use tuning::Tuning;

use crate::http::Request;
use crate::log::upkeep::{Retention, RetentionPolicy};
use crate::provider::{Case, OrderingKeys};
use document::{Document, TOP_KEYS};
use fingerprints::Fingerprints;
use owners::Owners;
use source_set::KnownSources;
use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use table::Table;
use tenants::{Candidate, Tenant};
use value::Value;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

const MAX_SHARDS: usize = 256;
/// More than this seldom helps the one committer, and would strain the default locked-memory limit.
const MAX_DEFAULT_SHARDS: usize = 64;

/// Every setting, validated and with its secrets read. A config never changes: a reload makes a new one, and each part
/// of the server switches to it.
#[derive(Debug)]
pub struct Config {
    /// Absolute, like every other path here.
    pub file: PathBuf,
    pub data_dir: PathBuf,
    /// For plain HTTP; it may be empty if there is `tls`. Port 0 asks the kernel for a free port.
    pub listen: Vec<SocketAddr>,
    pub tls: Option<Tls>,
    pub proxies: Proxies,
    pub shards: usize,
    pub tuning: Tuning,
    /// Those of the main file in its order, and then those of the included files.
    pub sources: Vec<Arc<Source>>,
    pub destinations: Vec<Arc<Destination>>,
    pub segment_bytes: u64,
    pub compaction: CompactionSettings,
    /// Without the sources' own ages: see [`Self::retention_policy`].
    pub retention: Retention,
    pub limits: Limits,
    pub admin: AdminSettings,
    /// What is allowed but probably unwise, each with its line and remedy.
    pub warnings: Vec<String>,
    /// Each source's place in `sources`.
    source_index: HashMap<String, usize>,
    tenants: Vec<Tenant>,
    owners: Owners,
    fingerprints: Fingerprints,
}

impl Config {
    /// Reads `path`, or else the first of [`DEFAULT_FILES`] that exists, and every secret that it names.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        Self::read(path, None)
    }

    /// Reads this config's files again. An included file that has broken keeps the sources that it has here.
    pub fn load_again(&self) -> Result<Self, ConfigError> {
        Self::read(Some(&self.file), Some(self))
    }

    /// Notes which included file has each name and path, for the next start. Only the server calls this. It blocks.
    pub fn save_owners(&self, data_dir: &Path) {
        if let Err(error) = self.owners.save(data_dir) {
            tracing::error!(%error, "cannot note which included file has each path");
        }
    }

    fn read(path: Option<&Path>, running: Option<&Self>) -> Result<Self, ConfigError> {
        let document = Document::open(path)?;
        let parsed = document.parse()?;
        let top = Value::root(&document, &parsed).table(TOP_KEYS)?;
        let limits = limits::read(top.get("limits"))?;
        let mut sources = read_own_sources(&top, &limits)?;
        let saved_owners = || read_data_dir(&top).map(|data_dir| Owners::load(&data_dir)).unwrap_or_default();
        let former_owners = running.map_or_else(saved_owners, |running| running.owners.clone());
        let mut files = top.or("include", BTreeSet::new(), tenants::find_files)?;
        tenants::add_unlisted_files(&mut files, &former_owners);
        let candidates = Vec::from_iter(files.into_iter().map(|file| Candidate::read(file, &document, &limits)));
        let names = sources.iter().map(|source| &source.name).chain(candidates.iter().flat_map(|file| &file.names));
        let mut known =
            KnownSources { names: names.map(String::as_str).collect(), is_complete: top.get("include").is_none() };
        let destinations = destination::read_all(&top, &sources, &known)?;
        // The log keeps the events of a source that was removed, so a token may name one.
        known.is_complete = false;
        let admin = admin::read(top.get("admin"), &known)?;
        let running = running.map_or(&[][..], |running| &running.tenants);
        let (tenants, owners) =
            tenants::settle(candidates, running, &former_owners, document.file(), &sources, &destinations);
        sources.extend(tenants.iter().flat_map(|tenant| tenant.sources.iter().cloned()));
        let tls = tls::read(top.get("tls"), &sources)?;
        let tuning = tuning::read(top.get("tuning"))?;
        let mut config = Self {
            file: document.file().to_owned(),
            data_dir: read_data_dir(&top)?,
            listen: read_listen(&top, tls.as_ref())?,
            tls,
            proxies: proxy::read(top.get("proxy"))?,
            shards: top.or("shards", default_shards(&tuning), |value| value.count(1..=MAX_SHARDS))?,
            tuning,
            destinations,
            source_index: sources.iter().enumerate().map(|(index, source)| (source.name.clone(), index)).collect(),
            sources,
            segment_bytes: top.or("segment_size", 256 * MIB, |value| value.size(64 * KIB..=64 * GIB))?,
            compaction: compaction::read(top.get("compaction"))?,
            retention: retention::read(top.get("retention"))?,
            limits,
            admin,
            warnings: document.take_warnings(),
            fingerprints: document.take_fingerprints(),
            tenants,
            owners,
        };
        for tenant in &mut config.tenants {
            config.fingerprints.merge(&tenant.fingerprints);
            config.warnings.append(&mut tenant.warnings);
        }
        Ok(config)
    }

    pub fn destination(&self, name: &str) -> Option<&Arc<Destination>> {
        self.destinations.iter().find(|destination| destination.name == name)
    }

    pub fn source(&self, name: &str) -> Option<&Source> {
        self.source_index.get(name).map(|&index| &*self.sources[index])
    }

    /// Whether a name, or a pattern, matches any source.
    pub fn has_source_like(&self, item: &str) -> bool {
        if !SourceSet::is_pattern(item) {
            return self.source(item).is_some();
        }
        let pattern = SourceSet::new([item]);
        self.sources.iter().any(|source| pattern.contains(&source.name))
    }

    /// The end of a message about a name that is no source's.
    pub fn suggest_source(&self, name: &str) -> String {
        document::suggest(name, self.sources.iter().map(|source| source.name.as_str()))
    }

    /// While an included file is broken, its sources may have ages that are not known, so the shared age is left out.
    pub fn retention_policy(&self) -> RetentionPolicy {
        let max_age = self.retention.max_age.filter(|_| self.broken_files().next().is_none());
        let source_ages = self.sources.iter().filter_map(|source| Some((source.name.clone(), source.max_age?)));
        RetentionPolicy { shared: Retention { max_age, ..self.retention }, source_ages: source_ages.collect() }
    }

    pub fn broken_files(&self) -> impl Iterator<Item = &BrokenFile> {
        self.tenants.iter().filter_map(|tenant| tenant.broken.as_ref())
    }

    /// This goes through every source, so keep the result for as long as the config.
    pub fn ordering_keys(&self) -> OrderingKeys {
        let overrides =
            self.sources.iter().filter_map(|source| Some((source.name.clone(), source.ordering_key.clone()?)));
        let unloaded = self.tenants.iter().flat_map(|tenant| &tenant.ordering_rules);
        OrderingKeys::new(overrides.chain(unloaded.filter(|(name, _)| self.source(name).is_none()).cloned()))
    }

    /// A request to one of these sources, ready to be diagnosed as of `now_ms`.
    pub fn case<'a>(&'a self, source: &'a Source, request: &Request<'a>, now_ms: i64) -> Case<'a> {
        let others = self.sources.iter().filter(|other| other.name != source.name);
        let others = others.map(|other| (other.name.as_str(), &other.verifier)).collect();
        Case { request: *request, verifier: &source.verifier, others, now_ms, gzipped: None }
    }

    pub fn tls_listen(&self) -> &[SocketAddr] {
        self.tls.as_ref().map_or(&[], |tls| &tls.listen)
    }

    pub fn certificate_files(&self) -> impl Iterator<Item = &Arc<CertificateFiles>> {
        self.tls.iter().flat_map(|tls| &tls.files).chain(&self.admin.certificate)
    }

    pub fn acme(&self) -> Option<&Arc<Acme>> {
        self.tls.as_ref()?.acme.as_ref()
    }
}

/// The data folder alone, for commands that must work for someone who cannot read the secrets.
pub fn data_dir(path: Option<&Path>) -> Result<PathBuf, ConfigError> {
    read_part(path, |_, top| read_data_dir(top))
}

/// Like [`data_dir`], it reads no secret.
pub fn source_names(path: Option<&Path>) -> Result<Vec<String>, ConfigError> {
    read_part(path, |document, top| {
        let own = top.or("sources", Vec::new(), Value::entries)?.into_iter().map(|(name, _)| name.to_owned());
        let files = top.or("include", BTreeSet::new(), tenants::find_files)?;
        Ok(own.chain(files.iter().flat_map(|file| tenants::source_names(document, file))).collect())
    })
}

/// [`Config::ordering_keys`] for someone who cannot read the secrets. An included file with a mistake is left out.
pub fn ordering_keys(path: Option<&Path>) -> Result<crate::provider::OrderingKeys, ConfigError> {
    read_part(path, |document, top| {
        let own = top.or("sources", Vec::new(), source::read_ordering_rules)?;
        let files = top.or("include", BTreeSet::new(), tenants::find_files)?;
        Ok(OrderingKeys::new(
            own.into_iter().chain(files.iter().flat_map(|file| tenants::ordering_rules(document, file))),
        ))
    })
}

fn read_part<T>(
    path: Option<&Path>,
    read: impl FnOnce(&Document, &Table) -> Result<T, ConfigError>,
) -> Result<T, ConfigError> {
    let document = Document::open(path)?;
    let parsed = document.parse()?;
    read(&document, &Value::root(&document, &parsed).table(TOP_KEYS)?)
}

/// The main file needs none if it includes others.
fn read_own_sources(top: &Table, limits: &Limits) -> Result<Vec<Arc<Source>>, ConfigError> {
    if top.get("sources").is_none() && top.get("include").is_some() {
        return Ok(Vec::new());
    }
    Ok(source::read_all(&top.require("sources", source::EXAMPLE)?, limits)?.into_iter().map(Arc::new).collect())
}

fn read_data_dir(top: &Table) -> Result<PathBuf, ConfigError> {
    top.require("data_dir", r#"data_dir = "/var/lib/hooklog""#)?.path()
}

fn read_listen(top: &Table, tls: Option<&Tls>) -> Result<Vec<SocketAddr>, ConfigError> {
    if tls.is_some() && top.get("listen").is_none() {
        return Ok(Vec::new());
    }
    let value = top.require("listen", r#"listen = "127.0.0.1:8080""#)?;
    let addresses = value.addresses()?;
    match addresses.iter().find(|address| address.port() != 0 && tls.is_some_and(|tls| tls.listen.contains(address))) {
        Some(address) => Err(value.error(format!("{address} is in `tls.listen` too: this key is for plain HTTP only"))),
        None => Ok(addresses),
    }
}

fn default_shards(tuning: &Tuning) -> usize {
    if !tuning.cores.is_empty() {
        return tuning.cores.len().min(MAX_SHARDS);
    }
    shards_for(std::thread::available_parallelism().map_or(1, NonZero::get))
}

/// Where a core can be spared, it is left to the committer.
fn shards_for(cores: usize) -> usize {
    if cores >= 4 { cores - 1 } else { cores }.min(MAX_DEFAULT_SHARDS)
}
