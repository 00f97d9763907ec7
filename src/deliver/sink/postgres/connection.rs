//! One connection to the server that takes writes, and transactions on it.

use crate::config::{Postgres, PostgresHost, PostgresTls};
use crate::deliver::sink::{describe, in_time};
use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::join3;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslMethod, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509CheckFlags;
use postgres_openssl::MakeTlsConnector;
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::net::lookup_host;
use tokio::task::JoinHandle;
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres::{AsyncMessage, Client, Config, Error};

/// For each address, from the first packet to the end of the login, unless the URL has `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Bodies of 2 KB and more are compressed, and with the default method that is a fifth of the server's work.
const CAN_CHOOSE_LZ4: &str = "SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY (enumvals)";

/// The connection keeps no state on the server between transactions, so it works through a transaction pooler such as
/// PgBouncer. There, each transaction may reach another session, and even another server.
pub(super) struct Connection {
    pub client: Client,
    timeout: Duration,
    /// Whether the server has LZ4, and its operator has not chosen a method.
    uses_lz4: bool,
    /// Set when the server warns that a commit has stopped waiting for its standbys. The commit still succeeds.
    skipped_standbys: Arc<AtomicBool>,
    io: JoinHandle<()>,
}

impl Connection {
    /// Like libpq, passes over each host that is down, hung or read-only.
    pub async fn open(target: &Postgres, timeout: Duration) -> anyhow::Result<Self> {
        let tls = tls_connector(target.tls.as_ref()).context("cannot use the certificates")?;
        let limit = target.options.get_connect_timeout().map_or(CONNECT_TIMEOUT.min(timeout), |limit| *limit);
        let mut hosts = Vec::from_iter(&target.hosts);
        if target.options.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut hosts);
        }
        let mut failures = Vec::new();
        for host in hosts {
            match Self::open_host(host, target, &tls, limit, timeout).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failures.push(format!("{}:{}: {}", host.name, host.port, explain(&describe(error)))),
            }
        }
        bail!("cannot connect to {}", failures.join("; "))
    }

    async fn open_host(
        host: &PostgresHost,
        target: &Postgres,
        tls: &MakeTlsConnector,
        limit: Duration,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let addresses: Vec<Option<IpAddr>> = if host.is_socket() || host.address.is_some() {
            vec![host.address]
        } else {
            let found = in_time(limit, lookup_host((host.name.as_str(), host.port))).await??;
            found.map(|address| Some(address.ip())).collect()
        };
        let mut opened = Err(anyhow!("the name has no address"));
        for address in addresses {
            let mut options = target.options.clone();
            options.host(&host.name).port(host.port);
            match address {
                Some(address) => options.hostaddr(address),
                // PostgreSQL has no TLS on a Unix socket.
                None => options.ssl_mode(SslMode::Disable),
            };
            opened = in_time(limit, Self::log_in(&options, tls.clone(), timeout)).await.flatten();
            if opened.is_ok() {
                break;
            }
        }
        opened
    }

    async fn log_in(options: &Config, tls: MakeTlsConnector, timeout: Duration) -> anyhow::Result<Self> {
        let (client, mut io) = options.connect(tls).await.map_err(without_detail)?;
        let skipped_standbys = Arc::new(AtomicBool::new(false));
        let has_skipped = skipped_standbys.clone();
        let io = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| io.poll_message(context)).await {
                // The warning has no SQLSTATE of its own, and its text is translated.
                if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN")) {
                    has_skipped.store(true, Ordering::Relaxed);
                }
            }
        });
        let mut connection = Self { client, timeout, uses_lz4: false, skipped_standbys, io };
        let can_choose = connection.client.query_typed_opt(CAN_CHOOSE_LZ4, &[]).await.map_err(without_detail)?;
        connection.uses_lz4 = can_choose.is_some();
        Ok(connection)
    }

    /// The statements that open a transaction.
    ///
    /// A session that waits for a lock does not notice that its client has gone, so without `lock_timeout` each attempt
    /// would leave one behind. A commit that has not waited for the disk is no confirmation.
    pub fn begin(&self) -> String {
        let milliseconds = self.timeout.as_millis();
        let compression = if self.uses_lz4 { "SET LOCAL default_toast_compression = lz4;" } else { "" };
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {}; \
             SET LOCAL idle_in_transaction_session_timeout = {milliseconds}; {compression} \
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';",
            milliseconds.div_ceil(2)
        )
    }

    /// Commits one request, in one round trip. The inner error is the server's, after which the connection still works.
    pub async fn transaction<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> anyhow::Result<Result<T, Error>> {
        let begin = self.begin();
        // Each is sent when it is first polled, so they leave in this order without waiting for each other.
        let pipeline = join3(self.client.batch_execute(&begin), request, self.client.batch_execute("COMMIT"));
        let (begun, answer, committed) = in_time(self.timeout, pipeline).await?;
        begun.map_err(without_detail)?;
        ensure!(!self.skipped_standbys.load(Ordering::Relaxed), "the wait for a synchronous standby was cancelled");
        Ok(answer.and_then(|answer| committed.map(|()| answer)))
    }
}

