//! `cargo run --example containers` runs main.cpp, which build.rs compiles.
#![no_main]
// Without a subsystem, Microsoft's linker looks for `main` in object files only, and ours is in an archive.
#![windows_subsystem = "console"]

use vtheap as _;

#[link(name = "containers", kind = "static")]
#[cfg_attr(target_env = "gnu", link(name = "stdc++"))]
unsafe extern "C" {}
