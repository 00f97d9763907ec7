//! The part of `status` that is about sources, of which there may be thousands.

use crate::admin::client::{Client, send};
use crate::admin::sources::{MAX_LISTED, SourcePage, SourceQuery, SourceStatus, SourceSummary};
use crate::admin::status::Status;
use crate::cli::table::write_table;
use crate::cli::time::ago;
use reqwest::Method;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Every page, as one.
pub fn fetch(client: &Client, patterns: &[String], in_trouble: bool) -> anyhow::Result<SourcePage> {
    let mut query =
        SourceQuery { patterns: Some(patterns.join(",")), in_trouble, after: None, limit: Some(MAX_LISTED) };
    let mut all = SourcePage::default();
    loop {
        let page: SourcePage = send(client.request(Method::GET, "/v1/sources").query(&query))?.json()?;
        all.healthy = page.healthy;
        all.sources.extend(page.sources);
        all.problems.extend(page.problems);
        query.after = page.next;
        if query.after.is_none() {
            anyhow::ensure!(in_trouble || !all.sources.is_empty(), "no source matches");
            return Ok(all);
        }
    }
}

pub fn write(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let SourceSummary { count, in_trouble, accepted, duplicate, rejected, unavailable, .. } = status.source_summary;
    writeln!(out)?;
    if status.sources.len() < count {
        writeln!(out, "{count} sources, {in_trouble} in trouble; list some with `--source PATTERN` or `--in-trouble`")?;
        writeln!(out, "{accepted} accepted, {duplicate} duplicate, {rejected} rejected, {unavailable} unavailable")?;
    }
    if status.sources.is_empty() { Ok(()) } else { write_rows(out, &status.sources) }
}

pub fn write_rows(out: &mut impl Write, sources: &[SourceStatus]) -> io::Result<()> {
    let heading = ["SOURCE", "PROVIDER", "ACCEPTED", "DUPLICATE", "REJECTED", "UNAVAILABLE", "LAST EVENT", ""];
    let rows = sources.iter().map(|source| {
        [
            source.name.clone(),
            source.provider.clone(),
            source.accepted.to_string(),
            source.duplicate.to_string(),
            source.rejected.to_string(),
            source.unavailable.to_string(),
            source.last_verified_at.map_or("none lately".into(), |time| ago(Some(time))),
            reasons(&source.rejected_by_reason),
        ]
    });
    write_table(out, heading, rows)
}

pub fn reasons(counts: &BTreeMap<String, u64>) -> String {
    Vec::from_iter(counts.iter().map(|(reason, count)| format!("{count} {reason}"))).join(", ")
}
