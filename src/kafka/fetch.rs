//! Reading records, apart from the group.
//!
//! A [`reader::Reader`] is one client that fetches whatever it is told to, and can be opened and
//! closed without the group noticing. The feed keeps one reading what the engine owns.

mod barriers;
mod feed;
mod meter;
mod probe;
mod reader;
mod settings;
mod sizing;
mod stalls;

pub use self::feed::spawn_feed;
pub use self::probe::end_of_unreadable;
