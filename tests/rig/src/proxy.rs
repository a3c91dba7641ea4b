//! A loopback proxy that puts a broker at a distance, or behind a faulty network.

mod connection;
mod wire;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::types::RDKafkaRespErr;

use self::connection::Connection;
pub use self::wire::ApiKey;
use super::kafka::ATTEMPT;
use super::{Kafka, wait_for};

/// Passes everything on until it is given a fault. It reads the protocol, so it cannot carry TLS.
pub struct Proxy(Arc<Network>);

/// What the connections of one proxy share.
struct Network {
    address: SocketAddr,
    broker: SocketAddr,
    state: Mutex<State>,
    admitting: Condvar,
}

#[derive(Default)]
struct State {
    faults: Faults,
    connections: Vec<Arc<Connection>>,
    is_closed: bool,
    /// When the bytes that have been let through so far will have used up their bandwidth.
    busy_until: Option<Instant>,
    requests: HashMap<ApiKey, usize>,
    fetch_replies: usize,
    reply_bytes: u64,
}

#[derive(Default)]
struct Faults {
    round_trip: Duration,
    fetch_delay: Duration,
    bytes_per_second: Option<u32>,
    remote_read: Duration,
    is_coordinator_cut_off: bool,
    holds_new_connections: bool,
    error: Option<(ApiKey, RDKafkaRespErr)>,
}

impl Proxy {
    #[track_caller]
    pub fn to(kafka: &Kafka) -> Self {
        Self::try_to(kafka).expect("a single broker that advertises 127.0.0.1")
    }

    /// `None` unless there is a single broker, and it advertises 127.0.0.1.
    pub fn try_to(kafka: &Kafka) -> Option<Self> {
        let metadata = wait_for("the list of brokers", || {
            kafka.admin().inner().fetch_metadata(None, ATTEMPT).ok()
        });
        let port = match metadata.brokers() {
            [only] if only.host() == "127.0.0.1" => only.port().try_into().ok()?,
            _ => return None,
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("listen on loopback");
        let network = Arc::new(Network {
            address: listener.local_addr().expect("a listener's address"),
            broker: (Ipv4Addr::LOCALHOST, port).into(),
            state: Mutex::default(),
            admitting: Condvar::new(),
        });
        let proxy = Self(Arc::clone(&network));
        thread::spawn(move || network.accept(&listener));
        Some(proxy)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Delays every reply.
    pub fn add_round_trip(&self, round_trip: Duration) {
        self.0.state().faults.round_trip = round_trip;
    }

    /// Delays Fetch replies, and so whatever follows one on its connection.
    pub fn delay_fetches(&self, delay: Duration) {
        self.0.state().faults.fetch_delay = delay;
    }

    /// Limits the replies of all connections together.
    pub fn limit_bandwidth(&self, bytes_per_second: u32) {
        self.0.state().faults.bytes_per_second = Some(bytes_per_second);
    }

    /// Imitates tiered storage before Kafka 3.8: reading records takes this long, and a Fetch that
    /// will not wait for that gets the watermarks alone, when its wait is over.
    pub fn read_remotely(&self, read_time: Duration) {
        self.0.state().faults.remote_read = read_time;
    }

    /// Silences the open connections both ways, and leaves their sockets open. New ones work.
    pub fn black_hole_open_connections(&self) {
        self.0.state().connections.iter().for_each(|c| c.silence());
    }

    /// From now on, a connection is silenced when it sends a request for the coordinator.
    pub fn cut_off_coordinator(&self) {
        self.0.state().faults.is_coordinator_cut_off = true;
    }

    /// New connections wait unanswered until [`Proxy::mend`].
    pub fn hold_new_connections(&self) {
        self.0.state().faults.holds_new_connections = true;
    }

    /// Puts this error into the next reply to an OffsetCommit or a ConsumerGroupHeartbeat, and
    /// silences that connection, so the broker does not learn what the client makes of it.
    pub fn fail_next(&self, key: ApiKey, error: RDKafkaRespErr) {
        self.0.state().faults.error = Some((key, error));
    }

    /// Ends every fault. Silenced connections have lost bytes, so they are closed.
    pub fn mend(&self) {
        let mut state = self.0.state();
        state.faults = Faults::default();
        let silenced = state.connections.extract_if(.., |c| c.is_silent());
        silenced.for_each(|connection| connection.close());
        self.0.admitting.notify_all();
    }

    /// How many requests of this kind have been passed to the broker.
    pub fn requests(&self, key: ApiKey) -> usize {
        self.0.state().requests.get(&key).copied().unwrap_or(0)
    }

    /// How many Fetch replies have been passed to a client in full.
    pub fn fetch_replies(&self) -> usize {
        self.0.state().fetch_replies
    }

    /// The bytes passed to clients, those of replies that were cut short included.
    pub fn reply_bytes(&self) -> u64 {
        self.0.state().reply_bytes
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.is_closed = true;
        state.connections.drain(..).for_each(|c| c.close());
        // The thread that accepts is waiting in one of two places.
        self.0.admitting.notify_all();
        drop(TcpStream::connect_timeout(&self.0.address, ATTEMPT));
    }
}

impl Network {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten() {
            let is_held =
                |state: &mut State| state.faults.holds_new_connections && !state.is_closed;
            let mut state = self.admitting.wait_while(self.state(), is_held).unwrap();
            if state.is_closed {
                return;
            }
            // If the broker is down, the client sees its connection close.
            state.connections.extend(Connection::open(&self, client));
        }
    }
}
