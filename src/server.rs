//! Binds a TCP or Unix listener and serves HTTP/1.1 on it.

use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::ListenerExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use crate::config::Listen;

const HEADERS_BYTES_MAX: usize = 64 << 10;
/// Thousands of workers may connect at once, and the default of 128 would make some wait a second.
const BACKLOG: u32 = 4096;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// Binds, and returns the address that it got. `name` is the config's table.
    pub fn bind(name: &str, listen: &Listen) -> anyhow::Result<(Self, Listen)> {
        let bound = match listen {
            Listen::Tcp(address) => bind_tcp(*address).and_then(|listener| {
                let address = Listen::Tcp(listener.local_addr()?);
                Ok((Self::Tcp(listener), address))
            }),
            Listen::Unix(path) => {
                bind_unix(path).map(|listener| (Self::Unix(listener), listen.clone()))
            }
        };
        let (listener, address) = bound.with_context(|| {
            let remedy = match listen {
                Listen::Tcp(_) => "free the port",
                Listen::Unix(_) => "make sure that its directory exists and is writable",
            };
            format!("cannot listen on {listen}; {remedy}, or change {name}.listen")
        })?;
        tracing::info!(listener = name, %address, "listening");
        Ok((listener, address))
    }

    /// Serves until dropped. A connection that sends no whole request for `idle` is closed.
    pub async fn serve(self, router: Router, idle: Duration, connections: &GracefulShutdown) {
        match self {
            Self::Tcp(listener) => {
                let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
                accept(listener, router, idle, connections).await;
            }
            Self::Unix(listener) => accept(listener, router, idle, connections).await,
        }
    }
}

async fn accept(
    mut listener: impl axum::serve::Listener,
    router: Router,
    idle: Duration,
    connections: &GracefulShutdown,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(HEADERS_BYTES_MAX);
    loop {
        let (stream, _) = listener.accept().await;
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
    }
}

fn bind_tcp(address: std::net::SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    // A socket file outlives its process. Any other file, or a socket in use, is not ours to remove.
    let is_socket = path
        .symlink_metadata()
        .is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    // The app often runs as another user. As with loopback, whoever can reach it may call it.
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    Ok(listener)
}
