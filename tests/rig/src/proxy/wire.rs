//! As much of Kafka's protocol as the proxy needs. A frame includes its four bytes of length.

use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use bytes::Buf;
use memchr::memmem;

/// Replies that name a broker do so within this many bytes of their start.
const ADDRESS_REGION: usize = 256;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct ApiKey(i16);

impl ApiKey {
    pub const FETCH: Self = Self(1);
    pub const OFFSET_COMMIT: Self = Self(8);
    pub const OFFSET_FETCH: Self = Self(9);
    pub const JOIN_GROUP: Self = Self(11);
    pub const HEARTBEAT: Self = Self(12);
    pub const LEAVE_GROUP: Self = Self(13);
    pub const SYNC_GROUP: Self = Self(14);
    pub const DESCRIBE_GROUPS: Self = Self(15);
    pub const CONSUMER_GROUP_HEARTBEAT: Self = Self(68);
    pub const CONSUMER_GROUP_DESCRIBE: Self = Self(69);

    pub(super) fn is_for_coordinator(self) -> bool {
        matches!(
            self,
            Self::OFFSET_COMMIT
                | Self::OFFSET_FETCH
                | Self::JOIN_GROUP
                | Self::HEARTBEAT
                | Self::LEAVE_GROUP
                | Self::SYNC_GROUP
                | Self::DESCRIBE_GROUPS
                | Self::CONSUMER_GROUP_HEARTBEAT
                | Self::CONSUMER_GROUP_DESCRIBE
        )
    }
}

pub struct Request {
    pub key: ApiKey,
    pub at: Instant,
    /// How long a Fetch lets the broker wait.
    pub max_wait: Duration,
    version: i16,
    correlation_id: i32,
}

impl Request {
    pub fn of(frame: &[u8]) -> Self {
        let mut rest = &frame[4..];
        let mut request = Self {
            key: ApiKey(rest.get_i16()),
            version: rest.get_i16(),
            correlation_id: rest.get_i32(),
            at: Instant::now(),
            max_wait: Duration::ZERO,
        };
        if request.key == ApiKey::FETCH {
            let client_id = rest.get_i16().max(0);
            rest.advance(client_id as usize);
            if request.version >= 12 {
                skip_tags(&mut rest);
            }
            if request.version <= 14 {
                let _replica_id = rest.get_i32();
            }
            request.max_wait = Duration::from_millis(rest.get_u32().into());
        }
        request
    }

    pub fn is_answered_by(&self, reply: &[u8]) -> bool {
        reply[4..8] == self.correlation_id.to_be_bytes()
    }
}

pub fn read_frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; 4 + u32::from_be_bytes(length) as usize];
    frame[..4].copy_from_slice(&length);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}

/// Replaces a broker's address with another on the same host.
pub fn readdress(reply: &mut [u8], from: SocketAddr, to: SocketAddr) {
    let on_wire = |address: SocketAddr| {
        let port = i32::from(address.port()).to_be_bytes();
        [address.ip().to_string().as_bytes(), &port].concat()
    };
    let (from, to) = (on_wire(from), on_wire(to));
    if let Some(at) = memmem::find(&reply[..reply.len().min(ADDRESS_REGION)], &from) {
        reply[at..at + to.len()].copy_from_slice(&to);
    }
}

pub fn set_error(request: &Request, reply: &mut [u8], code: i16) {
    let (mut rest, mut places) = (&reply[8..], Vec::new());
    skip_tags(&mut rest);
    let _throttle_time = rest.get_i32();
    match (request.key, request.version) {
        (ApiKey::CONSUMER_GROUP_HEARTBEAT, _) => places.push(reply.len() - rest.len()),
        (ApiKey::OFFSET_COMMIT, 8..=9) => {
            for _topic in 0..length(&mut rest) {
                let name = length(&mut rest);
                rest.advance(name);
                for _partition in 0..length(&mut rest) {
                    let _number = rest.get_i32();
                    places.push(reply.len() - rest.len());
                    let _error = rest.get_i16();
                    skip_tags(&mut rest);
                }
                skip_tags(&mut rest);
            }
        }
        other => panic!("cannot set the error of {other:?}"),
    }
    for at in places {
        reply[at..at + 2].copy_from_slice(&code.to_be_bytes());
    }
}

/// A Fetch reply with its records taken out; `None` if it has none.
pub fn without_records(request: &Request, reply: &[u8]) -> Option<Vec<u8>> {
    assert!(request.version >= 13, "a Fetch from before topic ids");
    let (mut emptied, mut uncopied, mut rest) = (Vec::new(), reply, &reply[8..]);
    skip_tags(&mut rest);
    // Throttle time, error, session id.
    rest.advance(4 + 2 + 4);
    for _topic in 0..length(&mut rest) {
        let _topic_id = rest.get_u128();
        for _partition in 0..length(&mut rest) {
            // Number, error, high watermark, last stable offset, log start.
            rest.advance(4 + 2 + 8 + 8 + 8);
            for _aborted_transaction in 0..length(&mut rest) {
                rest.advance(8 + 8);
                skip_tags(&mut rest);
            }
            let _preferred_replica = rest.get_i32();
            emptied.extend(&uncopied[..uncopied.len() - rest.len()]);
            emptied.push(1);
            let records = length(&mut rest);
            rest.advance(records);
            uncopied = rest;
            skip_tags(&mut rest);
        }
        skip_tags(&mut rest);
    }
    emptied.extend(uncopied);
    let size = emptied.len() as u32 - 4;
    emptied[..4].copy_from_slice(&size.to_be_bytes());
    (emptied.len() < reply.len()).then_some(emptied)
}

/// The length of a compact array, which is stored plus one so that 0 can mean null.
fn length(bytes: &mut &[u8]) -> usize {
    varint(bytes).saturating_sub(1)
}

fn skip_tags(bytes: &mut &[u8]) {
    for _ in 0..varint(bytes) {
        let (_tag, size) = (varint(bytes), varint(bytes));
        bytes.advance(size);
    }
}

fn varint(bytes: &mut &[u8]) -> usize {
    match usize::from(bytes.get_u8()) {
        last @ ..0x80 => last,
        byte => (byte & 0x7f) | (varint(bytes) << 7),
    }
}
