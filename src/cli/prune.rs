//! `hooklog prune`, and what `status` says of retention.

use super::ServerOptions;
use super::table::printable;
use super::time::{parse_time, roughly};
use super::upkeep::{ask_or_do, counted, offsets};
use crate::admin::ApiError;
use crate::admin::upkeep::{PruneRequest, RetentionStatus};
use crate::config::Config;
use crate::cursors::Holder;
use bytesize::ByteSize;
use jiff::Timestamp;
use std::io::{self, Write};
use std::process::ExitCode;

const FAR_OFF_SECONDS: u64 = 10 * 365 * 86_400;

#[derive(clap::Args)]
#[command(after_help = "With neither --before nor --keep, the config's [retention] applies. Only whole segments go, \
                        and their events are still recognised as duplicates.")]
pub struct Args {
    /// Prune events received before this time: RFC 3339, a date in UTC, or an age such as 90d
    #[arg(long, visible_alias = "older-than", value_name = "TIME", value_parser = parse_past)]
    before: Option<Timestamp>,
    /// Prune the oldest events until at most this much is left, such as 50GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    keep: Option<ByteSize>,
    /// Say what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: &ServerOptions, args: Args) -> anyhow::Result<ExitCode> {
    let configured =
        || Config::load(options.config()).map(|config| config.retention_policy()).map_err(ApiError::bad_request);
    let request = PruneRequest { before: args.before, keep_bytes: args.keep.map(|size| size.0), dry_run: args.dry_run };
    let pruning = ask_or_do(options, "/v1/prune", &request, |upkeep, data_dir, caller| {
        request.carry_out(upkeep, data_dir, configured, caller)
    })?;
    let out = &mut io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&pruning)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    if pruning.expired_events > 0 {
        let verb = if args.dry_run { "would erase" } else { "erased" };
        writeln!(
            out,
            "{verb} {} older than the source's own limit",
            counted(pruning.expired_events as usize, "event")
        )?;
    } else if pruning.segments == 0 {
        writeln!(out, "nothing to prune")?;
    }
    if pruning.segments > 0 {
        let (verb, bound) = if args.dry_run { ("would prune", "up to ") } else { ("pruned", "") };
        let events = offsets(pruning.first_offset, pruning.retained_from - 1);
        let segments = counted(pruning.segments, "segment");
        writeln!(out, "{verb} {events} in {segments}, freeing {bound}{}", ByteSize(pruning.freed_bytes))?;
    }
    pruning.held_back_by.iter().try_for_each(|holder| writeln!(out, "{}", held_back_by(holder)))?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_outlook(out: &mut impl Write, status: &RetentionStatus) -> io::Result<()> {
    let age =
        |seconds| if seconds % 86_400 == 0 { counted(seconds as usize / 86_400, "day") } else { roughly(seconds) };
    let limits = [status.max_age_seconds.map(age), status.max_bytes.map(|bytes| ByteSize(bytes).to_string())];
    let limits = Vec::from_iter(limits.into_iter().flatten());
    let keeps = if limits.is_empty() { "everything".into() } else { format!("at most {}", limits.join(" and ")) };
    let forecast = match (status.growth_bytes_per_day.map(ByteSize), status.full_in_seconds) {
        (None, _) => "too early for a forecast".into(),
        (Some(ByteSize(0)), _) => "the log is not growing".into(),
        (Some(growth), Some(seconds)) if seconds > FAR_OFF_SECONDS => {
            format!("at {growth} a day, the disk lasts over 10 years")
        }
        (Some(growth), Some(seconds)) => format!("at {growth} a day, the disk is full in {}", roughly(seconds)),
        (Some(growth), None) => format!("at {growth} a day, that fits on the disk"),
    };
    writeln!(out, "keeps   {keeps}; {forecast}")?;
    let trouble = status.trouble.iter().map(|trouble| format!("retention has stopped: {trouble}"));
    status.held_back_by.iter().map(held_back_by).chain(trouble).try_for_each(|line| writeln!(out, "        {line}"))
}

fn held_back_by(Holder { kind, name, needs_from }: &Holder) -> String {
    format!("held back by the {kind} {}, which needs offset {needs_from}", printable(name))
}

/// A mistyped year would prune everything.
fn parse_past(text: &str) -> Result<Timestamp, &'static str> {
    Some(parse_time(text)?).filter(|&time| time <= Timestamp::now()).ok_or("that time has not come yet")
}

/// `--keep 30` may well mean days.
fn parse_size(text: &str) -> Result<ByteSize, &'static str> {
    let has_unit = text == "0" || text.ends_with(['B', 'b', 'G', 'T']);
    text.parse().ok().filter(|_| has_unit).ok_or("give a size with its unit, such as 50GiB; for an age, use --before")
}
