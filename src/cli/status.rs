//! `hooklog status`

mod certificates;
mod problems;
mod secrets;
mod sources;

use super::ServerOptions;
use crate::admin::client::{Client, ClientError, Remote};
use crate::admin::sources::SourcePage;
use crate::admin::status::Status;
use crate::metrics::Distribution;
use bytesize::ByteSize;
use serde_json::{Value, json};
use sources::reasons;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Show only these sources, such as billing or 'acme-*'
    #[arg(long, value_delimiter = ',')]
    source: Vec<String>,
    /// Show only the sources that have a problem
    #[arg(long)]
    in_trouble: bool,
    /// Print one JSON object for each server
    #[arg(long)]
    json: bool,
}

/// What one server answered.
enum ServerReport {
    Whole(Box<Status>),
    Sources(SourcePage),
}

pub fn run(options: &ServerOptions, args: Args) -> anyhow::Result<ExitCode> {
    let remotes = options.remotes()?;
    let out = &mut io::stdout().lock();
    let is_healthy = match &remotes[..] {
        [] => ask(&options.client()?, &args)?.write(out, args.json)?,
        [remote] => ask(&Client::remote(remote)?, &args)?.write(out, args.json)?,
        _ => write_fleet(out, &remotes, &args)?,
    };
    Ok(if is_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn ask(client: &Client, args: &Args) -> anyhow::Result<ServerReport> {
    if !args.source.is_empty() || args.in_trouble {
        let mut page = sources::fetch(client, &args.source, args.in_trouble)?;
        // A broken file's sources may not be loaded, and then have no row. A limited token is refused the status.
        if let Some(status) = args.source.is_empty().then(|| client.status().ok()).flatten() {
            page.problems.extend(status.problems.into_iter().filter(|problem| problem.kind == "config_file_broken"));
        }
        return Ok(ServerReport::Sources(page));
    }
    match client.status() {
        // A token that is limited to some sources may see those.
        Err(ClientError::Refused(error)) if error.error == "forbidden" => {
            sources::fetch(client, &[], false).map(ServerReport::Sources)
        }
        status => Ok(ServerReport::Whole(Box::new(status?))),
    }
}

/// Asks them all at once, so that several that are down cost one timeout. Returns whether all are healthy.
fn write_fleet(out: &mut impl Write, remotes: &[Remote], args: &Args) -> anyhow::Result<bool> {
    let answers = std::thread::scope(|scope| {
        let asking = Vec::from_iter(remotes.iter().map(|remote| scope.spawn(|| ask(&Client::remote(remote)?, args))));
        Vec::from_iter(asking.into_iter().map(|thread| thread.join().expect("asking does not panic")))
    });
    let mut are_healthy = true;
    for (remote, answer) in remotes.iter().zip(answers) {
        are_healthy &= answer.as_ref().is_ok_and(ServerReport::is_healthy);
        if args.json {
            let mut object = answer.map_or_else(|error| json!({ "error": format!("{error:#}") }), |it| it.to_json());
            object["server"] = remote.name().into();
            writeln!(out, "{object}")?;
            continue;
        }
        writeln!(out, "== {}", remote.name())?;
        match answer {
            Ok(answer) => _ = answer.write(out, false)?,
            Err(error) => writeln!(out, "{error:#}")?,
        }
        writeln!(out)?;
    }
    Ok(are_healthy)
}

impl ServerReport {
    fn is_healthy(&self) -> bool {
        match self {
            Self::Whole(status) => status.healthy,
            Self::Sources(page) => page.healthy != Some(false),
        }
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Whole(status) => json!(status),
            Self::Sources(page) => {
                json!({ "healthy": page.healthy, "sources": page.sources, "problems": page.problems })
            }
        }
    }

    /// Returns whether the server is healthy.
    fn write(&self, out: &mut impl Write, as_json: bool) -> anyhow::Result<bool> {
        match self {
            _ if as_json => writeln!(out, "{}", self.to_json())?,
            Self::Whole(status) => write_whole(out, status)?,
            Self::Sources(page) => {
                if !self.is_healthy() {
                    writeln!(
                        out,
                        "NOT STORING EVENTS for any source. An operator sees why with plain `hooklog status`.\n"
                    )?;
                }
                sources::write_rows(out, &page.sources)?;
                secrets::write(out, &page.sources)?;
                problems::write_list(out, &page.problems)?;
            }
        }
        Ok(self.is_healthy())
    }
}

fn write_whole(out: &mut impl Write, status: &Status) -> io::Result<()> {
    problems::write(out, status)?;
    write_summary(out, status)?;
    certificates::write(out, status)?;
    super::compact::write_status(out, &status.compaction)?;
    super::prune::write_outlook(out, &status.retention)?;
    sources::write(out, status)?;
    secrets::write(out, &status.sources)?;
    if !status.consumers.is_empty() {
        writeln!(out)?;
        super::consumers::write_consumers(out, &status.consumers)?;
    }
    super::destinations::write_section(out, &status.destinations)
}

fn write_summary(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let tls_addresses = status.tls_listen.iter().map(|address| format!("{address} (TLS)"));
    let addresses: Vec<_> = status.listen.iter().map(ToString::to_string).chain(tls_addresses).collect();
    let connections: usize = status.connections_by_shard.iter().sum();
    writeln!(out, "listen  {}; shards: {}, connections: {connections}", addresses.join(", "), status.shards)?;
    writeln!(out, "node    {}", status.node)?;
    if !status.admin_urls.is_empty() {
        writeln!(out, "admin   {}", status.admin_urls.join(", "))?;
    }
    if let (Some(ack), Some(sync)) = (latencies(&status.ack_us), latencies(&status.log.sync_us)) {
        writeln!(out, "speed   replies: {ack}; synced writes: {sync}")?;
    }
    if !status.refused_by_reason.is_empty() {
        writeln!(out, "refused {}", reasons(&status.refused_by_reason))?;
    }
    let first = status.log.first_offset;
    let last = status.durable_offset;
    let offsets = if last < first { "empty".into() } else { format!("offsets {first} to {last}") };
    let index = status.index.map_or("being rebuilt".into(), |index| ByteSize(index.bytes).to_string());
    writeln!(out, "log     {offsets}, {}; index: {index}", ByteSize(status.log.bytes))?;
    writeln!(out, "disk    {} free of {}", ByteSize(status.disk.available_bytes), ByteSize(status.disk.total_bytes))
}

fn latencies(microseconds: &Distribution) -> Option<String> {
    let [median, p99] = [microseconds.quantile(0.5)? / 1e3, microseconds.quantile(0.99)? / 1e3];
    Some(format!("median {median:.1} ms, p99 {p99:.1} ms"))
}
