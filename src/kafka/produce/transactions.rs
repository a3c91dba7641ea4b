//! The transactional producer. Every call blocks, and one that fails has ended the transaction.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::Producer as _;

use super::chunks::{Chunks, Numbered};
use super::client::{self, Failure, Native, Until};
use super::dead_letters::{self, DeadLetters};
use crate::config::Config;
use crate::engine::{Commit, Content, Reason, Write, WriteError, WriteId};
use crate::kafka::client::{NotCommitted, is_rebalance, offsets_of};
use crate::kafka::ffi::group::Identity;
use crate::kafka::ffi::topic::Topic;
use crate::kafka::ffi::transaction::{self, Call, Error};
use crate::kafka::security::Security;
use crate::metrics::Metrics;
use crate::plumbing::Throttle;
use crate::record::{Outgoing, Place};

/// A cluster's first transaction makes it create and load a topic.
const INIT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a coordinator to come back and say how a commit ended. It outlasts a broker's failover.
const OUTCOME_TIMEOUT: Duration = Duration::from_secs(20);
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// For about so long after a commit, the coordinator may still be writing its markers.
const MARKERS_TIME: Duration = Duration::from_millis(50);

pub struct Transactions {
    id: String,
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    security: Arc<Security>,
    letters: DeadLetters,
    producer: Option<Producer>,
    chunks: Chunks,
    log: Throttle,
}

struct Producer {
    // Fields drop in order: every handle before its client.
    letter_topics: BTreeMap<Arc<str>, Topic>,
    native: Native,
    security_generation: u64,
    state: State,
}

enum State {
    Idle(Option<LastCommit>),
    Open,
}

struct LastCommit {
    at: Instant,
    /// One partition's part of it.
    part: TopicPartitionList,
    member: Arc<Identity>,
}

impl Transactions {
    /// An instance id has no slash, so no two pods' ids are the same.
    pub fn id_of(config: &Config) -> String {
        format!("{}/{}", config.kafka.group, config.member.instance_id)
    }

    pub fn new(
        id: String,
        config: Arc<Config>,
        metrics: Arc<Metrics>,
        security: Arc<Security>,
    ) -> Self {
        Self {
            id,
            letters: DeadLetters::new(config.clone(), metrics.clone(), security.clone()),
            config,
            metrics,
            security,
            producer: None,
            chunks: Chunks::default(),
            log: Throttle::default(),
        }
    }

    /// Makes the producer, unless there is one. That ends any transaction that an earlier producer
    /// of this id left open, which would keep the group's commits from being read.
    pub fn prepare(&mut self) -> Result<(), Reason> {
        let generation = self.security.generation();
        let is_outdated = |it: &Producer| {
            matches!(it.state, State::Idle(_)) && it.security_generation != generation
        };
        if self.producer.as_ref().is_some_and(|it| !is_outdated(it)) {
            return Ok(());
        }
        self.drop_producer();
        let mut settings = client::settings(&[
            // For a request that meets the last transaction's markers. By default it is 100.
            ("retry.backoff.ms", "2"),
        ]);
        settings.set("transactional.id", &self.id);
        let (mut settings, timeout) = (
            self.security.complete(settings),
            self.config.commit.transaction_timeout,
        );
        for name in [
            "transaction.timeout.ms",
            "message.timeout.ms",
            "socket.timeout.ms",
        ] {
            settings.set(name, timeout.as_millis().to_string());
        }
        self.producer = Some(Producer {
            letter_topics: BTreeMap::new(),
            native: client::create(&settings, &self.security)?,
            security_generation: generation,
            state: State::Idle(None),
        });
        self.call(Call::Init, INIT_TIMEOUT).map_err(|error| {
            self.drop_producer();
            format!("cannot begin transactions as {}: {error}", self.id).into()
        })
    }

    pub fn write(&mut self, writes: &[Write]) -> Result<Vec<Vec<Place>>, WriteError> {
        let written = self.try_write(writes);
        if written.is_err() {
            let is_definite = matches!(written, Err(WriteError::Refused(_)));
            self.end(is_definite);
        }
        for write in writes {
            let outcome = match &written {
                Ok(_) => Ok(()),
                Err(WriteError::Failed(cause)) => Err(cause),
                Err(WriteError::Refused(refused)) => {
                    match refused.iter().find(|it| it.0 == write.id) {
                        Some((_, cause)) => Err(cause),
                        None => continue,
                    }
                }
            };
            if let Content::Letter(letter) = &write.content {
                self.letters.report(letter, outcome);
            }
        }
        if let Err(WriteError::Failed(cause)) = &written
            && self.log.allows()
        {
            tracing::warn!(cause = &**cause, "a transaction has failed");
        }
        written
    }

