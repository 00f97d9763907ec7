//! NATS with JetStream.

use super::free_port;
use crate::support::*;
use async_nats::jetstream::{self, message::StreamMessage};
use std::process::Command;
use std::time::Duration;

/// One server, or a cluster.
pub struct Nats {
    pub ports: Vec<u16>,
    servers: Vec<Option<Process>>,
    site: Site,
    /// For the test's own requests.
    pub options: Box<dyn Fn() -> async_nats::ConnectOptions + Sync>,
}

impl Nats {
    pub fn start(count: usize, settings: &str) -> Self {
        let [ports, route_ports] = [(); 2].map(|()| Vec::from_iter((0..count).map(|_| free_port())));
        let routes = Vec::from_iter(route_ports.iter().map(|port| format!("\"nats://127.0.0.1:{port}\""))).join(",");
        let servers = Vec::from_iter((0..count).map(|_| None));
        let options = Box::new(Default::default);
        let mut nats = Self { ports, servers, site: Site::empty(), options };
        for (number, route_port) in route_ports.iter().enumerate() {
            let cluster = format!("cluster {{ name: test, listen: \"127.0.0.1:{route_port}\", routes: [{routes}] }}");
            let port = nats.ports[number];
            let cluster = if count > 1 { &cluster } else { "" };
            let own =
                format!("server_name: n{number}\nlisten: \"127.0.0.1:{port}\"\njetstream {{ store_dir: n{number} }}");
            nats.site.write(&format!("n{number}.conf"), [&own, cluster, settings].join("\n"));
            nats.restart(number);
        }
        nats
    }

    pub fn kill(&mut self, number: usize) {
        self.servers[number] = None;
    }

    pub fn restart(&mut self, number: usize) {
        let mut command = Command::new("/usr/sbin/nats-server");
        let process = Process::spawn(command.args(["-c", &format!("n{number}.conf")]).current_dir(self.site.path("")));
        wait_until("NATS is up", || process.stderr().contains("Server is ready"));
        self.servers[number] = Some(process);
    }

    /// Edits a server's config, and has it read again without a restart.
    pub fn reload(&mut self, number: usize, old: &str, new: &str) {
        let name = format!("n{number}.conf");
        self.site.write(&name, self.site.read(&name).replace(old, new));
        let server = self.servers[number].as_mut().unwrap();
        server.signal(Signal::HUP);
        wait_until("NATS has reloaded", || server.stderr().contains("Reloaded server configuration"));
    }

    pub fn url(&self) -> String {
        Vec::from_iter(self.ports.iter().map(|port| format!("nats://127.0.0.1:{port}"))).join(",")
    }

    /// Tries again until `work` succeeds, as a cluster may be choosing a leader.
    fn ask<T>(&self, work: impl AsyncFn(jetstream::Context) -> Result<T, async_nats::Error>) -> T {
        hooklog::http::crypto_provider();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let attempt = async || {
            let servers = Vec::from_iter(self.ports.iter().map(|port| format!("127.0.0.1:{port}")));
            let mut context = jetstream::new((self.options)().connect(servers).await?);
            context.set_timeout(Duration::from_secs(1));
            work(context).await
        };
        wait_for("NATS answers", || runtime.block_on(attempt()).inspect_err(|error| eprintln!("NATS: {error}")).ok())
    }

    /// The stream `HOOKLOG`, on every server, with a duplicate window of 35 days unless `change` says otherwise.
    pub fn create_stream(&self, change: impl Fn(&mut jetstream::stream::Config)) {
        let mut config = jetstream::stream::Config {
            name: "HOOKLOG".into(),
            subjects: vec!["hooklog.>".into()],
            num_replicas: self.ports.len(),
            duplicate_window: Duration::from_hours(35 * 24),
            ..Default::default()
        };
        change(&mut config);
        self.ask(async |context| Ok(context.create_stream(config.clone()).await.map(drop)?));
    }

    pub fn leader(&self) -> usize {
        self.ask(async |context| {
            let cluster = context.get_stream("HOOKLOG").await?.cached_info().cluster.clone();
            Ok(cluster.and_then(|cluster| cluster.leader).ok_or("no leader")?.trim_start_matches('n').parse()?)
        })
    }

    pub fn messages(&self) -> Vec<StreamMessage> {
        self.ask(async |context| {
            let stream = context.get_stream("HOOKLOG").await?;
            let mut messages = Vec::new();
            for sequence in 1..=stream.cached_info().state.last_sequence {
                messages.push(stream.get_raw_message(sequence).await?);
            }
            Ok(messages)
        })
    }
}
