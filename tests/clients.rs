//! Libraries from the system's packages do real work on a heap, and run out of it cleanly.

mod native;

use native::Run;

fn run_client(name: &str, package: &str) {
    if let Some(client) = native::with_packages(&format!("tests-c/clients/{name}.c"), &[package]) {
        client.command().succeed();
    }
}

#[test]
fn lua() {
    run_client("lua", "lua5.4");
}

#[test]
fn sqlite() {
    run_client("sqlite", "sqlite3");
}

#[test]
fn zlib() {
    run_client("zlib", "zlib");
}

#[test]
fn zstd() {
    run_client("zstd", "libzstd");
}
