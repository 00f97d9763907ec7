//! `hooklog send`

use super::request::{Trust, find_source, local_origin, parse_header, read_input};
use super::server_options::read_certificates;
use super::table::printable;
use crate::config::{Config, Source};
use crate::http::{self, OwnedRequest};
use anyhow::{Context, ensure};
use reqwest::{StatusCode, redirect};
use serde::de::IgnoredAny;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use url::{Position, Url};

const MAX_SHOWN_REPLY_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The source whose provider to imitate
    source: String,
    /// The body, sent byte for byte; `-` is standard input [default: a sample event]
    file: Option<PathBuf>,
    /// Give the event this id; sending the same id again is a retry
    #[arg(long)]
    id: Option<String>,
    /// Give the event this type, such as invoice.paid
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Send a wrong signature, and exit 0 only if the reply is 401
    #[arg(long)]
    forge: bool,
    /// Add a header, such as 'X-GitHub-Event: push'
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = parse_header)]
    headers: Vec<(String, Vec<u8>)>,
    /// Where to send it; without a path, the source's is added [default: the config's listener]
    #[arg(long, value_parser = parse_url)]
    url: Option<Url>,
    /// For https, trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print an equivalent curl command instead of sending
    #[arg(long)]
    curl: bool,
}

pub fn run(config: Option<&Path>, args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(config)?;
    let source = find_source(&config, &args.source)?;
    let mut url = args.url.clone().map_or_else(|| anyhow::Ok(local_origin(&config)?.parse()?), Ok)?;
    if url.path() == "/" {
        url.set_path(&source.paths[0]);
    }
    let origin = &url[..Position::BeforePath];
    let mut request = compose(source, &url, &args)?;
    let has_login = request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let login = source.authorization().filter(|_| !has_login);
    let trust = Trust::of(args.url.as_ref(), args.ca.as_deref(), origin);
    if args.curl {
        request.headers.iter_mut().for_each(|(_, value)| *value = source.verifier.blanker().without_secrets(value));
        if source.verifier.blanker().alters_stored_proof() {
            request.body = source.verifier.blanker().without_secrets(&request.body);
            request.target = String::from_utf8(source.verifier.blanker().without_secrets(request.target.as_bytes()))?;
        }
        request.headers.extend(login.map(|_| ("Authorization".into(), b"Basic <secret>".into())));
        writeln!(io::stdout(), "{}", trust.curl_command(&request, origin))?;
        return Ok(ExitCode::SUCCESS);
    }
    request.headers.extend(login.map(|login| ("Authorization".into(), login.into())));
    let (status, reply) = post(request, origin, trust, &args)?;
    writeln!(io::stdout(), "{} {}", status.as_u16(), printable(reply.trim_end()))?;
    let is_expected = if args.forge { status == StatusCode::UNAUTHORIZED } else { status.is_success() };
    Ok(if is_expected { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn compose(source: &Source, url: &Url, args: &Args) -> anyhow::Result<OwnedRequest> {
    let verifier = &source.verifier;
    let id = args.id.clone().unwrap_or_else(|| format!("test_{:016x}", fastrand::u64(..)));
    let target = url[Position::BeforePath..Position::AfterQuery].to_owned();
    let mut request = OwnedRequest { target, headers: args.headers.clone(), ..OwnedRequest::default() };
    match &args.file {
        Some(file) => request.body = read_one_event(file, source)?,
        None => verifier.sampler().write_sample_body(&id, 0, &mut request.body),
    }
    // An identity can depend on the type, so the type comes first.
    if let Some(kind) = &args.kind {
        request.method = "POST".into();
        verifier.sampler().set_type(kind, &mut request);
    }
    match (&args.file, &args.id) {
        (Some(_), None) => verifier.sampler().complete(&id, &mut request),
        (Some(_), Some(_)) => verifier.sampler().set_id(&id, &mut request),
        (None, _) => verifier.sampler().complete_sample(&id, &mut request),
    }
    if args.kind.is_some() {
        let (_, kind) = request.with_borrowed(|request| verifier.claimed_id_and_type(request));
        ensure!(kind == args.kind, "cannot give this {} event that type: put it in a file", verifier.provider());
    }
    let now_ms = jiff::Timestamp::now().as_millisecond();
    if args.forge {
        verifier.signer().forge(&mut request, now_ms)
    } else {
        verifier.signer().sign(&mut request, now_ms)
    }?;
    Ok(request)
}

/// Several events in one body would be stored as one, under the first id, and the real first event would then be dropped.
fn read_one_event(file: &Path, source: &Source) -> anyhow::Result<Vec<u8>> {
    let body = read_input(file)?;
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start();
    let values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    let has_several = json.starts_with(b"{") && values.take(2).filter(Result::is_ok).count() == 2;
    let name = &source.name;
    ensure!(
        !has_several,
        "this file holds several events, and `send` sends one: use `hooklog import {name} {}`",
        file.display()
    );
    Ok(body)
}

fn post(request: OwnedRequest, origin: &str, trust: Trust, args: &Args) -> anyhow::Result<(StatusCode, String)> {
    http::crypto_provider();
    // Providers follow no redirect, and reach the server through no proxy of ours.
    let mut client = reqwest::blocking::Client::builder().redirect(redirect::Policy::none()).no_proxy();
    if let Trust::File(ca) = trust {
        client = client.tls_certs_only(read_certificates(ca)?);
    } else if let Trust::Any = trust {
        client = client.tls_danger_accept_invalid_certs(true);
    } else if origin.starts_with("http:") {
        client = client.tls_certs_only([]);
    }
    let mut post = client.build()?.post(format!("{origin}{}", request.target)).body(request.body);
    for (name, value) in request.headers {
        post = post.header(name, value);
    }
    let advice = if args.url.is_some() { "" } else { " (is `hooklog serve` running?)" };
    let response = post.send().map_err(reqwest::Error::without_url);
    let response = response.with_context(|| format!("cannot send the event{advice}"))?;
    let status = response.status();
    let mut reply = Vec::new();
    response.take(MAX_SHOWN_REPLY_BYTES).read_to_end(&mut reply).context("the reply broke off")?;
    Ok((status, String::from_utf8_lossy(&reply).into_owned()))
}

pub(super) fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("give a URL that starts with http:// or https://")
}
