//! Fetches the certificates that PayPal's deliveries name, on the control plane, while those deliveries wait.
//!
//! A stranger can name a certificate too, so the fetches and the waiting bytes are bounded. Beyond a bound, and after
//! a failure, the delivery gets 503.

use super::{Mail, Mailbox};
use crate::admit::Arrival;
use crate::commit::Ticket;
use crate::config::Source;
use crate::http::{self, OwnedRequest};
use crate::log::wall_us;
use crate::provider::Verifier;
use anyhow::{Context, ensure};
use parking_lot::Mutex;
use reqwest::{Client, Proxy, redirect};
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;

/// Past this many fetches, only a sender that has none under way may start one at a new URL. So one sender's made-up
/// names cannot keep out the certificate that another sender names.
const SHARED_FETCHES: usize = 8;
const MAX_FETCHES: usize = 32;
const MAX_WAITING_BYTES: usize = 16 << 20;
/// Of those, for the deliveries that wait for the fetches which one sender has begun.
const MAX_WAITING_BYTES_PER_SENDER: usize = 2 << 20;
const MAX_CERTIFICATE_BYTES: usize = 64 << 10;
/// Within the default `commit_timeout`, which is the deadline of every held reply.
const FETCH_TIMEOUT: Duration = Duration::from_secs(4);
/// A failed fetch keeps its place this long, which bounds how often PayPal is asked.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A delivery whose reply is held.
pub struct Waiting {
    pub(crate) source: usize,
    pub(crate) request: OwnedRequest,
    /// The body as it came, if it was gzipped. That is what a reject keeps.
    pub(crate) gzipped: Option<Vec<u8>>,
    pub(crate) arrival: Arrival,
    pub(crate) ticket: Ticket,
}

pub(crate) struct Fetcher {
    control_plane: Handle,
    state: Mutex<State>,
}

/// A source's name and a URL.
type Wanted = (String, String);
type Queue = Vec<(Arc<Mailbox>, Waiting)>;

#[derive(Default)]
struct State {
    fetches: HashMap<Wanted, Fetch>,
}

struct Fetch {
    /// The network of the sender whose delivery began it.
    network: IpAddr,
    /// `None` during the pause after a failure.
    queue: Option<Queue>,
    waiting_bytes: usize,
}

impl State {
    fn has_room_for(&self, network: IpAddr) -> bool {
        let has_one = self.fetches.values().any(|fetch| fetch.network == network);
        self.fetches.len() < if has_one { SHARED_FETCHES } else { MAX_FETCHES }
    }

    /// Whether a delivery may wait for a URL that may be made up.
    fn may_wait_for(&self, wanted: &Wanted, network: IpAddr, bytes: usize) -> bool {
        let under_way = self.fetches.get(wanted);
        let begun_by = under_way.map_or(network, |fetch| fetch.network);
        let theirs = self.fetches.values().filter(|fetch| fetch.network == begun_by);
        let their_bytes: usize = theirs.map(|fetch| fetch.waiting_bytes).sum();
        (under_way.is_some() || self.has_room_for(network))
            && their_bytes + bytes <= MAX_WAITING_BYTES_PER_SENDER
            && self.waiting_bytes() + bytes <= MAX_WAITING_BYTES / 2
    }

    fn waiting_bytes(&self) -> usize {
        self.fetches.values().map(|fetch| fetch.waiting_bytes).sum()
    }
}

/// One IPv6 host usually has a whole /64 to choose its addresses from.
fn network_of(sender: IpAddr) -> IpAddr {
    match sender.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Fetcher {
    /// Call this on the control plane.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { control_plane: Handle::current(), state: Mutex::default() })
    }

    /// Whether the delivery may wait. If so, it comes back to `shard` when the fetch has ended, well or badly.
    pub fn hold(self: &Arc<Self>, source: &Arc<Source>, url: String, shard: &Arc<Mailbox>, waiting: Waiting) -> bool {
        let state = &mut *self.state.lock();
        let bytes = waiting.ticket.held_bytes as usize;
        // Made-up names must keep out neither a key set nor the daily renewal of a real certificate.
        let is_known = source.verifier.is_known_key_url(&url);
        let network = network_of(waiting.arrival.peer);
        let wanted = (source.name.clone(), url);
        let is_new = !state.fetches.contains_key(&wanted);
        if state.waiting_bytes() + bytes > MAX_WAITING_BYTES
            || !(is_known || state.may_wait_for(&wanted, network, bytes))
        {
            return false;
        }
        if is_new {
            self.control_plane.spawn(self.clone().fetch(source.clone(), wanted.clone()));
        }
        let fetch = state.fetches.entry(wanted).or_insert(Fetch { network, queue: Some(Vec::new()), waiting_bytes: 0 });
        let Some(queue) = &mut fetch.queue else { return false };
        queue.push((shard.clone(), waiting));
        fetch.waiting_bytes += bytes;
        true
    }

    async fn fetch(self: Arc<Self>, source: Arc<Source>, wanted: Wanted) {
        let fetched = fetch_certificate(&source.verifier, &wanted.1).await;
        self.release(&wanted);
        match fetched {
            Ok(()) => tracing::info!(source = source.name, url = wanted.1, "fetched a certificate"),
            Err(error) => {
                tracing::warn!(source = source.name, "{error:#}");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        self.state.lock().fetches.remove(&wanted);
    }

    fn release(&self, wanted: &Wanted) {
        let mut state = self.state.lock();
        let Some(fetch) = state.fetches.get_mut(wanted) else { return };
        fetch.waiting_bytes = 0;
        for (shard, waiting) in fetch.queue.take().unwrap_or_default() {
            shard.post(Mail::Resume(waiting.into()));
        }
    }
}

/// Gives the verifier the certificate that it asked for.
pub async fn fetch_certificate(verifier: &Verifier, url: &str) -> anyhow::Result<()> {
    let fetch = async {
        http::crypto_provider();
        let mut client = Client::builder().https_only(true).redirect(redirect::Policy::none()).timeout(FETCH_TIMEOUT);
        if let Some(proxy) = &verifier.options().certificate_proxy {
            client = client.proxy(Proxy::all(proxy)?);
        }
        // It reads the system's certificates.
        let client = tokio::task::spawn_blocking(|| client.build()).await??;
        let mut response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "the reply was {}", response.status());
        let mut pem = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            pem.extend_from_slice(&chunk);
            ensure!(pem.len() <= MAX_CERTIFICATE_BYTES, "the reply is too large for a certificate");
        }
        Ok(verifier.add_certificate(url, &pem, wall_us() / 1000)?)
    };
    fetch.await.with_context(|| format!("cannot fetch the certificate {url}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sender_cannot_take_all_the_room_for_waiting_deliveries() {
        let [forger, provider] = [1, 2].map(|host| IpAddr::from([192, 0, 2, host]));
        let wanted = |url: &str| ("paypal".to_owned(), url.to_owned());
        let fetch = Fetch { network: forger, queue: None, waiting_bytes: MAX_WAITING_BYTES_PER_SENDER };
        let state = State { fetches: HashMap::from_iter([(wanted("made up"), fetch)]) };
        assert!(!state.may_wait_for(&wanted("made up"), forger, 1));
        assert!(!state.may_wait_for(&wanted("another"), forger, 1));
        assert!(state.may_wait_for(&wanted("real"), provider, 4096));
    }
}
