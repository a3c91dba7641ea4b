//! The process: its lifecycle, its listeners, its probes, its log and its pod.

mod lifecycle;
pub mod logs;
mod pod;
mod probes;
mod server;

pub use self::lifecycle::run;
