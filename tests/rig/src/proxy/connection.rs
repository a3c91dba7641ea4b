//! One client's connection through the proxy, where the faults take effect.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::Network;
use super::wire::{self, ApiKey, Request};

/// Under a bandwidth limit, connections take turns with this many bytes.
const TURN_BYTES: usize = 16 << 10;

pub struct Connection {
    client: TcpStream,
    broker: TcpStream,
    is_silent: AtomicBool,
}

struct Reply {
    frame: Vec<u8>,
    due: Instant,
    is_fetch: bool,
    /// The connection falls silent after it.
    is_last: bool,
}

impl Connection {
    pub(super) fn open(network: &Arc<Network>, client: TcpStream) -> io::Result<Arc<Self>> {
        let broker = TcpStream::connect(network.broker)?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let connection = Arc::new(Self {
            client,
            broker,
            is_silent: AtomicBool::new(false),
        });
        let (asked, requests) = mpsc::channel();
        let (answered, replies) = mpsc::channel();
        let share = || (Arc::clone(&connection), Arc::clone(network));

        let (this, network) = share();
        thread::spawn(move || {
            let _ = this.pass_requests(&network, &asked);
            this.end(&network);
        });
        // Apart from the writing, so that the delays of replies in flight together do not add up.
        let (this, network) = share();
        thread::spawn(move || this.read_replies(&network, &requests, &answered));
        let (this, network) = share();
        thread::spawn(move || {
            let _ = this.write_replies(&network, &replies);
            this.end(&network);
        });
        Ok(connection)
    }

    pub fn silence(&self) {
        self.is_silent.store(true, Ordering::SeqCst);
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Ordering::SeqCst)
    }

    pub fn close(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.broker.shutdown(Shutdown::Both);
    }

    /// One side has hung up. A black hole keeps even that from the other.
    fn end(self: &Arc<Self>, network: &Network) {
        if !self.is_silent() {
            self.close();
            let mut state = network.state();
            state.connections.retain(|other| !Arc::ptr_eq(self, other));
        }
    }

    fn pass_requests(&self, network: &Network, asked: &Sender<Request>) -> io::Result<()> {
        loop {
            let frame = wire::read_frame(&self.client)?;
            let request = Request::of(&frame);
            let mut state = network.state();
            if state.faults.is_coordinator_cut_off && request.key.is_for_coordinator() {
                self.silence();
            }
            if !self.is_silent() {
                *state.requests.entry(request.key).or_default() += 1;
                drop(state);
                let _ = asked.send(request);
                (&self.broker).write_all(&frame)?;
            }
        }
    }

    fn read_replies(
        &self,
        network: &Network,
        requests: &Receiver<Request>,
        answered: &Sender<Reply>,
    ) -> Option<()> {
        loop {
            let frame = wire::read_frame(&self.broker).ok()?;
            // A Produce with acks=0 has no reply.
            let request = requests.iter().find(|asked| asked.is_answered_by(&frame))?;
            answered.send(Reply::to(&request, frame, network)).ok()?;
        }
    }

    fn write_replies(&self, network: &Network, replies: &Receiver<Reply>) -> io::Result<()> {
        for reply in replies {
            sleep_until(reply.due);
            let mut rest = &reply.frame[..];
            while !rest.is_empty() && !self.is_silent() {
                let turn;
                (turn, rest) = rest.split_at(wait_for_turn(network, rest.len()));
                if reply.is_last && rest.is_empty() {
                    self.silence();
                }
                (&self.client).write_all(turn)?;
            }
            network.state().fetch_replies += usize::from(reply.is_fetch && rest.is_empty());
        }
        Ok(())
    }
}

impl Reply {
    /// What the faults make of the broker's reply.
    fn to(request: &Request, mut frame: Vec<u8>, network: &Network) -> Self {
        let faults = &mut network.state().faults;
        let mut due = Instant::now();
        if request.key == ApiKey::FETCH {
            if !faults.remote_read.is_zero()
                && let Some(emptied) = wire::without_records(request, &frame)
            {
                due = request.at + request.max_wait.min(faults.remote_read);
                if request.max_wait < faults.remote_read {
                    frame = emptied;
                }
            }
            due += faults.fetch_delay;
        } else {
            // Left as it is, the advertised address would lead the client around us.
            wire::readdress(&mut frame, network.broker, network.address);
        }
        let error = faults.error.take_if(|(key, _)| *key == request.key);
        if let Some((_, error)) = error {
            wire::set_error(request, &mut frame, error as i16);
        }
        Self {
            frame,
            due: due + faults.round_trip,
            is_fetch: request.key == ApiKey::FETCH,
            is_last: error.is_some(),
        }
    }
}

/// Waits until the bandwidth allows some of these bytes, and returns how many.
fn wait_for_turn(network: &Network, wanted: usize) -> usize {
    let (mut state, now) = (network.state(), Instant::now());
    let Some(rate) = state.faults.bytes_per_second else {
        state.reply_bytes += wanted as u64;
        return wanted;
    };
    let bytes = wanted.min(TURN_BYTES);
    let start = state.busy_until.map_or(now, |until| until.max(now));
    state.busy_until = Some(start + Duration::from_secs(bytes as u64) / rate);
    state.reply_bytes += bytes as u64;
    drop(state);
    sleep_until(start);
    bytes
}

fn sleep_until(due: Instant) {
    thread::sleep(due.saturating_duration_since(Instant::now()));
}
