use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    millrace::run().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("millrace: {error}");
        ExitCode::FAILURE
    })
}
