//! What every librdkafka client shares: its settings, its log, and why it cannot connect.

mod diagnosis;
mod errors;
mod offsets;
mod plain;
mod settings;

pub use self::diagnosis::{Diagnosis, Fault};
pub use self::errors::{code_of, is_rebalance, snake_case};
pub use self::offsets::{NotCommitted, offsets_of};
pub use self::plain::{Plain, Visitor};
pub use self::settings::{check_property, complete, describe_refusal};
