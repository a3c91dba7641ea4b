//! From the app's reply to answers for the push's records.

use std::time::Duration;

use axum::http::StatusCode;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{Push, Sent, dapr};
use crate::config::{DELAY_MAX, PushFormat};
use crate::delivery::body::BadRecord;
use crate::delivery::produce::NewRecord;
use crate::delivery::spans::Span;
use crate::delivery::{BODY_BYTES_MAX, Unread, reason_from};
use crate::engine::{Answer, Decline, DeclineKind, Reason, Receipt};
use crate::plumbing::http;
use crate::plumbing::secret::SecretFile;
use crate::record::Outgoing;
use serde_json::value::RawValue;

/// Where the status is the answer, a body that takes longer costs only its connection.
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// More than a reason holds, so that a secret which begins within it is seen whole.
const BYTES_KEPT: usize = 16 << 10;
/// Of a body that holds answers: this much, and room for a reason for each record.
const ANSWERS_BYTES: usize = 64 << 10;
const ANSWER_BYTES: usize = 1 << 10;
/// Hiding shorter words would garble ordinary text.
const SECRET_BYTES_MIN: usize = 6;

/// In the order in which to give them.
pub type Answers = Vec<(Receipt, Answer)>;
/// With outputs, the records that have no answer are to be acked with those.
pub type Said = (Answers, Option<(Vec<Outgoing>, Span)>);

/// A member that is misspelt would have its records acked, so none is passed over.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Verdicts<'a> {
    #[serde(borrow)]
    nack: Option<Vec<&'a RawValue>>,
    reject: Option<Vec<&'a RawValue>>,
    produce: Option<Vec<NewRecord<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a receipt, or an object with one")]
struct Verdict {
    receipt: String,
    reason: Option<String>,
    delay_ms: Option<u64>,
    unavailable: Option<bool>,
}

impl Push {
    pub(super) async fn answer_for_refusal(&self, reply: Response<Incoming>) -> Answer {
        let (status, retry_after) = (reply.status(), http::retry_after(reply.headers()));
        let said = read_start(reply.into_body()).await;
        let reason = self.reason(status, &String::from_utf8_lossy(&said));
        let kind = match status.as_u16() {
            _ if self.config().push.reject_statuses.contains(&status) => {
                return self.reject(Some(reason));
            }
            429 | 503 => DeclineKind::Busy,
            300..=399 | 401 | 403 | 404 | 502 => DeclineKind::Doubtful,
            _ => return nack(reason),
        };
        Answer::Declined(Decline {
            kind,
            retry_after,
            reason,
        })
    }

    /// The answers in the body of a 2xx. One that is not understood acks nothing.
    pub(super) async fn answers_in(&self, reply: Response<Incoming>, sent: &Sent) -> Said {
        let is_dapr = self.config().push.format == PushFormat::Dapr;
        let most = match (is_dapr, self.lender.config.produce.topics.is_empty()) {
            (true, _) => dapr::REPLY_BYTES_MAX,
            (false, true) => ANSWERS_BYTES + sent.records * ANSWER_BYTES,
            (false, false) => BODY_BYTES_MAX,
        };
        let status = reply.status();
        let said = match self.lender.budget.read(&mut reply.into_body(), most).await {
            Err(Unread::TooLarge) => Err((format!("its body is larger than {most} bytes"), false)),
            Err(Unread::CutShort) => Err(("its body was cut short".into(), false)),
            Err(Unread::Overloaded) => Err(("too many large bodies are under way".into(), true)),
            Ok(body) if is_dapr => {
                let reason = || self.reason(status, &String::from_utf8_lossy(&body));
                let answer = match dapr::status_of(&body) {
                    dapr::Status::Success => Answer::Ack,
                    dapr::Status::Retry => nack(reason()),
                    dapr::Status::Drop => self.reject(Some(reason())),
                };
                Ok((vec![(sent.receipt, answer)], None))
            }
            Ok(body) => self
                .read_verdicts(&body, sent)
                .await
                .map_err(|bad| match bad {
                    BadRecord::Invalid(cause) => (
                        format!("its body is not as push.ack = \"body\" needs: {cause}"),
                        false,
                    ),
                    BadRecord::TopicNotAllowed(cause) => (cause, false),
                    BadRecord::RegistryDown(cause) => (cause, true),
                }),
        };
        said.unwrap_or_else(|(cause, unavailable)| {
            let reason = Some(self.reason(status, &cause));
            (
                vec![(
                    sent.receipt,
                    Answer::Nack {
                        delay: None,
                        reason,
                        unavailable,
                    },
                )],
                None,
            )
        })
    }

