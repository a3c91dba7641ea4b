//! A reader's librdkafka settings. They are fixed for a client's life.

use std::time::Duration;

use rdkafka::ClientConfig;

/// librdkafka triples its buffer until a zstd batch fits, and gives up at this size. So a batch of
/// up to a third of it always unpacks.
const RECEIVE_BYTES_MAX: usize = 250_000_000;
pub const RECEIVE_LIMIT: &str = "receive.message.max.bytes";

/// What a reader asks of each fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchSize {
    /// From one broker. A first batch that is larger still comes.
    pub bytes: usize,
    pub bytes_per_partition: usize,
}

impl FetchSize {
    /// Even at a thousand to one, this unpacks to no more than the default buffer.
    pub const SMALLEST: Self = Self {
        bytes: 32 << 10,
        bytes_per_partition: 32 << 10,
    };
}

/// A resumed partition waits for the fetch in flight, so a broker with nothing to send waits little.
pub const USUAL_WAIT: Duration = Duration::from_millis(100);

pub fn of_reader(buffer_bytes: usize, size: FetchSize, wait: Duration) -> ClientConfig {
    let mut settings = ClientConfig::new();
    for (name, number) in [
        ("fetch.max.bytes", size.bytes),
        ("fetch.message.max.bytes", size.bytes_per_partition),
        ("fetch.wait.max.ms", wait.as_millis() as usize),
        (RECEIVE_LIMIT, RECEIVE_BYTES_MAX),
        // A queued record costs about 330 bytes beyond its value, so the count is bounded too.
        ("queued.min.messages", (buffer_bytes / 4096).min(10_000_000)),
        (
            "queued.max.messages.kbytes",
            (buffer_bytes / 16 / 1024).min(2_097_151),
        ),
        // A full queue stops a partition for this long, however soon it is drained.
        ("fetch.queue.backoff.ms", 2),
        // A reply may take as long as it likes while its bytes keep coming. We watch for silence.
        ("socket.timeout.ms", 300_000),
        ("statistics.interval.ms", 1000),
    ] {
        settings.set(name, number.to_string());
    }
    settings
        .set("check.crcs", "true")
        .set("enable.partition.eof", "true")
        // Every reset then comes as an error, in order with the records.
        .set("auto.offset.reset", "error")
        .set("auto.commit.enable", "false")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false");
    settings
}

/// Keeps a fetch below the limit on a reply, either of which a raw setting may have changed, and
/// returns the size in force.
pub fn fit_under_limit(settings: &mut ClientConfig) -> FetchSize {
    let number = |name| {
        settings
            .get(name)
            .and_then(|text| text.parse().ok())
            .unwrap_or(usize::MAX)
    };
    let size = FetchSize {
        // A reply can pass its size by one batch.
        bytes: number("fetch.max.bytes")
            .min(number(RECEIVE_LIMIT) / 2)
            .max(16 << 10),
        bytes_per_partition: number("fetch.message.max.bytes"),
    };
    settings.set("fetch.max.bytes", size.bytes.to_string());
    size
}
