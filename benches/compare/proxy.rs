//! A loopback proxy that puts the broker at a distance and counts the bytes it sends.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use memchr::memmem;

use crate::http::Server;

/// Replies that name a broker do so within this many bytes of their start.
const ADDRESS_REGION: usize = 256;

pub struct Proxy {
    server: Server,
    fetched: Arc<AtomicU64>,
}

impl Proxy {
    /// `host` and `port` are what the broker advertises.
    pub fn start(host: String, port: u16, round_trip: Duration) -> Result<Self> {
        let fetched = Arc::new(AtomicU64::new(0));
        let counter = fetched.clone();
        let server = Server::accept(move |client| {
            let own = client.local_addr()?;
            let mut broker = TcpStream::connect((&*host, port))?;
            let replies = relay(client, broker.try_clone()?)?;
            let on_wire = |port: u16| [host.as_bytes(), &i32::from(port).to_be_bytes()].concat();
            let (advertised, ours) = (on_wire(port), on_wire(own.port()));
            loop {
                let mut reply = read_frame(&mut broker)?;
                counter.fetch_add(reply.len() as u64, Ordering::Relaxed);
                // Left as it is, the advertised address would lead the client around us.
                if let Some(at) =
                    memmem::find(&reply[..reply.len().min(ADDRESS_REGION)], &advertised)
                {
                    reply[at..at + ours.len()].copy_from_slice(&ours);
                }
                replies.send((Instant::now() + round_trip, reply))?;
            }
        })?;
        Ok(Self { server, fetched })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn fetched_bytes(&self) -> u64 {
        self.fetched.load(Ordering::Relaxed)
    }
}

/// Passes requests on at once, and writes each reply that it is sent when that is due.
fn relay(mut client: TcpStream, mut broker: TcpStream) -> Result<mpsc::Sender<(Instant, Vec<u8>)>> {
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let mut requests = client.try_clone()?;
    thread::spawn(move || {
        let copied = io::copy(&mut requests, &mut broker);
        broker.shutdown(Shutdown::Both).and(copied)
    });
    let (sender, replies) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        for (due, reply) in replies {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&reply)?;
        }
        client.shutdown(Shutdown::Both)
    });
    Ok(sender)
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; 4 + u32::from_be_bytes(length) as usize];
    frame[..4].copy_from_slice(&length);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}
