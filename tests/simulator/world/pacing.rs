//! Checks on when a batch is lent, and to whom.

use std::time::Duration;

use pillion::engine::{Batch, Want};

use super::World;
use crate::broker::BEGAN_MS;

impl World {
    pub(super) fn check_pacing(&mut self, want: &Want, batch: &Batch) {
        let route = self.plan.settings.routes[want.route.0].clone();
        let wall = Duration::from_millis(BEGAN_MS as u64) + (self.now - self.began);
        for (id, lent, _) in batch.iter() {
            assert!(route.topics.matches(&id.topic), "route: {id} is another's");
            let due = Duration::from_millis(lent.record.parts().timestamp as u64) + route.delay;
            assert!(
                route.delay.is_zero() || wall >= due,
                "delay: {id}@{} is early",
                lent.offset
            );
            if !route.delay.is_zero() && wall == due {
                self.reach("lent when due");
            }
        }
        let Some(rate) = route.max_rate else { return };
        let lent_at = &mut self.lent_at[want.route.0];
        lent_at.extend(batch.records.iter().map(|_| self.now));
        let mut is_at_limit = false;
        for (count, &since) in (1..).zip(lent_at.iter().rev()) {
            let most = rate * ((self.now - since).as_secs_f64() + 0.4);
            assert!(
                f64::from(count) <= most + 1e-3,
                "max_rate: {count} in {:?}",
                self.now - since
            );
            is_at_limit |= f64::from(count) + 1.0 > most;
        }
        if is_at_limit {
            self.reach("paced");
        }
    }
}
