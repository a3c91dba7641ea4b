//! The app's side of Pillion's API: receive, push, produce and transform.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Once};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memchr;
use memchr::memmem::{self, Finder};
use serde_json::{Value, json};

use crate::app::{App, OFFSET_FIELD, leading_number};
use crate::http::{Connection, Server};
use crate::orders;
use crate::workload::{Answer, Load, Workload};

const NACK_ONE_IN: usize = 20;

static RECEIPT_FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""receipt":""#));
static MARKED_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""key":"s"#));
static KEY_FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""key":"#));
static HEADERS_FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#","headers":"#));
static ATTEMPT_FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""attempt":"#));

/// Receives until the app stops. Each call carries the acks for the batch before.
pub fn receive(app: &App, mut sidecar: Connection, workload: &Workload) -> Result<()> {
    let mut answers = Answers::new(workload);
    let full = json!({"min_records": workload.batch, "max_records": workload.batch}).to_string();
    while app.is_running() {
        let request = match (workload.answer, answers.records_seen) {
            (Answer::NackMarkedBatch, 0) => full.as_bytes(),
            _ => &answers.receive.text,
        };
        let batch = sidecar.call("POST /v1/receive", "", request)?.body;
        app.note_delays(batch);
        let records = OFFSET_FIELD.find_iter(batch).count();
        if records == 0 {
            answers.receive.fill(answers.held.drain(..));
            continue;
        }
        if answers.records_seen == 0 {
            inspect(batch, records, workload)?;
        }
        let nacked = answers.prepare(app, batch, workload)?;
        answers.records_seen += records;
        if nacked > 0 {
            sidecar.call("POST /v1/nack", "", &answers.nack.text)?;
        }
        app.count_batch(records - nacked);
        thread::sleep(workload.work);
    }
    // A sidecar that is about to be restarted must have the last ack.
    let receipts = &answers.receive.text[answers.receive.list_start..];
    sidecar.call(
        "POST /v1/ack",
        "",
        &[br#"{"receipts":["#, receipts].concat(),
    )?;
    Ok(())
}

/// The bodies of a worker's next calls.
struct Answers {
    receive: ReceiptsBody,
    nack: ReceiptsBody,
    held: VecDeque<Vec<u8>>,
    records_seen: usize,
}

impl Answers {
    fn new(workload: &Workload) -> Self {
        let mut receive = json!({"max_records": workload.batch});
        if let Some(max_per_lane) = workload.max_per_lane {
            receive["max_per_lane"] = max_per_lane.into();
        }
        if workload.load == Load::TroubledRestart {
            // So that stopping the workers waits for no long poll.
            receive["wait_ms"] = 200.into();
        }
        if workload.held_batches > 0 {
            // The last records can only come once those that are held have been acked.
            receive["wait_ms"] = 20.into();
        }
        let mut nack = json!({"reason": "benchmark"});
        if let Answer::NackSome { delay_ms } | Answer::NackMarked { delay_ms } = workload.answer
            && let Some(delay_ms) = delay_ms
        {
            nack["delay_ms"] = delay_ms.into();
        }
        Self {
            receive: ReceiptsBody::new(&receive, "ack"),
            nack: ReceiptsBody::new(&nack, "receipts"),
            held: VecDeque::new(),
            records_seen: 0,
        }
    }

    /// Returns how many records of the batch are to be nacked.
    fn prepare(&mut self, app: &App, batch: &[u8], workload: &Workload) -> Result<usize> {
        let mut receipts = receipts(batch);
        let (batch_receipt, _) = receipts.next().context("a batch without a receipt")?;
        let mut nacked = 0;
        match workload.answer {
            Answer::Never | Answer::ShedSome => {}
            Answer::AckRecords => self.receive.fill(receipts.map(|(receipt, _)| receipt)),
            Answer::AckBatch if workload.held_batches == 0 => self.receive.fill([batch_receipt]),
            Answer::AckBatch => {
                self.held.push_back(batch_receipt.to_vec());
                let due = self.held.len().saturating_sub(workload.held_batches);
                self.receive.fill(self.held.drain(..due));
            }
            Answer::NackMarked { .. } if app.has_recovered() => {
                self.receive.fill([batch_receipt]);
                marked(batch).try_for_each(|it| app.check_order(it.key, it.offset))?;
            }
            Answer::NackMarked { .. } => {
                self.receive.fill([batch_receipt]);
                let failed = marked(batch).map(|record| record.receipt);
                self.nack.fill(failed.inspect(|_| nacked += 1));
            }
            Answer::NackMarkedBatch if marked(batch).next().is_none() => {
                self.receive.fill([batch_receipt]);
            }
            Answer::NackMarkedBatch => {
                nacked = receipts.count();
                self.receive.fill([""; 0]);
                self.nack.fill([batch_receipt]);
            }
            Answer::NackSome { .. } => {
                self.receive.fill([batch_receipt]);
                let nth = receipts
                    .skip(NACK_ONE_IN - 1 - self.records_seen % NACK_ONE_IN)
                    .step_by(NACK_ONE_IN);
                let failed = nth
                    .filter(|(_, rest)| is_first_attempt(rest))
                    .map(|(receipt, _)| receipt);
                self.nack.fill(failed.inspect(|_| nacked += 1));
            }
        }
        Ok(nacked)
    }
}

pub fn accept_pushes(app: Arc<App>, workload: Workload) -> Result<Server> {
    let first = Once::new();
    Server::start(move |request, _| {
        let is_batch = workload.setting.is_none_or(|(key, _)| key != "push.format");
        let records = if is_batch {
            OFFSET_FIELD.find_iter(request.body).count()
        } else {
            1
        };
        first.call_once(|| match is_batch {
            true => app.report(inspect(request.body, records, &workload)),
            false => app.report(
                memmem::find(request.body, b"product")
                    .map(drop)
                    .context("not an order"),
            ),
        });
        match workload.answer {
            Answer::NackMarked { .. } if MARKED_KEY.find(request.body).is_some() => 404,
            Answer::ShedSome if fastrand::usize(..NACK_ONE_IN) == 0 => 429,
            _ if !app.work() => 429,
            _ => {
                app.count_batch(records);
                200
            }
        }
    })
}

/// Writes the same batch until the app stops, and counts the records that were confirmed.
pub fn produce(app: &App, mut sidecar: Connection, workload: &Workload, topic: &str) -> Result<()> {
    let values = orders::values(workload.dataset.value_bytes, workload.dataset.encoding);
    let records = values.iter().take(workload.batch).map(|value| {
        let key = format!("k{:09}", fastrand::u32(..100_000));
        json!({"topic": topic, "key": key, "value": String::from_utf8_lossy(value)})
    });
    let request = json!({"records": records.collect::<Value>()}).to_string();
    while app.is_running() {
        let reply = sidecar.call("POST /v1/produce", "", request.as_bytes())?;
        let confirmed = OFFSET_FIELD.find_iter(reply.body).count();
        ensure!(
            confirmed == workload.batch,
            "{confirmed} of {} records were written",
            workload.batch
        );
        app.count_batch(confirmed);
    }
    Ok(())
}

/// Acks each batch with a copy of each record's key and value, and notes how long the ack took.
pub fn transform(
    app: &App,
    mut sidecar: Connection,
    workload: &Workload,
    topic: &str,
) -> Result<()> {
    let receive = json!({"max_records": workload.batch}).to_string();
    let opening = format!(r#"{{"topic":"{topic}","#);
    let mut ack = Vec::new();
    while app.is_running() {
        let batch = sidecar
            .call("POST /v1/receive", "", receive.as_bytes())?
            .body;
        let Some((receipt, _)) = receipts(batch).next() else {
            continue;
        };
        let is_first = ack.is_empty();
        ack.clear();
        ack.extend_from_slice(br#"{"receipts":[""#);
        ack.extend_from_slice(receipt);
        ack.extend_from_slice(br#""],"produce":["#);
        let mut records = 0;
        for at in KEY_FIELD.find_iter(batch) {
            let length = HEADERS_FIELD
                .find(&batch[at..])
                .context("a record without headers")?;
            ack.extend_from_slice(opening.as_bytes());
            ack.extend_from_slice(&batch[at..at + length]);
            ack.extend_from_slice(b"},");
            records += 1;
        }
        ack.pop_if(|last| *last == b',');
        ack.extend_from_slice(b"]}");
        if is_first {
            inspect(batch, records, workload)?;
            let output = &serde_json::from_slice::<Value>(&ack)?["produce"][0];
            ensure!(output["value"].is_string(), "no value in {output}");
        }
        let began = Instant::now();
        sidecar.call("POST /v1/ack", "", &ack)?;
        app.add_delays([began.elapsed().as_nanos() as u64]);
        app.count_batch(records);
    }
    Ok(())
}

/// Parses a batch in full, to show that the cheap count is right and that the values are orders.
/// A value that failed to decode would arrive as base64, and faster.
fn inspect(batch: &[u8], counted: usize, workload: &Workload) -> Result<()> {
    let batch: Value = serde_json::from_slice(batch)?;
    let records = batch["records"]
        .as_array()
        .context("a batch without records")?;
    ensure!(
        records.len() == counted,
        "counted {counted} of {} records",
        records.len()
    );
    let format = workload
        .setting
        .filter(|&(key, _)| key == "delivery.value_format");
    let format = format.or((workload.load == Load::Filtered).then_some(("", "json")));
    for record in records {
        let text = record["value"].as_str().unwrap_or_default();
        let order: Value = match format {
            None => serde_json::from_str(text).unwrap_or_default(),
            Some((_, "base64")) => serde_json::from_slice(&BASE64_STANDARD.decode(text)?)?,
            Some(_) => record["value"].clone(),
        };
        ensure!(
            order["items"][0]["product"].is_string(),
            "not an order: {record}"
        );
    }
    Ok(())
}

/// Each receipt of a batch, the batch's own first, with the text that follows it.
fn receipts(batch: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    RECEIPT_FIELD.find_iter(batch).filter_map(|at| {
        let rest = &batch[at + RECEIPT_FIELD.needle().len()..];
        Some(rest.split_at(memchr(b'"', rest)?))
    })
}

struct Marked<'a> {
    receipt: &'a [u8],
    offset: u64,
    key: &'a [u8],
}

fn marked(batch: &[u8]) -> impl Iterator<Item = Marked<'_>> {
    MARKED_KEY.find_iter(batch).filter_map(|at| {
        let record = &batch[memmem::rfind(&batch[..at], RECEIPT_FIELD.needle())?..];
        let offset = OFFSET_FIELD.find(record)? + OFFSET_FIELD.needle().len();
        let key = &batch[at + MARKED_KEY.needle().len()..];
        Some(Marked {
            receipt: receipts(record).next()?.0,
            offset: leading_number(&record[offset..]),
            key: &key[..memchr(b'"', key)?],
        })
    })
}

fn is_first_attempt(record: &[u8]) -> bool {
    ATTEMPT_FIELD
        .find(record)
        .is_some_and(|at| record[at + ATTEMPT_FIELD.needle().len()..].starts_with(b"1,"))
}

/// A request whose last field is a list of receipts. Only that list is written anew.
struct ReceiptsBody {
    text: Vec<u8>,
    list_start: usize,
}

impl ReceiptsBody {
    fn new(fields: &Value, list: &str) -> Self {
        let text = format!(r#"{},"{list}":["#, fields.to_string().trim_end_matches('}'));
        let mut body = Self {
            list_start: text.len(),
            text: text.into_bytes(),
        };
        body.fill([""; 0]);
        body
    }

    fn fill(&mut self, receipts: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.text.truncate(self.list_start);
        for receipt in receipts {
            self.text.push(b'"');
            self.text.extend_from_slice(receipt.as_ref());
            self.text.extend_from_slice(b"\",");
        }
        self.text.pop_if(|last| *last == b',');
        self.text.extend_from_slice(b"]}");
    }
}
