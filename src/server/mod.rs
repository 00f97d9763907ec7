//! Starts a server, runs its control plane, and drains it.

mod acme;
mod listeners;
mod renewal;
mod storage;
mod systemd;

pub use listeners::max_connections;
pub use storage::{LockedLog, Storage};

use crate::admin::{self, Admin, Socket};
use crate::config::Config;
use crate::deliver::Destinations;
use crate::event::SharedLog;
use crate::log::Folder;
use crate::metrics::Metrics;
use crate::rejects::StoreThread;
use crate::services::{Reloader, Services};
use crate::shard::{self, Listener, ShardPool};
use crate::uring::Ring;
use anyhow::Context;
use listeners::Inherited;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Serves until SIGTERM or SIGINT. SIGHUP reloads the config.
pub fn run(config: Config) -> anyhow::Result<()> {
    let inherited = Inherited::take(&config)?;
    systemd::report_starting();
    // Early, so that a host that blocks io_uring gets the remedy before anything is written.
    Ring::new()?;
    shard::leave_chosen_cores(&config.tuning)?;
    // Before the slow steps, so that a SIGHUP during them waits its turn instead of ending the process.
    let runtime = tokio_uring::Runtime::new(&tokio_uring::builder())?;
    let hangups = runtime.block_on(async { signal(SignalKind::hangup()) })?;
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    let log = LockedLog::open(&config.data_dir)?;

    // From here on callers queue up instead of being refused, while the index catches up.
    let socket = Socket::in_data_dir(&config.data_dir)?;
    let unix = socket.bind().context("cannot create the admin socket in the data folder")?;
    let admin_listener = admin::Listeners { unix, tcp: inherited.or_bind(&config.admin.listen).context("[admin]")? };
    let listeners = open_listeners(&config, &inherited)?;
    acme::restore(&config);
    config.save_owners(&config.data_dir);

    let metrics = Arc::new(Metrics::default());
    let storage = Storage::start(log, &config, metrics.clone())?;
    let reloader = Arc::new(Reloader::new(config));
    let configs = reloader.configs();
    let committer = storage.committer().clone();
    let rejects =
        StoreThread::start(configs.clone(), committer.clock()).context("cannot create the folder of rejects")?;
    let services = Services {
        configs,
        reloader,
        healthz_failed: Arc::default(),
        confirmations: Arc::default(),
        committer,
        metrics,
        rejects: rejects.store(),
    };
    let served = runtime.block_on(serve(services, listeners, admin_listener, hangups));
    // Dropping the runtime would wait for its blocking tasks, such as a name lookup or an operator's job. Whatever they
    // save is replaced atomically, so they can end with the process.
    std::mem::forget(runtime);
    drop(rejects);
    socket.remove();
    storage.stop().and(served)
}

async fn serve(
    services: Services,
    listeners: Vec<Listener>,
    admin_listener: admin::Listeners,
    hangups: Signal,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = services.config();
    let plain = addresses_of(&listeners, false)?;
    let tls = addresses_of(&listeners, true)?;
    let log = SharedLog::start(Folder::of_log(&config.data_dir), services.committer.watch_view())?;
    let destinations = Destinations::start(&services, log.clone()).await?;
    let shards = ShardPool::start(&services, listeners, max_connections(config.limits.connections))?;
    for url in plain.iter().map(|at| format!("http://{at}")).chain(tls.iter().map(|at| format!("https://{at}"))) {
        let offset = services.committer.view().durable_offset();
        tracing::info!(shards = config.shards, sources = config.sources.len(), offset, "listening on {url}");
    }

    systemd::report_ready(&services.committer, shards.mailboxes());
    tokio::spawn(reload_on(hangups, services.reloader.clone()));
    tokio::spawn(renewal::watch_files(services.configs.clone()));
    tokio_uring::spawn(acme::run(services.configs.clone()));
    let admin = Admin::new(services, log, destinations.clone(), plain, tls, shards.mailboxes().to_vec());
    let _access_log = admin.spawn(admin_listener)?;

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("draining");
    systemd::report_stopping();
    let signalled = std::time::Instant::now();
    tokio::task::spawn_blocking(|| shards.drain()).await?;
    destinations.stop(signalled).await;
    Ok(())
}

fn open_listeners(config: &Config, inherited: &Inherited) -> anyhow::Result<Vec<Listener>> {
    let sockets = inherited.or_bind(&[&config.listen, config.tls_listen()].concat())?.into_iter().enumerate();
    Ok(sockets.map(|(place, socket)| Listener { socket, is_tls: place >= config.listen.len() }).collect())
}

fn addresses_of(listeners: &[Listener], is_tls: bool) -> std::io::Result<Vec<SocketAddr>> {
    listeners.iter().filter(|listener| listener.is_tls == is_tls).map(|listener| listener.socket.local_addr()).collect()
}

async fn reload_on(mut hangups: Signal, reloader: Arc<Reloader>) {
    while hangups.recv().await.is_some() {
        // The reloader logs the outcome.
        let _ = reloader.reload().await;
    }
}
