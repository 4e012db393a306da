//! Decides whether the C calls are exported. Under the `harness` feature it also generates the C header into
//! `OUT_DIR`, and compiles the C and C++ that tests and examples link.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(exported)");
    // Built for its own sake, the crate is the C library. As a dependency it exports nothing unless asked,
    // or one plugin's calls could bind to another's copy.
    if cfg!(feature = "export") || option_env!("CARGO_PRIMARY_PACKAGE").is_some() {
        println!("cargo::rustc-cfg=exported");
    }
    #[cfg(feature = "harness")]
    {
        harness::generate_header();
        harness::compile_archive("foreign", "tests-c/foreign");
        harness::compile_archive("containers", "examples/containers");
    }
}

#[cfg(feature = "harness")]
mod harness {
    use std::fs;
    use std::path::{Path, PathBuf};

    fn out_dir() -> PathBuf {
        std::env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR").into()
    }

    pub fn generate_header() {
        /// Every `pub` item in these modules is part of the C interface.
        const SOURCES: [&str; 3] = ["abi/mod.rs", "base/report.rs", "capi/mod.rs"];

        println!("cargo::rerun-if-changed=src");
        println!("cargo::rerun-if-changed=cbindgen.toml");
        let config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
        let copy = out_dir().join("src");
        copy_as_exported("src".as_ref(), &copy);
        let builder = cbindgen::Builder::new().with_config(config);
        let builder = SOURCES.iter().fold(builder, |all, one| all.with_src(copy.join(one)));
        builder.generate().expect("the C interface parses").write_to_file(out_dir().join("vtheap.h"));
    }

    /// cbindgen does not look inside `cfg_attr`, so it reads a copy of the sources that has none round `no_mangle`.
    fn copy_as_exported(from: &Path, to: &Path) {
        if let Ok(entries) = fs::read_dir(from) {
            fs::create_dir_all(to).expect("OUT_DIR is writable");
            for name in entries.map(|entry| entry.expect("the directory is readable").file_name()) {
                copy_as_exported(&from.join(&name), &to.join(&name));
            }
        } else if let Ok(text) = fs::read_to_string(from) {
            let text = text.replace("cfg_attr(exported, unsafe(no_mangle))", "unsafe(no_mangle)");
            fs::write(to, text).expect("OUT_DIR is writable");
        }
    }

    /// Compiles a directory's C and C++ files. The archive is only put on the search path, so it reaches
    /// nothing but code that asks with `#[link(name = "...", kind = "static")]`.
    pub fn compile_archive(name: &str, dir: &str) {
        // The packaged crate has none of these directories.
        let Ok(entries) = fs::read_dir(dir) else { return };
        let files: Vec<_> = entries.map(|entry| entry.expect("the directory is readable").path()).collect();
        println!("cargo::rerun-if-changed={dir}");
        println!("cargo::rerun-if-changed=include");
        println!("cargo::rerun-if-changed=tests-c/testing.h");

        let mut common = cc::Build::new();
        common.includes(["include", "tests-c"]).cargo_metadata(false);
        // No test has seen cl.exe's warnings, so they must not stop a user's build.
        if common.get_compiler().is_like_msvc() {
            common.flag("/EHsc");
        } else {
            common.warnings(true).extra_warnings(true).warnings_into_errors(true);
        }
        let objects = [("c", "c11"), ("cpp", "c++17")].into_iter().flat_map(|(extension, standard)| {
            let sources = files.iter().filter(|file| file.extension() == Some(extension.as_ref()));
            common.clone().cpp(extension == "cpp").std(standard).files(sources).compile_intermediates()
        });
        common.clone().objects(objects).compile(name);
        println!("cargo::rustc-link-search=native={}", out_dir().display());
    }
}
