// The `override` feature gives librdkafka this allocator too, which matters more than our own use.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // After a panic on any thread the ack state is in doubt, so nothing more may be committed.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // Nobody may be reading the report.
        std::thread::spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            std::process::abort();
        });
        report(panic);
        std::process::abort();
    }));
    pillion::cli::main()
}
