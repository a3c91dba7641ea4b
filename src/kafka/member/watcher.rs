//! Asks the brokers what fetching does not tell: where logs end while we are not reading them, and
//! whether a topic has been recreated. On a thread of its own, since the answers may be slow.

use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::context::{Native, Signal};
use crate::group::Event;
use crate::hub::{Hub, Loop};
use crate::kafka::lookup;

const PERIOD: Duration = Duration::from_secs(1);

/// The thread ends when this is dropped.
pub struct Watcher(mpsc::Sender<()>);

impl Watcher {
    pub fn spawn(client: &Arc<Native>, hub: Arc<Hub>) -> Self {
        let client = Arc::downgrade(client);
        let (nudge, nudges) = mpsc::channel();
        let watch = move || {
            while nudges.recv_timeout(PERIOD) != Err(mpsc::RecvTimeoutError::Disconnected) {
                look(&client, &hub);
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
