//! A partition's unsettled records: their lanes, their bytes, and what is parked.

mod lanes;
mod pool;
mod ready;
mod slot;

pub(super) use self::lanes::{Class, Hold, Lanes, Next, Parkable, Refill, Report};
pub use self::lanes::{LaneReport, Wait};
pub(super) use self::slot::{Mark, PARKED_BYTES, Slot};
