//! Who has which records: batches, their leases and receipts, and an operator's pauses.

mod gate;
mod lease;
mod lending;
mod pauses;
mod receipt;

pub(super) use self::gate::Gate;
pub(super) use self::lease::{Delivery, Lease, Leases, Outcome};
pub use self::lease::{Refusal, Refused};
pub(super) use self::lending::Lending;
pub use self::lending::{Batch, Lent, Shortage, Want};
pub(super) use self::pauses::Pauses;
pub use self::receipt::{MalformedReceipt, Receipt};