    pub fn commit(
        &mut self,
        commits: &[Commit],
        member: Arc<Identity>,
    ) -> Result<(), NotCommitted> {
        self.prepare().map_err(NotCommitted::NoProducer)?;
        let sent =
            (self.begin()).and_then(|_| self.send_offsets(offsets_of(commits), member.clone()));
        if let Err(Error { code, .. }) = sent {
            self.end(is_rebalance(code) || code == RDKafkaErrorCode::OffsetMetadataTooLarge);
            return Err(NotCommitted::Kafka(code));
        }
        let until = Instant::now() + OUTCOME_TIMEOUT;
        while let Err(error) = self.call(
            Call::Commit,
            until.saturating_duration_since(Instant::now()),
        ) {
            if !error.is_retriable || Instant::now() >= until {
                self.metrics.count_transaction("unknown");
                self.drop_producer();
                return Err(NotCommitted::Unknown(
                    format!("the outcome of a transaction is unknown: {error}").into(),
                ));
            }
        }
        self.metrics.count_transaction("committed");
        self.chunks.note_committed();
        let (at, part) = (Instant::now(), offsets_of(&commits[..1]));
        self.producer().state = State::Idle(Some(LastCommit { at, part, member }));
        Ok(())
    }

    pub fn abort(&mut self) {
        self.end(true);
    }

    fn try_write(&mut self, writes: &[Write]) -> Result<Vec<Vec<Place>>, WriteError> {
        let failed = |error: Error| WriteError::Failed(error.to_string().into());
        self.prepare().map_err(WriteError::Failed)?;
        let records = writes
            .iter()
            .map(|write| self.records_of(write))
            .collect::<Result<Vec<_>, _>>()?;
        // Adding a partition behind the last transaction's markers costs a fixed 20 ms in librdkafka,
        // and adding offsets only `retry.backoff.ms`. So that commit, sent again, opens this one.
        if let Some(last) = self
            .begin()
            .map_err(failed)?
            .filter(|it| it.at.elapsed() < MARKERS_TIME)
        {
            match self.send_offsets(last.part, last.member) {
                Err(error) if is_rebalance(error.code) => {
                    return Err(WriteError::Refused(Vec::new()));
                }
                sent => sent.map_err(failed)?,
            }
        }
        let numbered = writes.iter().zip(&records).flat_map(|(write, records)| {
            (records.iter().enumerate()).map(|(index, record)| ((write.id, index), record))
        });
        let numbered = Vec::from_iter(numbered);
        let mut places = Vec::with_capacity(numbered.len());
        while let rest @ [_, ..] = &numbered[places.len()..] {
            let chunk = &rest[..self.chunks.next_len(rest)];
            let native = &self.producer().native;
            let records = chunk.iter().map(|(_, it)| (native, *it));
            let sent = client::enqueue(records, Until::FirstRefusal);
            let results = sent
                .blocking_recv()
                .expect("a call reports when it is dropped");
            if results.iter().any(Result::is_err) {
                let error = self.blame(&numbered, chunk, &results);
                // A refused batch leaves a gap in its partition's sequence numbers, on which this
                // producer's next transaction would fail.
                self.end(false);
                return Err(error);
            }
            places.extend(results.into_iter().flatten());
        }
        let mut places = places.into_iter();
        Ok(Vec::from_iter(
            records
                .iter()
                .map(|it| places.by_ref().take(it.len()).collect()),
        ))
    }

