//! Loopback ports that stay ours while the process that listens on them restarts.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use super::cache_dir;

/// Below the range from which kernels pick ports for outgoing connections and for port 0.
const RANGE: Range<u16> = 20_000..22_000;

/// A free port. A file lock keeps every other user of the rig off it, in any process.
pub struct Port {
    address: SocketAddr,
    _claim: File,
}

impl Port {
    pub fn claim() -> Self {
        let claims = cache_dir().join("ports");
        fs::create_dir_all(&claims).expect("create the directory of port claims");
        (0..RANGE.len())
            .map(|_| fastrand::u16(RANGE))
            .find_map(|port| {
                let claim = File::create(claims.join(port.to_string())).expect("open a port claim");
                claim.try_lock().ok()?;
                let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
                TcpListener::bind(address).ok()?;
                Some(Self {
                    address,
                    _claim: claim,
                })
            })
            .expect("find a free port")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
