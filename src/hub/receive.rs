//! Receives that wait for a batch, and which of them to wake.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use tokio::sync::Notify;

use super::{Hub, Stopping};
use crate::engine::{Batch, RouteId, RouteSet, RouteSettings, Want};

pub(super) struct Receives {
    by_route: Vec<Queue>,
    /// Those that take any of several routes.
    mixed: Queue,
    /// Which of its routes such a receive tries first.
    turn: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    /// Wakes one receive, which wakes the next if it leaves work behind.
    single: Notify,
    /// Wakes every receive with a `min_records`, since any one of them may still be short.
    bulk: Notify,
    waiting: AtomicUsize,
    /// A receive that names no route may take its records.
    is_mixed_too: bool,
}

impl Receives {
    pub fn new(routes: &[RouteSettings]) -> Self {
        let queue = |route: &RouteSettings| Queue {
            is_mixed_too: routes.len() > 1 && route.max_pushes.is_none(),
            ..Queue::default()
        };
        Self {
            by_route: routes.iter().map(queue).collect(),
            mixed: Queue::default(),
            turn: AtomicUsize::new(0),
        }
    }

    pub fn wake(&self, routes: RouteSet) {
        let queues = (0..).map(RouteId).zip(&self.by_route);
        let woken = queues.filter_map(|(id, queue)| routes.contains(id).then_some(queue));
        let mixed = woken
            .clone()
            .any(|it| it.is_mixed_too)
            .then_some(&self.mixed);
        for queue in woken.chain(mixed) {
            queue.single.notify_one();
            queue.bulk.notify_waiters();
        }
    }

    pub fn wake_all(&self) {
        for queue in self.by_route.iter().chain([&self.mixed]) {
            queue.single.notify_waiters();
            queue.bulk.notify_waiters();
        }
    }
}

impl Hub {
    /// Waits for a batch for one of `wants`, which differ in their routes. `idle` counts the
    /// caller's other workers that could take one now.
    ///
    /// Lending happens inside this future, so one that is dropped takes nothing. It ends early, with
    /// none, when there is no room for a batch.
    pub async fn receive(
        &self,
        (wants, idle): (&[Want], impl Fn() -> usize),
        until: Instant,
        has_room: impl Fn() -> bool,
    ) -> Result<Option<Batch>, Stopping> {
        let Receives {
            by_route,
            mixed,
            turn,
        } = &self.receives;
        let (queue, first) = match wants {
            [only] => (&by_route[only.route.0], 0),
            _ => (mixed, turn.load(Relaxed)),
        };
        let work = match wants[0].min_records {
            1 => &queue.single,
            _ => &queue.bulk,
        };
        loop {
            let mut woken = pin!(work.notified());
            woken.as_mut().enable();
            if self.is_stopping() {
                return Err(Stopping);
            } else if !has_room() {
                return Ok(None);
            }
            let idle = idle();
            let (lent, is_overdue, is_app_down) = self.with(|engine, now| {
                let is_overdue = now >= until;
                let lent = (first..first + wants.len()).find_map(|place| {
                    let want = Want {
                        is_overdue,
                        ..wants[place % wants.len()]
                    };
                    let own = &by_route[want.route.0];
                    let others = own.waiting.load(Relaxed)
                        + mixed.waiting.load(Relaxed) * usize::from(own.is_mixed_too);
                    Some((engine.lend(now, &want, others + idle)?, place % wants.len()))
                });
                let is_app_down =
                    wants[0].is_push && engine.pushes_wait_until(now, wants[0].route).is_some();
                (lent, is_overdue, is_app_down)
            });
            if let Some((batch, place)) = lent {
                if wants.len() > 1 {
                    turn.store(place + 1, Relaxed);
                    // It may have been woken for another route than the one that it has taken.
                    mixed.single.notify_one();
                }
                return Ok(Some(batch));
            } else if is_overdue {
                return Ok(None);
            } else if is_app_down {
                // Out of the queue, so that its wake-ups go to the receives that can use them.
                woken.set(work.notified());
                work.notify_one();
                self.wait_for_app(wants[0].route).await;
                continue;
            }
            let _waiting = Waiting::count(&queue.waiting);
            let _ = tokio::time::timeout_at(until.into(), woken).await;
        }
    }

    /// Waits until the route's pushes are next tried, or its app shows that it is up.
    async fn wait_for_app(&self, route: RouteId) {
        let mut woken = pin!(self.watchers.notified());
        woken.as_mut().enable();
        if let Some(until) = self.with(|engine, now| engine.pushes_wait_until(now, route)) {
            let _ = tokio::time::timeout_at(until.into(), woken).await;
        }
    }
}

/// Counts a waiting receive for as long as it lives.
struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn count(counter: &'a AtomicUsize) -> Self {
        counter.fetch_add(1, Relaxed);
        Self(counter)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
