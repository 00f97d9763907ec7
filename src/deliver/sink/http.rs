//! One signed request for each event.

use super::{Settings, describe, metadata, tls};
use crate::config::{Config, Destination, Http, Signing};
use crate::deliver::batch::{Failure, FailureKind, Outcome, SendResult};
use crate::deliver::outbound::OutboundEvent;
use crate::http::OwnedRequest;
use crate::log::wall_us;
use crate::provider::Verifier;
use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use std::time::{Duration, SystemTime};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};
use tower::BoxError;
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;
use url::{Position, Url};

pub(super) const OUR_USER_AGENT: &str = concat!("hooklog/", env!("CARGO_PKG_VERSION"));
/// Shorter than the keep-alive of common servers, so that none closes a connection as we use it.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// While a slow handler works, probes keep a NAT from forgetting the connection, and notice a host that has gone.
const KEEPALIVE_EVERY: Duration = Duration::from_secs(15);
const MAX_CONNECT_TIME: Duration = Duration::from_secs(10);
/// A longer reply is not read to its end, which costs its connection.
const MAX_REPLY_BYTES: usize = 256 << 10;

/// Headers that belong to the provider's connection, or that a handler's framework would obey. None is signed.
#[rustfmt::skip]
const WITHHELD: &[&str] = &[
    "accept-encoding", "connection", "content-encoding", "content-length", "expect", "forwarded", "host",
    "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "via",
    "x-method-override", "x-original-url", "x-rewrite-url",
    // A CDN or a proxy in front of hooklog adds these. One in front of the handler would trust them, or see a loop.
    "cdn-loop", "true-client-ip", "x-client-ip", "x-cluster-client-ip", "x-original-forwarded-for", "x-real-ip",
];
#[rustfmt::skip]
const WITHHELD_PREFIXES: &[&str] = &[
    "hooklog-", "proxy", "x-forwarded-", "x-http-method",
    "akamai-", "cf-", "cloudfront-", "fastly-", "fly-", "x-amzn-mtls-", "x-amzn-oidc-", "x-azure-", "x-envoy-",
];
/// A library that verifies our signature would read these instead of ours.
const STANDARD_WEBHOOKS: &[&str] =
    &["webhook-id", "webhook-timestamp", "webhook-signature", "svix-id", "svix-timestamp", "svix-signature"];

/// No event is to blame for it.
#[derive(Debug, thiserror::Error)]
#[error("every secret of this destination is past its `until`: add a new one and reload")]
struct SecretsExpired;

/// A destination's connections to its handler.
///
/// They are hyper's own. `reqwest` copies each request in case of a redirect or a retry, and we want neither.
#[derive(Default)]
pub(super) struct Session {
    handler: OnceCell<Handler>,
}

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

struct Handler {
    client: Client<Connector, Full<Bytes>>,
    uri: Uri,
}

impl Session {
    /// Fails if the destination cannot be reached.
    pub async fn send(&self, event: &OutboundEvent, target: &Http, settings: &Settings) -> anyhow::Result<SendResult> {
        let handler = self.handler.get_or_try_init(async || Handler::new(target, &settings.destination)).await?;
        let request = match build_request(event, target, &handler.uri, &settings.config) {
            Ok(request) => request,
            Err(error) if error.is::<SecretsExpired>() => return Err(error),
            Err(error) => return Ok(SendResult::Each(vec![Err(FailureKind::Unsendable.because(describe(error)))])),
        };
        let timeout = settings.destination.timeout;
        let deadline = Instant::now() + timeout;
        let outcome = match timeout_at(deadline, handler.client.request(request)).await {
            Ok(Ok(mut response)) => {
                let _ = timeout_at(deadline, discard_body(response.body_mut())).await;
                outcome_of(&response)
            }
            Ok(Err(error)) if error.is_connect() => return Err(root_cause(error).context("cannot connect")),
            Ok(Err(error)) => Err(FailureKind::Unanswered.because(describe(root_cause(error)))),
            Err(_) => {
                Err(FailureKind::Unanswered.because(format!("no answer in {}", humantime::format_duration(timeout))))
            }
        };
        Ok(SendResult::Each(vec![outcome]))
    }
}

impl Handler {
    fn new(target: &Http, destination: &Destination) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE_EVERY));
        tcp.set_keepalive_interval(Some(KEEPALIVE_EVERY));
        tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE_EVERY));
        // This one is divided among a name's addresses. The outer one covers DNS and the TLS handshake too.
        tcp.set_connect_timeout(Some(connect_timeout(destination)));
        let tls = tls::client_config(&destination.tls, target.url.scheme() == "https")?;
        let connector = Timeout::new(HttpsConnector::from((tcp, tls)), connect_timeout(destination));
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Ok(Self { client: builder.build(Connector::new(connector)), uri: uri_of(&target.url)? })
    }
}

pub(super) fn connect_timeout(destination: &Destination) -> Duration {
    MAX_CONNECT_TIME.min(destination.timeout / 2)
}

fn uri_of(url: &Url) -> anyhow::Result<Uri> {
    url[..Position::AfterQuery].parse().context("the URL cannot be requested")
}

