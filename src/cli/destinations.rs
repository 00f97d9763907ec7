//! `hooklog destinations`

use super::ServerOptions;
use super::table::{in_ascii, printable, write_table};
use super::time::{ago, parse_time, roughly};
use super::upkeep::counted;
use crate::admin::client::send;
use crate::admin::destinations::{Affected, Chosen, DeadLetters, FailedEventQuery, FailingEvents, Listing, Replay};
use crate::config::Source;
use crate::deliver::{Condition, DestinationStatus, FailedEvent};
use jiff::Timestamp;
use reqwest::Method;
use serde::Serialize;
use std::io::{self, Write};
use std::process::ExitCode;

const EVENTS_PER_PAGE: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each destination's state, lag and dead letters (the default)
    List,
    /// Show one destination, with the events that are failing
    Show(Named),
    /// List the events that were given up
    DeadLetters(Named),
    /// List the events that have failed and are still being tried
    Failing(Named),
    /// Try dead letters once more, and failing events without waiting
    Retry(Choice),
    /// Give up dead letters or failing events for good; they stay in the log
    Discard(Choice),
    /// Send a stretch of the log again
    Replay(ReplayArgs),
    /// Stop sending; events wait in the log
    Pause(Named),
    /// Go on after a pause, or accept that a new database lacks the earlier events
    Resume(Named),
    /// Delete the cursor and dead letters of a destination that has left the config
    Forget(Named),
}

#[derive(clap::Args)]
struct Named {
    /// As in [destinations.NAME]
    #[arg(value_parser = parse_name)]
    name: String,
}

#[derive(clap::Args)]
struct Choice {
    #[command(flatten)]
    of: Named,
    /// The events' offsets
    #[arg(value_name = "OFFSET", required_unless_present = "all")]
    offsets: Vec<u64>,
    /// Every dead letter
    #[arg(long, conflicts_with = "offsets")]
    all: bool,
}

#[derive(clap::Args)]
struct ReplayArgs {
    #[command(flatten)]
    of: Named,
    /// The first offset
    #[arg(long, value_name = "OFFSET", required_unless_present = "since", conflicts_with = "since")]
    from: Option<u64>,
    /// The last offset [default: the end of the log]
    #[arg(long, value_name = "OFFSET", conflicts_with = "until")]
    to: Option<u64>,
    /// Start at this time: RFC 3339, a date in UTC, or an age such as 15m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// End before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    Source::check_name(text).map(|()| text.to_owned()).map_err(|_| "a name has only letters, digits, `-` and `_`")
}

