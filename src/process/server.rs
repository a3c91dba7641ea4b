//! Binds a TCP or Unix listener and serves HTTP/1.1 on it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::serve::ListenerExt;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tower::Layer;

use crate::api::{self, HangUp};
use crate::config::{Config, Listen};
use crate::plumbing::Throttle;

const HEADERS_BYTES_MAX: usize = 64 << 10;
/// Thousands of workers may connect at once, and the default of 128 would make some wait a second.
const BACKLOG: u32 = 4096;
/// Connections past a listener's limit are told so, this many at a time.
const REFUSALS_AT_ONCE: usize = 8;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
/// The most files that are kept from the app, for Kafka's clients, secrets and the admin listener.
const RESERVED_FILES: usize = 2_048;

/// How many connections each may have, so that none can use up the process's files.
pub struct Limits {
    pub api: usize,
    pub admin: usize,
    /// By route.
    pub pushes: Vec<usize>,
}

impl Limits {
    pub fn share_out_files(config: &Config) -> io::Result<Self> {
        let files = rlimit::increase_nofile_limit(1 << 20)?.min(1 << 20) as usize;
        let reserved = RESERVED_FILES.min(files / 2);
        // A push may have a kept connection and a fresh one.
        let wanted = config
            .routes
            .iter()
            .map(|it| it.push.concurrency_max().unwrap_or(0));
        let all_wanted: usize = wanted.clone().sum();
        let pushes = all_wanted.min((files - reserved) / 3);
        if pushes < all_wanted {
            tracing::warn!(
                pushes,
                "lowering push.concurrency to fit the limit on open files"
            );
        }
        Ok(Self {
            api: files - reserved - 2 * pushes,
            admin: reserved / 8,
            pushes: wanted
                .map(|it| (it * pushes / all_wanted.max(1)).max(1))
                .collect(),
        })
    }
}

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
    pub async fn serve(self, router: Router, idle: Duration, most: usize, open: &GracefulShutdown) {
        match self {
            Self::Tcp(listener) => {
                let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
                accept(listener, router, idle, most, open).await;
            }
            Self::Unix(listener) => accept(listener, router, idle, most, open).await,
        }
    }
}

async fn accept(
    mut listener: impl axum::serve::Listener,
    router: Router,
    idle: Duration,
    most: usize,
    open: &GracefulShutdown,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(HEADERS_BYTES_MAX);
    let (places, log) = (
        Arc::new(Semaphore::new(most + REFUSALS_AT_ONCE)),
        Throttle::default(),
    );
    while let Ok(place) = places.clone().acquire_owned().await {
        let (stream, hang_up) = (TokioIo::new(listener.accept().await.0), HangUp::default());
        if places.available_permits() < REFUSALS_AT_ONCE {
            if log.allows() {
                tracing::warn!(
                    most,
                    "refusing connections; close some, or raise the limit on open files"
                );
            }
            let service = TowerToHyperService::new(api::overloaded());
            let refusal = http
                .clone()
                .keep_alive(false)
                .serve_connection(stream, service);
            tokio::spawn(async move { drop((timeout(REFUSAL_TIMEOUT, refusal).await, place)) });
            continue;
        }
        let service = Extension(hang_up.clone()).layer(router.clone());
        let connection =
            open.watch(http.serve_connection(stream, TowerToHyperService::new(service)));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = connection => drop(place),
                () = hang_up.0.notified() => {}
            }
        });
    }
}

/// `[::]` serves IPv4 too, and IPv4 alone on a kernel that has no IPv6.
fn bind_tcp(mut address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address.is_ipv6().then(TcpSocket::new_v6) {
        Some(Ok(socket)) => SockRef::from(&socket).set_only_v6(false).map(|()| socket),
        Some(Err(_)) if address.ip().is_unspecified() => {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
            TcpSocket::new_v4()
        }
        failure => failure.unwrap_or_else(TcpSocket::new_v4),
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
