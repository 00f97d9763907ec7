//! Objects of compressed JSON Lines in an S3 bucket.
//!
//! A batch becomes one object for each day and source in it. Their names come from the batch's pin, which stays the
//! same until the batch is delivered. So an attempt after a crash or a lost reply overwrites what the last one wrote,
//! and no event is in two objects.

use super::{http, in_time, node_name, tls};
use crate::config::{Destination, S3, S3Login};
use crate::deliver::batch::{OutboundBatch, SendResult};
use crate::deliver::check::Finding;
use crate::deliver::outbound::OutboundEvent;
use crate::log::View;
use anyhow::{Context, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::tz::Offset;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::client::{HttpClient, HttpConnector};
use object_store::{ClientOptions, ObjectStoreExt, RetryConfig, RetryError, StaticCredentialProvider};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

const COMPRESSION_LEVEL: i32 = 1;
const MAX_UPLOADS_AT_ONCE: usize = 8;
/// S3 fails a request now and then in normal service. Longer trouble is the schedule's to wait out.
const QUICK_RETRIES: usize = 2;

/// A destination's link to its bucket.
#[derive(Default)]
pub(super) struct Session {
    store: OnceCell<AmazonS3>,
}

impl Session {
    /// Delivers the whole batch or fails, as no event can be to blame.
    pub async fn send(
        &self,
        batch: &OutboundBatch,
        view: &View,
        target: &S3,
        destination: &Destination,
    ) -> anyhow::Result<SendResult> {
        let store = self.store.get_or_try_init(|| open(target, destination)).await?;
        let name = format!("{}-{}.jsonl.zst", node_name(&view.manifest), batch.pin.context("the batch has no name")?);
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for event in &batch.events {
            let date = Offset::UTC.to_datetime(event.received_at).date();
            folders.entry((date, event.delivery().source)).or_default().push(event.clone());
        }
        let uploads = stream::iter(folders).map(async |((date, source), events)| {
            let folder = target.prefix.clone().join(format!("date={date}")).join(format!("source={source}"));
            let object = spawn_blocking(move || compress(&events)).await??;
            store.put(&folder.join(name.as_str()), object.into()).await.map_err(explain)
        });
        uploads.buffer_unordered(MAX_UPLOADS_AT_ONCE).try_for_each(async |_| Ok(())).await?;
        Ok(SendResult::Each(vec![Ok(()); batch.events.len()]))
    }
}

fn compress(events: &[Arc<OutboundEvent>]) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    for event in events {
        encoder.write_all(&event.line)?;
    }
    encoder.finish()
}

/// Gives object_store the HTTP client that every destination has, with its certificates and its timeout.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

async fn open(target: &S3, destination: &Destination) -> anyhow::Result<AmazonS3> {
    let uses_tls = target.endpoint.as_ref().is_none_or(|endpoint| endpoint.scheme() == "https");
    let retry = RetryConfig { max_retries: QUICK_RETRIES, retry_timeout: destination.timeout, ..Default::default() };
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(&target.bucket)
        .with_http_connector(Connector(client(destination, uses_tls)?))
        .with_retry(retry);
    if let Some(endpoint) = &target.endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.as_str());
    }
    if let Some(region) = &target.region {
        builder = builder.with_region(region);
    }
    if let Some(S3Login { key_id, secret_key }) = &target.login {
        let credential = AwsCredential { key_id: key_id.clone(), secret_key: secret_key.clone(), token: None };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    }
    let store = builder.build()?;
    // Otherwise a host without a role would seem unable to reach the bucket.
    let credential = in_time(destination.timeout, store.credentials().get_credential()).await;
    credential
        .and_then(|found| found.map_err(explain))
        .context("found no credentials; set `access_key_id` and `secret_access_key`, or give this host a role")?;
    Ok(store)
}

/// Keeps only the code of a server's answer. The rest may quote the request's signature and session token.
fn explain(error: object_store::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error);
    let request = error.chain().find_map(|cause| cause.downcast_ref::<RetryError>());
    let Some((status, body)) =
        request.and_then(|request| Some((request.status()?, request.body().unwrap_or_default())))
    else {
        return anyhow!("{}", error.root_cause());
    };
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_alphanumeric()).next());
    match code {
        Some(code @ ("PermanentRedirect" | "AuthorizationHeaderMalformed")) => {
            anyhow!("HTTP {status}: {code}; set `region` to the bucket's")
        }
        Some(code) => anyhow!("HTTP {status}: {code}"),
        None => anyhow!("HTTP {status}"),
    }
}

/// Begins an upload and gives it up, which needs the right to write but makes no object.
pub(in crate::deliver) async fn inspect(target: &S3, destination: &Destination) -> anyhow::Result<Vec<Finding>> {
    let store = open(target, destination).await?;
    let mut upload = store.put_multipart(&target.prefix.clone().join("hooklog-check")).await.map_err(explain)?;
    // Without the right to abort it, an upload with no parts stays behind. That costs nothing.
    _ = upload.abort().await;
    Ok(vec![Finding::Fine(format!("connected; objects can be written to {}", destination.target.address()))])
}

fn client(destination: &Destination, uses_tls: bool) -> anyhow::Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls::client_config(&destination.tls, uses_tls)?)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(http::OUR_USER_AGENT)
        .timeout(destination.timeout)
        .connect_timeout(http::connect_timeout(destination))
        .pool_idle_timeout(http::IDLE_TIMEOUT);
    Ok(builder.build()?)
}