    fn records_of<'a>(&mut self, write: &'a Write) -> Result<Cow<'a, [Outgoing]>, WriteError> {
        let letter = match &write.content {
            Content::Outputs(outputs) => return Ok(Cow::Borrowed(outputs)),
            Content::Letter(letter) => letter,
        };
        let outgoing = (self.letters.address(letter))
            .map_err(|cause| WriteError::Refused(vec![(write.id, cause)]))?;
        let Producer {
            letter_topics,
            native,
            ..
        } = self.producer();
        if !letter_topics.contains_key(&outgoing.topic) {
            let topic = Topic::open(native.client(), &outgoing.topic, dead_letters::TUNING);
            letter_topics.extend(topic.map(|topic| (outgoing.topic.clone(), topic)));
        }
        Ok(vec![outgoing].into())
    }

    /// Says whose fault a chunk's failure is, or else sees to it that the next try will tell more.
    fn blame(
        &mut self,
        all: &[Numbered<'_>],
        chunk: &[Numbered<'_>],
        results: &[client::Placed],
    ) -> WriteError {
        let failures = chunk
            .iter()
            .zip(results)
            .filter_map(|(it, result)| Some((it, result.err()?)));
        let (&(_, outgoing), failure, is_own) =
            match failures.clone().find(|(_, it)| it.is_lasting()) {
                Some((record, failure)) => (record, failure, !failure.may_be_anothers()),
                // A topic that the ACLs deny fails the transaction, and its records are only purged.
                None => match self
                    .call(Call::Begin, Duration::ZERO)
                    .map_err(|it| Failure::Kafka(it.code))
                {
                    Err(failure) if failure.is_lasting() => (&chunk[0], failure, false),
                    _ => {
                        let ((_, outgoing), failure) =
                            failures.clone().next().expect("one has failed");
                        return WriteError::Failed(failure.explain(&outgoing.topic));
                    }
                },
            };
        if !is_own && chunk.len() > 1 {
            match failure.is_too_large() {
                true => self.chunks.note_too_large(chunk, &outgoing.topic),
                false => self.chunks.note_refused(chunk),
            }
            return WriteError::Refused(Vec::new());
        }
        let shares_fault = |it: &Outgoing| match failure.is_the_topics() {
            true => it.topic == outgoing.topic,
            false => std::ptr::eq(it, outgoing),
        };
        let mut refused: Vec<WriteId> = all
            .iter()
            .filter(|it| shares_fault(it.1))
            .map(|it| it.0.0)
            .collect();
        refused.dedup();
        let cause = failure.explain(&outgoing.topic);
        WriteError::Refused(refused.into_iter().map(|id| (id, cause.clone())).collect())
    }

    /// Opens a transaction, unless one is open, and gives the commit just before it.
    fn begin(&mut self) -> Result<Option<LastCommit>, Error> {
        match std::mem::replace(&mut self.producer().state, State::Open) {
            State::Open => Ok(None),
            State::Idle(last) => self.call(Call::Begin, Duration::ZERO).map(|()| last),
        }
    }

    /// Aborts the open transaction. A request that got no definite answer could still land in the
    /// next one, so after that the producer is replaced, which fences it.
    fn end(&mut self, is_definite: bool) {
        if self
            .producer
            .as_ref()
            .is_some_and(|it| matches!(it.state, State::Open))
        {
            self.metrics.count_transaction("aborted");
            match self.call(Call::Abort, ABORT_TIMEOUT).is_ok() && is_definite {
                true => self.producer().state = State::Idle(None),
                false => self.drop_producer(),
            }
        }
    }

    /// librdkafka leaves this call's timeout to the request, and can lose the request when the
    /// group's coordinator moves. So a thread makes the call, and is left behind if it hangs.
    fn send_offsets(
        &mut self,
        offsets: TopicPartitionList,
        member: Arc<Identity>,
    ) -> Result<(), Error> {
        let timeout = self.config.commit.transaction_timeout;
        let (native, (reply, sent)) = (self.producer().native.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let call = Call::SendOffsets(&offsets, &member);
            let _ = reply.send(transaction::call(native.client(), call, timeout));
        });
        sent.recv_timeout(timeout).unwrap_or_else(|_| {
            Err(Error {
                code: RDKafkaErrorCode::OperationTimedOut,
                detail: "the group's coordinator did not take the offsets in time".into(),
                is_retriable: false,
            })
        })
    }

    fn call(&mut self, call: Call<'_>, timeout: Duration) -> Result<(), Error> {
        transaction::call(self.producer().native.client(), call, timeout)
    }

    fn producer(&mut self) -> &mut Producer {
        self.producer.as_mut().expect("it has been prepared")
    }

    /// Closing it can take as long as a broker that does not answer.
    fn drop_producer(&mut self) {
        if let Some(producer) = self.producer.take() {
            std::thread::spawn(move || drop(producer));
        }
    }
}
