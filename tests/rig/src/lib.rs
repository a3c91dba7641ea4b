//! The test rig: real Apache Kafka and the real `pillion` binary, all on loopback.
//!
//! ```ignore
//! let topic = Kafka::shared().topic(3);
//! topic.produce(topic.numbered(100));
//! let group = topic.group();
//! let sidecar = group.sidecar().set("delivery.ordering", "none").start();
//! sidecar.consume(100);
//! group.wait_for_log_ends();
//! ```
//!
//! Everything blocks, and panics with the cause when it cannot do its job. Nothing that the rig
//! starts or writes outlives this process, except the cached jars. Java is needed only by
//! [`Cluster`] and [`Kafka::shared`]; [`Kafka::at`] works with the embedded broker too.

mod api;
mod cases;
mod cluster;
mod embedded;
mod group;
mod headers;
mod java;
mod kafka;
mod metrics;
mod port;
mod process;
mod producer;
mod proxy;
mod python;
mod record;
mod segment;
mod sidecar;
mod topic;
mod wait;
mod zookeeper;

pub use api::{Api, Batch, Delivery, PartitionStatus, RawBatch, Refusal, Reply, Status};
pub use cases::{each_at_once, side_by_side};
pub use cluster::{Cluster, ClusterBuilder};
pub use embedded::Embedded;
pub use group::{Commit, Group};
pub use java::{cache_dir, java, java_tool};
pub use kafka::{Kafka, unique};
pub use metrics::Metrics;
pub use port::Port;
pub use process::{Output, Process, Scratch, Signal};
pub use producer::Producer;
pub use proxy::{ApiKey, Proxy};
pub use python::python;
pub use record::{Record, Stored};
pub use segment::{Segment, StoredBatch};
pub use sidecar::{Settings, Sidecar};
pub use topic::Topic;
pub use wait::{PATIENCE, holds_for, wait_for, wait_for_eq, wait_until};
