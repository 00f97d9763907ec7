//! `hooklog rejects list`

use super::{Filter, PATIENCE};
use crate::admin::client::{Client, send};
use crate::admin::rejects::{Group, ListedReject, Listing, RejectFilter, RejectPage, SourceUsage, VERIFIES_NOW};
use crate::cli::table::{printable, write_table};
use crate::cli::time::ago;
use bytesize::ByteSize;
use reqwest::Method;
use serde::de::DeserializeOwned;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(client: &Client, args: Args) -> anyhow::Result<ExitCode> {
    let filter = args.filter.select(None);
    let listing: Listing = fetch(client, "/v1/rejects", &filter)?;
    let out = &mut io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&listing)?)?;
    } else {
        if filter.search.is_some() && !listing.groups.is_empty() {
            write_matches(out, &newest(client, &filter)?)?;
        }
        write_groups(out, &listing.groups, filter != RejectFilter::default())?;
        write_usage(out, &listing.sources)?;
        if listing.more_sources > 0 {
            writeln!(out, "and {} more sources with older rejects: name one with --source", listing.more_sources)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn newest(client: &Client, filter: &RejectFilter) -> anyhow::Result<RejectPage> {
    fetch(client, "/v1/rejects/deliveries", filter)
}

fn fetch<T: DeserializeOwned>(client: &Client, path: &str, filter: &RejectFilter) -> anyhow::Result<T> {
    Ok(send(client.request(Method::GET, path).query(filter).timeout(PATIENCE))?.json()?)
}

fn write_matches(out: &mut impl Write, page: &RejectPage) -> io::Result<()> {
    let claimed = |text: &Option<String>| text.as_deref().map_or("-".into(), |text| printable(text).to_string());
    let rows = page.rejects.iter().map(|ListedReject { id, source, received_at, event_id, kind, .. }| {
        [id.to_string(), source.clone(), ago(Some(*received_at)), claimed(event_id), claimed(kind)]
    });
    write_table(out, ["REJECT", "SOURCE", "RECEIVED", "CLAIMED ID", "CLAIMED TYPE"], rows)?;
    if page.before.is_some() {
        writeln!(out, "and older ones, which --until finds")?;
    }
    writeln!(out)
}

fn write_groups(out: &mut impl Write, groups: &[Group], is_filtered: bool) -> io::Result<()> {
    if groups.is_empty() {
        return writeln!(out, "{}", if is_filtered { "no kept reject matches" } else { "no rejects are kept" });
    }
    let rows = groups.iter().map(|Group { source, reason, cause, count, first_at, newest, .. }| {
        let first = ago(Some(*first_at));
        let last = ago(Some(newest[0].received_at));
        [source.clone(), reason.clone(), cause.clone(), count.to_string(), first, last, newest[0].id.to_string()]
    });
    write_table(out, ["SOURCE", "REASON", "CAUSE", "COUNT", "FIRST", "LAST", "NEWEST ID"], rows)?;
    for Group { source, reason, cause, findings, remaining, .. } in groups {
        writeln!(out, "\n{source}, {reason}, {cause}:")?;
        if cause == VERIFIES_NOW {
            writeln!(out, "  These pass now. Store them with `hooklog rejects retry --source {source}`.")?;
        }
        for finding in findings {
            writeln!(out, "  {}\n  Fix: {}", printable(&finding.detail), printable(&finding.fix))?;
        }
        remaining.iter().try_for_each(|possibility| writeln!(out, "  - {}", printable(possibility)))?;
    }
    Ok(())
}

fn write_usage(out: &mut impl Write, sources: &[SourceUsage]) -> io::Result<()> {
    if !sources.is_empty() {
        writeln!(out)?;
    }
    for SourceUsage { source, usage } in sources {
        write!(out, "{source}: {} kept, {} of {}", usage.kept, ByteSize(usage.bytes), ByteSize(usage.budget_bytes))?;
        if usage.not_kept > 0 {
            write!(out, "; {} NOT KEPT for lack of room, the last {}", usage.not_kept, ago(usage.last_not_kept_at))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