/// The outer errors say little.
fn root_cause(error: hyper_util::client::legacy::Error) -> anyhow::Error {
    anyhow::Error::msg(anyhow::Error::from(error).root_cause().to_string())
}

fn build_request(
    event: &OutboundEvent,
    target: &Http,
    uri: &Uri,
    config: &Config,
) -> anyhow::Result<Request<Full<Bytes>>> {
    let delivery = event.delivery();
    let now_ms = wall_us() / 1000;
    let as_provider = matches!(target.signing, Signing::Provider);
    let theirs = delivery.header_pairs().map(|(name, value)| (name.to_ascii_lowercase(), value.to_vec()));
    let connection = delivery.header_pairs().filter(|(name, _)| name.eq_ignore_ascii_case("connection"));
    let hop_by_hop = Vec::from_iter(connection.flat_map(|(_, names)| names.split(|&byte| byte == b',')));
    let is_hop_by_hop =
        |name: &str| hop_by_hop.iter().any(|hop| hop.trim_ascii().eq_ignore_ascii_case(name.as_bytes()));
    let mut signed = OwnedRequest {
        method: if as_provider { delivery.method } else { "POST" }.to_owned(),
        target: delivery.target.to_owned(),
        headers: theirs.filter(|(name, _)| is_passed_on(name, as_provider) && !is_hop_by_hop(name)).collect(),
        body: delivery.body.to_vec(),
    };
    if !signed.headers.iter().any(|(name, _)| name == "webhook-id") {
        signed.headers.push(("webhook-id".into(), event.key().into()));
    }
    let mut uri = uri.clone();
    match &target.signing {
        Signing::StandardWebhooks(signers) => sign_standard(&mut signed, signers, now_ms)?,
        Signing::Provider => {
            let source =
                config.source(delivery.source).filter(|source| source.verifier.provider() == delivery.provider);
            let source = source.context("the config no longer has this event's source, whose secret would sign it")?;
            source.verifier.sign_stored(&mut signed, event.id.as_deref(), now_ms)?;
            if let Some((_, query)) = signed.target.split_once('?') {
                let mut url = target.url.clone();
                url.set_query(Some(&target.url.query().map_or(query.to_owned(), |own| format!("{own}&{query}"))));
                uri = uri_of(&url)?;
            }
        }
        Signing::None => {}
    }

    let mut request = Request::new(signed.body.into());
    *request.method_mut() = signed.method.parse()?;
    *request.uri_mut() = uri;
    let headers = request.headers_mut();
    *headers = HeaderMap::with_capacity(signed.headers.len() + 14);
    // An empty value is a credential that was blanked.
    for (name, value) in signed.headers.into_iter().filter(|(_, value)| !value.is_empty()) {
        headers.append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    metadata::each_header(event, &delivery, |name, value| {
        // Neither can fail, as the name is ours and the value is percent-encoded.
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            headers.insert(name, value);
        }
    });
    headers.extend(target.headers.clone());
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(OUR_USER_AGENT));
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    Ok(request)
}

pub fn is_passed_on(name: &str, as_provider: bool) -> bool {
    // CGI and the frameworks that follow it read `_` as `-`.
    let name = if name.contains('_') { &name.replace('_', "-") } else { name };
    !WITHHELD.contains(&name)
        && !WITHHELD_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && (as_provider || !STANDARD_WEBHOOKS.contains(&name))
}

/// Lists a signature from each secret that is not past its end date.
fn sign_standard(request: &mut OwnedRequest, signers: &[Verifier], now_ms: i64) -> anyhow::Result<()> {
    let mut signatures = Vec::new();
    for signer in signers.iter().map(Verifier::signer).filter(|signer| signer.can_sign(now_ms)) {
        signer.sign(request, now_ms)?;
        let signed = request.headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("webhook-signature"));
        signatures.extend(signed.map(|(_, signature)| signature));
    }
    anyhow::ensure!(!signatures.is_empty(), SecretsExpired);
    request.headers.push(("webhook-signature".into(), signatures.join(&b' ')));
    Ok(())
}

/// The reply's body is never kept: it may quote the event, or the signature that the handler expected.
async fn discard_body(body: &mut Incoming) {
    let mut read_bytes = 0;
    while read_bytes < MAX_REPLY_BYTES
        && let Some(Ok(frame)) = body.frame().await
    {
        read_bytes += frame.data_ref().map_or(0, Bytes::len);
    }
}

fn outcome_of(response: &Response<Incoming>) -> Outcome {
    let status = response.status();
    let retry_after = retry_after(response.headers());
    let failure = |kind, note: &str| Err(Failure { kind, error: format!("HTTP {status}{note}").into(), retry_after });
    match status.as_u16() {
        200..300 => Ok(()),
        300..400 => failure(FailureKind::Failed, "; redirects are not followed, so set `url` to the final address"),
        410 => failure(FailureKind::Gone, ""),
        413 | 422 => failure(FailureKind::Refused, ""),
        429 => failure(FailureKind::Throttled, ""),
        503 if retry_after.is_some() => failure(FailureKind::Throttled, ""),
        502..=504 => failure(FailureKind::Unanswered, ""),
        _ => failure(FailureKind::Failed, ""),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
}
