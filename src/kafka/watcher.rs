//! Asks the broker what fetching does not tell: where logs end while we are not reading them, and
//! whether a topic has been recreated. On a thread of its own, since the answers may be slow.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use rdkafka::Offset;

use super::client::Native;
use super::{ffi, offsets};
use crate::engine::metadata::TopicId;
use crate::hub::Hub;

const PERIOD: Duration = Duration::from_secs(1);

/// The thread ends when this is dropped.
pub struct Watcher {
    nudge: mpsc::Sender<()>,
    topic_ids: mpsc::Receiver<BTreeMap<String, TopicId>>,
}

impl Watcher {
    pub fn spawn(consumer: &Arc<Native>, hub: Arc<Hub>) -> Self {
        let consumer = Arc::downgrade(consumer);
        let (nudge, nudges) = mpsc::channel();
        let (report, topic_ids) = mpsc::channel();
        let watch = move || {
            while nudges.recv_timeout(PERIOD) != Err(mpsc::RecvTimeoutError::Disconnected) {
                if let Some(ids) = look(&consumer, &hub) {
                    let _ = report.send(ids);
                }
            }
        };
        std::thread::Builder::new()
            .name("watcher".into())
            .spawn(watch)
            .expect("a thread can be started");
        Self { nudge, topic_ids }
    }

    /// Looks now, as after an assign.
    pub fn nudge(&self) {
        let _ = self.nudge.send(());
    }

    /// The ids that owned topics had a moment ago, if there has been a new look. A topic that
    /// is gone has the unknown id.
    pub fn topic_ids(&self) -> Option<BTreeMap<String, TopicId>> {
        self.topic_ids.try_iter().last()
    }
}

fn look(consumer: &Weak<Native>, hub: &Hub) -> Option<BTreeMap<String, TopicId>> {
    let owned = Some(hub.with(|engine, _| engine.owned())).filter(|owned| !owned.is_empty())?;
    let ends = {
        let consumer = consumer.upgrade()?;
        // One leaderless partition fails the whole lookup.
        offsets::look_up(&consumer, &owned, Offset::End).unwrap_or_else(|_| {
            owned
                .iter()
                .filter_map(|id| Some((id.clone(), ffi::cached_end(&consumer, id)?)))
                .collect()
        })
    };
    hub.with(|engine, _| {
        ends.iter()
            .for_each(|(id, &end)| engine.handle_log_end(id, end))
    });
    let mut ids = offsets::topic_ids(&*consumer.upgrade()?, &owned).ok()?;
    for id in &owned {
        ids.entry(id.topic.to_string()).or_default();
    }
    Some(ids)
}
