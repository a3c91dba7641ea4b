//! Just enough keep-alive HTTP/1.1. The app shares its cores with the contender, so it blocks in
//! plain threads and reuses its buffers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use memchr::memmem;

const HEAD_BYTES_MAX: usize = 64 << 10;

#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

pub struct Message<'a> {
    pub head: &'a str,
    pub body: &'a [u8],
}

impl Message<'_> {
    /// The second word of the first line: a request's path, or a reply's status.
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }
}

impl Connection {
    pub fn open(address: &Address) -> Result<Self> {
        match address {
            Address::Tcp(address) => Self::over_tcp(TcpStream::connect(address)?),
            Address::Unix(path) => Ok(Self::over(Box::new(UnixStream::connect(path)?))),
        }
    }

    fn over_tcp(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self::over(Box::new(stream)))
    }

    fn over(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            incoming: vec![0; HEAD_BYTES_MAX],
            outgoing: Vec::new(),
        }
    }

    /// `call` is the method and path; each of `headers` ends in CRLF. Only a 2xx is a success.
    pub fn call(&mut self, call: &str, headers: &str, body: &[u8]) -> Result<Message<'_>> {
        self.send(&[call, " HTTP/1.1\r\nhost: 127.0.0.1\r\n", headers], body)?;
        let reply = self.receive().with_context(|| call.to_owned())?;
        ensure!(
            reply.path().starts_with('2'),
            "{call}: {} {}",
            reply.path(),
            String::from_utf8_lossy(reply.body)
        );
        Ok(reply)
    }

    fn send(&mut self, head: &[&str], body: &[u8]) -> Result<()> {
        self.outgoing.clear();
        for part in head {
            self.outgoing.extend_from_slice(part.as_bytes());
        }
        write!(self.outgoing, "content-length: {}\r\n\r\n", body.len())?;
        self.outgoing.extend_from_slice(body);
        Ok(self.stream.write_all(&self.outgoing)?)
    }

    /// Nobody pipelines, so each message starts at the start of the buffer.
    fn receive(&mut self) -> Result<Message<'_>> {
        let mut filled = 0;
        let head_end = loop {
            let read = self.stream.read(&mut self.incoming[filled..])?;
            ensure!(read > 0, "the connection was closed");
            filled += read;
            if let Some(blank_line) = memmem::find(&self.incoming[..filled], b"\r\n\r\n") {
                break blank_line + 4;
            }
        };
        let end = head_end + content_length(str::from_utf8(&self.incoming[..head_end])?)?;
        if self.incoming.len() < end {
            self.incoming.resize(end, 0);
        }
        self.stream.read_exact(&mut self.incoming[filled..end])?;
        let (head, body) = self.incoming[..end].split_at(head_end);
        Ok(Message {
            head: str::from_utf8(head)?,
            body,
        })
    }
}

fn content_length(head: &str) -> Result<usize> {
    for (name, value) in head.lines().filter_map(|line| line.split_once(':')) {
        ensure!(
            !name.eq_ignore_ascii_case("transfer-encoding"),
            "the app reads no chunked body"
        );
        if name.eq_ignore_ascii_case("content-length") {
            return Ok(value.trim().parse()?);
        }
    }
    Ok(0)
}

/// A loopback listener with a thread per connection. It stops accepting when dropped.
pub struct Server {
    pub address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl Server {
    /// `handle` writes the JSON body of the reply and returns its status.
    pub fn start(
        handle: impl Fn(&Message, &mut Vec<u8>) -> u16 + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::accept(move |stream| {
            let mut connection = Connection::over_tcp(stream)?;
            let (mut body, mut status) = (Vec::new(), itoa::Buffer::new());
            loop {
                body.clear();
                let status = status.format(handle(&connection.receive()?, &mut body));
                connection.send(
                    &[
                        "HTTP/1.1 ",
                        status,
                        " \r\ncontent-type: application/json\r\n",
                    ],
                    &body,
                )?;
            }
        })
    }

    /// An error from `serve` only closes that connection: every run ends with a killed client.
    pub fn accept(serve: impl Fn(TcpStream) -> Result<()> + Send + Sync + 'static) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server = Self {
            address: listener.local_addr()?,
            closed: Arc::default(),
        };
        let (closed, serve) = (server.closed.clone(), Arc::new(serve));
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !closed.load(Ordering::SeqCst))
            {
                let serve = serve.clone();
                thread::spawn(move || serve(stream));
            }
        });
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the thread that is blocked in accept.
        drop(TcpStream::connect(self.address));
    }
}