    async fn read_verdicts(&self, body: &[u8], sent: &Sent) -> Result<Said, BadRecord> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut verdicts: Verdicts = match body.trim_ascii() {
            [] => Verdicts::default(),
            object @ [b'{', ..] => {
                serde_json::from_slice(object).map_err(|it| BadRecord::Invalid(it.to_string()))?
            }
            _ => {
                return Err(BadRecord::Invalid(
                    "it must be a JSON object, or empty".into(),
                ));
            }
        };
        let produce = verdicts.produce.take().unwrap_or_default();
        let mut answers = self.answers(verdicts, sent).map_err(BadRecord::Invalid)?;
        if produce.is_empty() {
            answers.push((sent.receipt, Answer::Ack));
            return Ok((answers, None));
        }
        let outputs = self
            .lender
            .pack("produce", &produce, sent.trace.clone())
            .await?;
        Ok((answers, Some(outputs)))
    }

    fn answers(&self, verdicts: Verdicts<'_>, sent: &Sent) -> Result<Answers, String> {
        let mut answers = Answers::new();
        for (list, is_nack) in [(verdicts.nack, true), (verdicts.reject, false)] {
            for item in list.into_iter().flatten() {
                let verdict = match serde_json::from_str(item.get()) {
                    Ok(receipt) => Verdict {
                        receipt,
                        ..Verdict::default()
                    },
                    Err(_) => serde_json::from_str(item.get()).map_err(|it| it.to_string())?,
                };
                let receipt = verdict.receipt.parse().ok();
                let receipt = receipt.filter(|&it| sent.receipt.covers(it, sent.records));
                let reason = verdict.reason.as_deref().map(reason_from);
                let answer = match is_nack {
                    true => Answer::Nack {
                        delay: verdict
                            .delay_ms
                            .map(|ms| Duration::from_millis(ms).min(DELAY_MAX)),
                        unavailable: verdict.unavailable == Some(true),
                        reason,
                    },
                    false => self.reject(reason),
                };
                answers.push((
                    receipt.ok_or("it has a receipt that is not of this push")?,
                    answer,
                ));
            }
        }
        answers.sort_by_key(|(receipt, _)| receipt.place());
        Ok(answers)
    }

    /// With nowhere to go, the record stays and is tried again.
    fn reject(&self, reason: Option<Reason>) -> Answer {
        if self.config().dead_letter.topic.is_some() {
            return Answer::Reject { reason };
        }
        let (key, reason) = (
            self.config().key("dead_letter.topic"),
            reason.unwrap_or_default(),
        );
        nack(reason_from(&format!(
            "rejected, which needs {key}: {reason}"
        )))
    }

    fn reason(&self, status: StatusCode, said: &str) -> Reason {
        let said = self.without_secrets(said[..said.floor_char_boundary(BYTES_KEPT)].into());
        let said = Vec::from_iter(said.split_whitespace()).join(" ");
        let colon = if said.is_empty() { "" } else { ": " };
        reason_from(&format!("the app answered {status}{colon}{said}"))
    }

    /// An app may repeat the token, header or URL that it refuses, and a reason is logged.
    fn without_secrets(&self, text: String) -> String {
        let token = self.token.as_ref().map(SecretFile::current);
        let headers = self.config().push.headers.values();
        let secrets = (headers.filter_map(|value| value.to_str().ok()))
            .chain(token.as_ref().map(ExposeSecret::expose_secret))
            .chain(self.url.query());
        let words = secrets.flat_map(|secret| secret.split([' ', '&', '=']));
        (words.filter(|word| word.len() >= SECRET_BYTES_MIN))
            .fold(text, |text, word| text.replace(word, "(hidden)"))
    }
}

fn nack(reason: Reason) -> Answer {
    Answer::Nack {
        delay: None,
        reason: Some(reason),
        unavailable: false,
    }
}

/// Whether a body begins as one under `push.ack = "body"` would.
pub fn has_answers(body: &[u8]) -> bool {
    let first = body
        .trim_ascii_start()
        .strip_prefix(b"{")
        .unwrap_or_default()
        .trim_ascii_start();
    [&b"\"nack\""[..], b"\"reject\"", b"\"produce\""]
        .iter()
        .any(|it| first.starts_with(it))
}

/// Reads on to the end, since only then is the connection kept.
pub async fn read_start(mut body: Incoming) -> Vec<u8> {
    let mut start = Vec::new();
    let to_the_end = async {
        while let Some(Ok(frame)) = body.frame().await {
            let data = frame.data_ref().map_or(&[][..], |data| data);
            start.extend_from_slice(&data[..data.len().min(BYTES_KEPT - start.len())]);
        }
    };
    let _ = tokio::time::timeout(BODY_TIMEOUT, to_the_end).await;
    start
}
