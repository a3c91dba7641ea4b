//! The app's answers, and an operator's skip.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Lender;
use super::spans::Span;
use crate::config::Route;
use crate::engine::{Answer, NotStored, NotTaken, NotWritten, Reason, Receipt, Refused, SkipError};
use crate::hub::CommitWatch;
use crate::kafka::{Operator, OperatorError};
use crate::record::{Outgoing, PartitionId, Place};

/// How long a call waits for its commit.
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// The producer gives up on a write a little sooner.
const DEAD_LETTER_TIMEOUT: Duration = Duration::from_secs(16);
/// The same, and short of the default lease and most clients' patience.
const OUTPUTS_TIMEOUT: Duration = Duration::from_secs(20);
/// A reason is kept with its record, shown in status and written into a header.
const REASON_BYTES_MAX: usize = 512;

pub enum AckError {
    Refused(Refused),
    NotStored(NotStored),
    NotTaken(NotTaken),
    NotWritten(NotWritten),
}

pub enum SkipFailure {
    Refused(SkipError),
    Operator(OperatorError),
    NotStored(NotStored),
}

pub struct Skipped {
    pub is_dead_lettered: bool,
    /// Where reading goes on after a stretch that could not be read.
    pub resumed_at: Option<i64>,
}

pub fn reason_from(text: &str) -> Reason {
    text[..text.floor_char_boundary(REASON_BYTES_MAX)].into()
}

impl Lender {
    pub fn answer(&self, receipts: &[Receipt], answer: &Answer) -> Refused {
        match answer {
            Answer::Nack { reason, .. } if self.log.allows_about("nack") => tracing::warn!(
                reason = reason.as_deref(),
                "the app is failing records; `pillion status` shows which"
            ),
            Answer::Declined(decline) if self.log.allows_about("decline") => tracing::warn!(
                reason = &*decline.reason,
                "the app does not take pushes; `pillion status` shows what waits"
            ),
            _ => {}
        }
        (self.hub).with(|engine, now| engine.handle_answer(now, receipts, answer))
    }

    /// Returns once the broker has stored every one.
    pub async fn ack_and_commit(&self, receipts: &[Receipt]) -> Result<(), AckError> {
        let watch = (self.hub).with(|engine, now| engine.handle_ack_and_watch(now, receipts));
        let watch = CommitWatch::new(&self.hub, watch.map_err(AckError::Refused)?);
        (watch.stored_within(COMMIT_TIMEOUT).await).map_err(AckError::NotStored)
    }

    /// Returns once the outputs are written and, under `commit.transactional`, committed.
    pub async fn ack_with_outputs(
        &self,
        receipts: &[Receipt],
        (outputs, span): (Vec<Outgoing>, Span),
    ) -> Result<Vec<Place>, AckError> {
        let id =
            (self.hub).with(|engine, now| engine.handle_ack_with_outputs(now, receipts, outputs));
        let outcome = self.hub.outcome(id.map_err(AckError::NotTaken)?);
        let outcome = tokio::time::timeout(OUTPUTS_TIMEOUT, outcome).await;
        let outcome = outcome.unwrap_or(Err(NotWritten::Unknown));
        match &outcome {
            Ok(places) => self
                .metrics
                .records_produced_total
                .inc_by(places.len() as u64),
            Err(NotWritten::Refused(cause) | NotWritten::Failed(cause)) => {
                span.fail(cause);
                if self.log.allows_about("outputs") {
                    tracing::warn!(
                        cause = &**cause,
                        "outputs are not written, so their records come again"
                    );
                }
            }
            Err(_) => span.fail("the outputs are not confirmed"),
        }
        outcome.map_err(AckError::NotWritten)
    }

    /// Without `lease`, each is extended by its route's.
    pub fn extend(&self, receipts: &[Receipt], lease: Option<Duration>) -> Refused {
        self.hub.with(|engine, now| {
            let mut by_route = BTreeMap::<_, Vec<_>>::new();
            for &receipt in receipts {
                let route = engine.route_of(receipt).unwrap_or_default();
                by_route.entry(route).or_default().push(receipt);
            }
            let refused = by_route.into_iter().flat_map(|(route, receipts)| {
                let lease = lease.unwrap_or(self.config.routes[route.0].delivery.lease);
                engine.handle_extend(now, &receipts, lease)
            });
            refused.collect()
        })
    }

    /// A route that has no dead-letter topic, if one of the receipts is of such a route or all are so.
    pub fn route_without_dead_letters(&self, receipts: &[Receipt]) -> Option<&Route> {
        let routes = &self.config.routes;
        let lacks = |route: &&Route| route.dead_letter.topic.is_none();
        let first = routes.iter().find(lacks)?;
        let named = self.hub.with(|engine, _| {
            let named = receipts.iter().filter_map(|&it| engine.route_of(it));
            named.map(|id| &routes[id.0]).find(lacks)
        });
        named.or(routes.iter().all(|it| lacks(&it)).then_some(first))
    }

    /// Settles the record at `offset`, or passes over what cannot be read there, and commits.
    pub async fn skip(
        &self,
        operator: &Operator,
        (id, offset): (&PartitionId, i64),
        discard: bool,
    ) -> Result<Skipped, SkipFailure> {
        let is_unreadable = self.hub.with(|engine, _| engine.is_unreadable(id, offset));
        let (watch, resumed_at, timeout) = if is_unreadable.map_err(SkipFailure::Refused)? {
            let skipped = operator.skip_unreadable(id, offset).await;
            let skipped = skipped.map_err(SkipFailure::Operator)?;
            let (resumed_at, watch) = skipped.map_err(SkipFailure::Refused)?;
            (watch, Some(resumed_at), COMMIT_TIMEOUT)
        } else {
            let watch = (self.hub).with(|engine, now| engine.handle_skip(now, id, offset, discard));
            let watch = CommitWatch::new(&self.hub, watch.map_err(SkipFailure::Refused)?);
            tracing::warn!(partition = %id, offset, "an operator is skipping a record");
            let writing =
                DEAD_LETTER_TIMEOUT * self.config.dead_letter_topic(&id.topic).is_some().into();
            (watch, None, writing + COMMIT_TIMEOUT)
        };
        (watch.stored_within(timeout).await).map_err(SkipFailure::NotStored)?;
        Ok(Skipped {
            is_dead_lettered: watch.is_dead_lettered(),
            resumed_at,
        })
    }
}
