//! A sidecar's HTTP listeners, as an app and a scraper use them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::blocking::{Client, RequestBuilder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Metrics, PATIENCE, Record, wait_for, wait_for_eq};

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub text: String,
}

impl Reply {
    /// Sends a request; fails only if no reply came.
    pub fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send()?;
        Ok(Self {
            status: response.status().as_u16(),
            text: response.text()?,
        })
    }

    /// The body of a reply that must be a 200.
    #[track_caller]
    pub fn ok<T: DeserializeOwned>(&self) -> T {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error} in {}", self.text))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// The code of an error reply.
    #[track_caller]
    pub fn code(&self) -> String {
        self.json()["error"]["code"]
            .as_str()
            .unwrap_or_else(|| panic!("no error in {self:?}"))
            .to_owned()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Batch {
    pub receipt: Option<String>,
    pub records: Vec<Delivery>,
    #[serde(default)]
    pub refused: Vec<Refusal>,
}

/// A batch whose fields keep their exact text, as embedded JSON would not if it were parsed.
#[derive(Debug, Deserialize, Serialize)]
pub struct RawBatch {
    pub records: Vec<HashMap<String, Box<RawValue>>>,
}

/// One delivery of one record.
#[derive(Clone, Debug, Deserialize)]
pub struct Delivery {
    pub receipt: String,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub attempt: u32,
    pub failures: u32,
    pub key: Value,
    pub key_encoding: Option<String>,
    pub value: Value,
    pub value_encoding: Option<String>,
    pub headers: Vec<Value>,
}

impl Delivery {
    pub fn position(&self) -> (i32, i64) {
        (self.partition, self.offset)
    }

    /// The bytes of a delivery in the `text` format.
    pub fn record(&self) -> Record {
        let header = |header: &Value| {
            let name = bytes(&header["name"], header["name_encoding"].as_str());
            (
                name.expect("a header's name"),
                bytes(&header["value"], header["encoding"].as_str()),
            )
        };
        Record {
            key: bytes(&self.key, self.key_encoding.as_deref()),
            value: bytes(&self.value, self.value_encoding.as_deref()),
            headers: self.headers.iter().map(header).collect(),
            ..Record::default()
        }
    }
}

/// So that a list of deliveries can stand for their receipts.
impl AsRef<str> for Delivery {
    fn as_ref(&self) -> &str {
        &self.receipt
    }
}

fn bytes(field: &Value, encoding: Option<&str>) -> Option<Vec<u8>> {
    match (field, encoding) {
        (Value::Null, None) => None,
        (Value::String(text), None) => Some(text.clone().into_bytes()),
        (Value::String(text), Some("base64")) => Some(STANDARD.decode(text).expect("base64")),
        (Value::Object(_), None) => Some(field.to_string().into_bytes()),
        other => panic!("neither text, an object nor base64: {other:?}"),
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Refusal {
    pub receipt: String,
    pub reason: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    pub state: String,
    pub reason: Option<String>,
    pub instance_id: String,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub committed: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<i64>,
    pub backlog: Option<u64>,
    pub leased: u64,
    pub held: u64,
    pub paused: bool,
    pub limited_by: Value,
    pub oldest: Value,
    pub lanes: Vec<Value>,
}

/// A client of one sidecar. A clone can go to a worker thread, and works across restarts.
#[derive(Clone)]
pub struct Api {
    pub http: Client,
    pub api_address: SocketAddr,
    pub admin_address: SocketAddr,
}

impl Api {
    pub fn new(api_address: SocketAddr, admin_address: SocketAddr) -> Self {
        let http = Client::builder()
            .no_proxy()
            .timeout(PATIENCE)
            .build()
            .expect("an HTTP client");
        Self {
            http,
            api_address,
            admin_address,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.api_address)
    }

    /// A call to a sidecar that may be down.
    pub fn try_post(&self, path: &str, body: Value) -> reqwest::Result<Reply> {
        Reply::to(self.http.post(self.url(path)).json(&body))
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.try_post(path, body).expect("reach the app API")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.http.get(self.url(path))).expect("reach the app API")
    }

    /// A call to the admin listener of a sidecar that may be down.
    pub fn try_admin(&self, path: &str) -> reqwest::Result<Reply> {
        Reply::to(
            self.http
                .get(format!("http://{}{path}", self.admin_address)),
        )
    }

    #[track_caller]
    pub fn admin(&self, path: &str) -> Reply {
        self.try_admin(path).expect("reach the admin listener")
    }

    #[track_caller]
    pub fn receive(&self, request: Value) -> Batch {
        self.post("/v1/receive", request).ok()
    }

    /// Receives until a batch has records.
    #[track_caller]
    pub fn next_batch(&self, request: Value) -> Batch {
        wait_for("a batch", || {
            Some(self.receive(request.clone())).filter(|batch| !batch.records.is_empty())
        })
    }

    /// Receives exactly `count` records and leaves them on lease. Sorted by partition and offset.
    #[track_caller]
    pub fn take(&self, count: usize) -> Vec<Delivery> {
        let mut taken = self.gather(count, |_| ());
        taken.sort_by_key(Delivery::position);
        taken
    }

    /// Receives and acks exactly `count` records. In the order of their arrival.
    #[track_caller]
    pub fn consume(&self, count: usize) -> Vec<Delivery> {
        self.gather(count, |batch| self.ack(&batch.receipt))
    }

    /// Checks that no record is lent for a while.
    #[track_caller]
    pub fn assert_idle(&self, span: Duration) {
        let batch = self.receive(json!({"wait_ms": span.as_millis()}));
        let positions: Vec<_> = batch.records.iter().map(Delivery::position).collect();
        assert_eq!(positions, [], "records were lent");
    }

    /// Answers through `/v1/{call}` with further `fields`, and returns what was refused.
    #[track_caller]
    pub fn answer(
        &self,
        call: &str,
        receipts: impl IntoIterator<Item: AsRef<str>>,
        fields: Value,
    ) -> Vec<Refusal> {
        #[derive(Deserialize)]
        struct Answered {
            refused: Vec<Refusal>,
        }
        self.answer_reply(call, receipts, fields)
            .ok::<Answered>()
            .refused
    }

    /// The same, for an answer that may fail.
    #[track_caller]
    pub fn answer_reply(
        &self,
        call: &str,
        receipts: impl IntoIterator<Item: AsRef<str>>,
        mut fields: Value,
    ) -> Reply {
        fields["receipts"] = receipts
            .into_iter()
            .map(|receipt| json!(receipt.as_ref()))
            .collect();
        self.post(&format!("/v1/{call}"), fields)
    }

    /// Acks; none may be refused.
    #[track_caller]
    pub fn ack(&self, receipts: impl IntoIterator<Item: AsRef<str>>) {
        assert_eq!(self.answer("ack", receipts, json!({})), []);
    }

    /// Acks and waits for the commit; none may be refused.
    #[track_caller]
    pub fn ack_and_commit(&self, receipts: impl IntoIterator<Item: AsRef<str>>) {
        assert_eq!(
            self.answer("ack", receipts, json!({"wait_for_commit": true})),
            []
        );
    }

    /// Nacks with no delay; none may be refused.
    #[track_caller]
    pub fn nack(&self, receipts: impl IntoIterator<Item: AsRef<str>>) {
        assert_eq!(self.answer("nack", receipts, json!({"delay_ms": 0})), []);
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        self.get("/v1/status").ok()
    }

    /// The numbers of the partitions that the sidecar owns, sorted.
    #[track_caller]
    pub fn owned(&self) -> Vec<i32> {
        let mut owned: Vec<i32> = self
            .status()
            .partitions
            .iter()
            .map(|owned| owned.partition)
            .collect();
        owned.sort_unstable();
        owned
    }

    #[track_caller]
    pub fn wait_until_owning(&self, count: usize) {
        wait_for_eq("the number of partitions owned", count, || {
            self.owned().len()
        });
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics {
            text: self.admin("/metrics").text,
        }
    }

    /// The sum of the series of `name` that carry all these labels.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.metrics().sum(name, labels)
    }

    #[track_caller]
    fn gather(&self, count: usize, mut on_batch: impl FnMut(&Batch)) -> Vec<Delivery> {
        let mut all = Vec::with_capacity(count);
        while all.len() < count {
            let request = json!({"max_records": (count - all.len()).min(5_000), "wait_ms": 1_000});
            let batch = wait_for(&format!("record {} of {count}", all.len() + 1), || {
                Some(self.receive(request.clone())).filter(|batch| !batch.records.is_empty())
            });
            on_batch(&batch);
            all.extend(batch.records);
        }
        assert_eq!(all.len(), count, "a batch was larger than max_records");
        all
    }
}
