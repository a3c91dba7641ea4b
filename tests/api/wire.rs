//! HTTP by hand, for what a well-behaved client or server would not do.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use rig::{PATIENCE, Reply, Settings, Sidecar};

/// A request or a reply.
pub struct Message {
    pub first_line: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    /// With any byte that is not text replaced.
    pub body: String,
    pub bytes: Vec<u8>,
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn to(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends the head of a POST whose body is to have `length` bytes.
    pub fn announce(sidecar: &Sidecar, path: &str, length: usize) -> Self {
        let mut connection = Self::to(sidecar.api_address);
        connection.write(format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        ));
        connection
    }

    /// Sends a whole POST, and does not wait for the reply.
    pub fn post(sidecar: &Sidecar, path: &str, body: impl AsRef<[u8]>) -> Self {
        let mut connection = Self::announce(sidecar, path, body.as_ref().len());
        connection.write(body);
        connection
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub fn read(&mut self) -> Message {
        let mut lines = (&mut self.0).lines().map(Result::unwrap);
        let first_line = lines.next().expect("a message");
        let fields = lines.take_while(|line| !line.is_empty()).map(|line| {
            let (name, value) = line.split_once(':').unwrap();
            (name.to_lowercase(), value.trim().to_owned())
        });
        let headers: HashMap<_, _> = fields.collect();
        let mut body = vec![
            0;
            headers
                .get("content-length")
                .map_or(0, |it| it.parse().unwrap())
        ];
        self.0.read_exact(&mut body).unwrap();
        Message {
            first_line,
            headers,
            body: String::from_utf8_lossy(&body).into(),
            bytes: body,
        }
    }

    /// `status` may go on with header lines.
    pub fn answer(mut self, status: &str, body: &str) {
        let length = body.len();
        self.write(format!(
            "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
        ));
    }

    pub fn reply(&mut self) -> Reply {
        let message = self.read();
        Reply {
            status: message.first_line[9..12].parse().unwrap(),
            text: message.body,
        }
    }

    /// Ends the request's side, and waits until the sidecar has noticed and closed its own.
    pub fn hang_up(mut self) {
        let stream = self.0.get_ref();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        self.0.read_to_end(&mut Vec::new()).unwrap();
    }
}

/// Checks an error's status and code, and returns its message.
#[track_caller]
pub fn assert_error(reply: &Reply, status: u16, code: &str) -> String {
    assert_eq!((reply.status, &*reply.code()), (status, code), "{reply:?}");
    let message = reply.json()["error"]["message"].take();
    message.as_str().expect("a message").to_owned()
}

/// Valid settings whose broker is never there: nothing can listen on port 0.
pub fn without_broker() -> Settings {
    Settings::default()
        .set("kafka.brokers", "127.0.0.1:0")
        .set("kafka.group", "billing")
        .set("kafka.topics", "orders")
}

/// Starts a sidecar that will serve but not join.
pub fn serving(settings: Settings) -> Sidecar {
    let mut sidecar = settings.spawn();
    sidecar.wait_until_live();
    sidecar
}