pub fn run(options: &ServerOptions, args: Args) -> anyhow::Result<ExitCode> {
    let client = options.client()?;
    let call = |method, of: &Named, rest: &str| client.request(method, &format!("/v1/destinations/{}{rest}", of.name));
    let out = &mut Printer { out: io::stdout().lock(), json: args.json };
    let mut change = |method, of: &Named, rest, done: &str| -> anyhow::Result<()> {
        let status: DestinationStatus = send(call(method, of, rest))?.json()?;
        out.print(&[status], |out| writeln!(out, "{done} {}", of.name))
    };
    match args.action.unwrap_or(Action::List) {
        Action::Pause(of) => change(Method::POST, &of, "/pause", "paused"),
        Action::Resume(of) => change(Method::POST, &of, "/resume", "resumed"),
        Action::Forget(of) => change(Method::DELETE, &of, "", "forgot"),
        Action::List => {
            let Listing { destinations } = send(client.request(Method::GET, "/v1/destinations"))?.json()?;
            out.print(&destinations, |out| match destinations.is_empty() {
                true => writeln!(out, "there are no destinations; add [destinations.NAME] to the config and reload"),
                false => write_destinations(out, &destinations),
            })
        }
        Action::Show(of) => {
            let status: DestinationStatus = send(call(Method::GET, &of, ""))?.json()?;
            out.print(&[&status], |out| write_details(out, &status))
        }
        Action::DeadLetters(of) => {
            let letters = all_pages(|query| {
                let page: DeadLetters = send(call(Method::GET, &of, "/dead-letters").query(query))?.json()?;
                Ok((page.dead_letters, page.next))
            })?;
            out.print(&letters, |out| write_failed_events(out, &letters, "there are no dead letters"))
        }
        Action::Failing(of) => {
            let events = all_pages(|query| {
                let page: FailingEvents = send(call(Method::GET, &of, "/failing").query(query))?.json()?;
                Ok((page.failing, page.next))
            })?;
            out.print(&events, |out| write_failed_events(out, &events, "no event is failing"))
        }
        Action::Retry(Choice { of, offsets, all }) => out.count(
            send(call(Method::POST, &of, "/retry").json(&Chosen { all, offsets }))?.json()?,
            "retrying",
            "event",
        ),
        Action::Discard(Choice { of, offsets, all }) => {
            let discard = call(Method::POST, &of, "/discard").json(&Chosen { all, offsets });
            out.count(send(discard)?.json()?, "discarded", "event")
        }
        Action::Replay(ReplayArgs { of, from, to, since, until }) => {
            let replay = call(Method::POST, &of, "/replay").json(&Replay { from, to, since, until });
            out.count(send(replay)?.json()?, "replaying", "offset")
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

/// `get` returns a page's events and the offset of the next page.
fn all_pages(
    get: impl Fn(&FailedEventQuery) -> anyhow::Result<(Vec<FailedEvent>, Option<u64>)>,
) -> anyhow::Result<Vec<FailedEvent>> {
    let mut all = Vec::new();
    let mut from = Some(0);
    while from.is_some() {
        let (events, next) = get(&FailedEventQuery { from, limit: Some(EVENTS_PER_PAGE) })?;
        all.extend(events);
        from = next;
    }
    Ok(all)
}

struct Printer<W> {
    out: W,
    json: bool,
}

impl<W: Write> Printer<W> {
    fn print(
        &mut self,
        items: &[impl Serialize],
        for_people: impl FnOnce(&mut W) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if !self.json {
            return Ok(for_people(&mut self.out)?);
        }
        items.iter().try_for_each(|item| Ok(writeln!(self.out, "{}", in_ascii(&serde_json::to_string(item)?))?))
    }

    fn count(&mut self, affected: Affected, verb: &str, noun: &str) -> anyhow::Result<()> {
        let count = affected.count;
        let plural = if affected.count == 1 { "" } else { "s" };
        self.print(&[affected], |out| writeln!(out, "{verb} {count} {noun}{plural}"))
    }
}

/// The destinations' part of `status`.
pub(super) fn write_section(out: &mut impl Write, destinations: &[DestinationStatus]) -> io::Result<()> {
    if destinations.is_empty() { Ok(()) } else { writeln!(out).and_then(|()| write_destinations(out, destinations)) }
}

/// A table, and under it a line for each destination that is in trouble.
fn write_destinations(out: &mut impl Write, destinations: &[DestinationStatus]) -> io::Result<()> {
    let heading = ["DESTINATION", "ADDRESS", "STATE", "LAG", "DELIVERED", "FAILING", "DEAD LETTERS", "LAST DELIVERED"];
    let rows = destinations.iter().map(|status| {
        let age = if status.lag_seconds > 0 { format!(" ({})", roughly(status.lag_seconds)) } else { String::new() };
        [
            status.name.clone(),
            status.address.clone().unwrap_or_else(|| "-".into()),
            format!("{:?}", status.state).to_lowercase(),
            format!("{}{age}", status.lag + status.replaying),
            status.activity.delivered.to_string(),
            status.failing.to_string(),
            status.dead_letters.to_string(),
            ago(status.activity.last_delivered_at),
        ]
    });
    write_table(out, heading, rows)?;
    for status in destinations {
        let trouble = match (status.state, &status.halted, &status.activity.last_error) {
            (Condition::Removed, ..) => {
                format!("not in the config; it holds the log back until `hooklog destinations forget {}`", status.name)
            }
            (_, Some(why), _) => why.clone(),
            (Condition::Down | Condition::Failing, _, Some(error)) => error.to_string(),
            _ => String::new(),
        };
        let name = &status.name;
        let gone = status.paused_because.iter().map(|answer| format!("paused by its answer {answer}"));
        let held = (status.held_keys > 0).then(|| {
            let events = counted(status.held_events as usize, "event");
            format!("{events} held behind a dead letter or a failing event with the same ordering key")
        });
        for line in [trouble].into_iter().chain(gone).chain(held).chain(status.full.clone()) {
            if !line.is_empty() {
                writeln!(out, "{name}: {}", printable(&line))?;
            }
        }
    }
    Ok(())
}

fn write_details(out: &mut impl Write, status: &DestinationStatus) -> io::Result<()> {
    write_destinations(out, std::slice::from_ref(status))?;
    if let Some(error) = &status.activity.last_error {
        writeln!(out, "\nlast error, {}: {}", ago(status.activity.last_error_at), printable(error))?;
    }
    if status.failing == 0 {
        return Ok(());
    }
    writeln!(out)?;
    let failing = status.oldest_failing.iter();
    let rows = failing.map(|event| [event.offset.to_string(), event.attempts.to_string(), event.error.to_string()]);
    write_table(out, ["FAILING OFFSET", "ATTEMPTS", "ERROR"], rows)?;
    writeln!(out, "\nFailures count against an event once a later one is accepted: until then this may be an outage.")
}

fn write_failed_events(out: &mut impl Write, events: &[FailedEvent], if_none: &str) -> io::Result<()> {
    if events.is_empty() {
        return writeln!(out, "{if_none}");
    }
    let rows = events.iter().map(|event| {
        [
            event.offset.to_string(),
            event.source.clone(),
            event.id.clone().unwrap_or_else(|| "-".into()),
            event.kind.clone().unwrap_or_else(|| "-".into()),
            event.attempts.to_string(),
            format!("{}{}", ago(event.failed_at), if event.retrying { ", retrying" } else { "" }),
            event.holds.to_string(),
            event.error.to_string(),
        ]
    });
    write_table(out, ["OFFSET", "SOURCE", "ID", "TYPE", "ATTEMPTS", "FAILED", "HOLDS", "ERROR"], rows)
}