/// A statement that hangs would otherwise keep its connection open.
impl Drop for Connection {
    fn drop(&mut self) {
        self.io.abort();
    }
}

/// Leaves out a server error's detail, which quotes the row.
pub(super) fn without_detail(error: Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("{} (SQLSTATE {})", error.message(), error.code().code()),
        None => error.into(),
    }
}

/// OpenSSL verifies as it does for `psql`: it takes self-signed and version 1 certificates, and a name that is only in
/// the subject. PostgreSQL's own manual makes all three.
fn tls_connector(tls: Option<&PostgresTls>) -> anyhow::Result<MakeTlsConnector> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    let Some(PostgresTls { certificates, checks_name }) = tls else {
        return Ok(MakeTlsConnector::new(builder.build()));
    };
    builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    postgres_openssl::set_postgresql_alpn(&mut builder)?;
    let authorities = certificates.authorities.clone();
    let authorities = authorities.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs.into());
    let mut store = X509StoreBuilder::new()?;
    for authority in authorities.iter().filter_map(|authority| X509::from_der(authority).ok()) {
        store.add_cert(authority)?;
    }
    builder.set_cert_store(store.build());
    if let Some(identity) = &certificates.identity {
        builder.set_certificate(&*X509::from_der(&identity.chain[0])?)?;
        for issuer in &identity.chain[1..] {
            builder.add_extra_chain_cert(X509::from_der(issuer)?)?;
        }
        builder.set_private_key(&*PKey::private_key_from_der(identity.key.secret_der())?)?;
    }
    let mut connector = MakeTlsConnector::new(builder.build());
    let checks_name = *checks_name;
    let mut flags = X509CheckFlags::NO_PARTIAL_WILDCARDS;
    // Public authorities stopped naming a host in the subject alone long ago.
    flags.set(X509CheckFlags::ALWAYS_CHECK_SUBJECT, certificates.authorities.is_some());
    connector.set_callback(move |connection, host| {
        // The library's own check would overwrite the flags.
        connection.set_verify_hostname(false);
        let check = connection.param_mut();
        check.set_hostflags(flags);
        match host.parse() {
            _ if !checks_name => Ok(()),
            Ok(address) => check.set_ip(address),
            Err(_) => check.set_host(host),
        }
    });
    Ok(connector)
}

/// hooklog is stricter than `psql`, so a URL that works there needs a word on why it fails here.
fn explain(failure: &str) -> String {
    // OpenSSL's text names its own source files, and ends with the reason.
    let reason = failure.rsplit(": ").next().filter(|_| failure.contains("certificate verify failed"));
    let remedy = match reason {
        Some(reason) if reason.contains("mismatch") => "use a name that it has, or sslmode=verify-ca with `ca`",
        Some(reason) if reason.contains("expired") => "renew it",
        Some(_) => "every sslmode but disable verifies it, so give its authority as `ca`",
        None if failure.contains("does not support TLS") => {
            return format!("{failure}; turn it on, or add sslmode=disable");
        }
        None => return failure.to_owned(),
    };
    format!("its certificate is refused ({}): {remedy}", reason.unwrap_or_default())
}
