//! Writes the engine's dead letters to their topic.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::hub::Hub;
use crate::kafka::DeadLetters;

/// The rest wait in the engine, where they take no more room.
const IN_FLIGHT_MAX: usize = 256;

pub async fn write_for_ever(hub: Arc<Hub>, dead_letters: Arc<DeadLetters>) {
    let in_flight = Arc::new(Semaphore::new(IN_FLIGHT_MAX));
    while let Ok(place) = in_flight.clone().acquire_owned().await {
        let letter = hub.next_letter().await;
        let (hub, dead_letters) = (hub.clone(), dead_letters.clone());
        tokio::spawn(async move {
            let written = dead_letters.write(&letter).await;
            hub.with(|engine, now| engine.handle_letter(now, letter.ticket, written));
            drop(place);
        });
    }
}
