//! The app's side of a push.

use std::net::TcpListener;

use rig::{Embedded, Settings, wait_for};
use serde_json::Value;

use crate::wire::{Connection, Message};

pub const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

/// An app that the test answers for, one push at a time.
pub struct App(pub TcpListener);

impl App {
    pub fn listen() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn url(&self) -> String {
        format!("http://{}/records?from=kafka", self.0.local_addr().unwrap())
    }

    pub fn sidecar(&self, broker: &Embedded) -> Settings {
        (broker.sidecar().set("push.url", self.url()))
            .set("push.concurrency", 1)
            .set("retry.min_delay", "0s")
    }

    /// Takes the next push. `reply` is a status, and may go on with header lines.
    pub fn answer(&self, reply: &str) -> Message {
        let (connection, push) = self.accept();
        connection.answer(reply, "");
        push
    }

    pub fn accept(&self) -> (Connection, Message) {
        let mut connection = Connection::over(wait_for("a push", || self.0.accept().ok()).0);
        let push = connection.read();
        (connection, push)
    }

    pub fn was_called(&self) -> bool {
        self.0.accept().is_ok()
    }
}

pub fn records(push: &Message) -> Vec<Value> {
    let batch: Value = serde_json::from_str(&push.body).unwrap();
    batch["records"].as_array().unwrap().clone()
}
