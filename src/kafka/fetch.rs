//! Reading records, apart from the group.
//!
//! A [`reader::Reader`] is one client that fetches whatever it is told to, and can be opened and
//! closed without the group noticing. One feed keeps a reader on what the engine owns, and
//! another on what parked lanes want again.

mod barriers;
mod feed;
mod meter;
mod probe;
mod reader;
mod settings;
mod sizing;
mod stalls;

pub use self::feed::spawn_feeds;
pub use self::probe::{end_of_unreadable, record_at};
