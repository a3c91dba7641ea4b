//! Pillion, a Kafka consumer sidecar.
