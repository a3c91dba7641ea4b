//! The API's one limit that takes too long to reach for the quick tests.

use std::io::{Read, Write};
use std::net::TcpStream;

use rig::{Embedded, PATIENCE};

#[test]
fn a_body_that_never_ends_is_a_408_and_its_connection_is_closed() {
    let broker = Embedded::start(1);
    let sidecar = broker.sidecar().start();
    let mut stream = TcpStream::connect(sidecar.api_address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let unfinished = "POST /v1/ack HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{";
    stream.write_all(unfinished.as_bytes()).unwrap();

    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
    assert!(reply.contains(r#""code":"body_timeout""#), "{reply}");
}
