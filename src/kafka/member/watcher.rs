//! Asks the brokers what fetching does not tell: where logs end while we are not reading them,
//! whether a topic has been recreated, and how long it keeps records. On a thread of its own, since
//! the answers may be slow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::context::{Native, Signal};
use crate::group::Event;
use crate::hub::{Hub, Loop};
use crate::kafka::lookup;

const PERIOD: Duration = Duration::from_secs(1);
const RETENTION_PERIOD: Duration = Duration::from_secs(60);

/// The thread ends when this is dropped.
pub struct Watcher(mpsc::Sender<()>);

impl Watcher {
    pub fn spawn(client: &Arc<Native>, hub: Arc<Hub>) -> Self {
        let client = Arc::downgrade(client);
        let (nudge, nudges) = mpsc::channel();
        let watch = move || {
            let mut asked_at = BTreeMap::new();
            while nudges.recv_timeout(PERIOD) != Err(mpsc::RecvTimeoutError::Disconnected) {
                look(&client, &hub);
                look_at_retention(&client, &hub, &mut asked_at);
            }
        };
        std::thread::Builder::new()
            .name("watcher".into())
            .spawn(watch)
            .expect("a thread can be started");
        Self(nudge)
    }

    /// Looks now, as after an assign.
    pub fn nudge(&self) {
        let _ = self.0.send(());
    }
}

fn look(client: &Weak<Native>, hub: &Hub) -> Option<()> {
    let owned = Some(hub.with(|engine, _| engine.owned())).filter(|owned| !owned.is_empty())?;
    let client = client.upgrade()?;
    if let Ok(mut ids) = lookup::topic_ids(&client, &owned) {
        for id in &owned {
            ids.entry(id.topic.to_string()).or_default();
        }
        client.context().push(Signal::Event(Event::TopicIds(ids)));
        hub.wake(Loop::Member);
    }
    // One leaderless partition fails the whole look-up. The reader still tells of the rest.
    let ends = lookup::positions(&client, &owned, Offset::End).ok()?;
    hub.with(|engine, _| (ends.iter()).for_each(|(id, end)| engine.handle_log_end(id, end.offset)));
    Some(())
}

/// Asks about one topic, so that the rest of the watch is never held up for long.
fn look_at_retention(
    client: &Weak<Native>,
    hub: &Hub,
    asked_at: &mut BTreeMap<Arc<str>, Instant>,
) -> Option<()> {
    let owned = hub.with(|engine, _| engine.owned()).into_iter();
    let topics = BTreeSet::from_iter(owned.map(|id| id.topic));
    asked_at.retain(|topic, _| topics.contains(topic));
    let topic = topics
        .into_iter()
        .min_by_key(|it| asked_at.get(it).copied())?;
    if (asked_at.get(&topic)).is_some_and(|at| at.elapsed() < RETENTION_PERIOD) {
        return None;
    }
    asked_at.insert(topic.clone(), Instant::now());
    let retention = lookup::retention(&*client.upgrade()?, &topic)
        .inspect_err(|error| tracing::debug!(%topic, %error, "cannot read the topic's retention"))
        .ok()?;
    hub.with(|engine, _| engine.handle_retention(&topic, retention));
    Some(())
}
