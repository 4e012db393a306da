//! A user's project: tests-c/consumer/, which has a host and a plugin.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::exports;
use crate::native::{Run, Toolchain, in_checkout};

/// A copy of the project, outside the checkout.
pub struct Consumer {
    toolchain: Toolchain,
    dir: TempDir,
    has_rust: bool,
}

impl Consumer {
    pub fn with_rust(toolchain: Toolchain) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for file in [
            "consumer/CMakeLists.txt",
            "consumer/host.cpp",
            "consumer/plugin.cpp",
            "consumer/relinked.cpp",
            "testing.h",
        ] {
            let original = in_checkout("tests-c").join(file);
            fs::copy(&original, dir.path().join(original.file_name().unwrap())).unwrap();
        }
        Self { toolchain, dir, has_rust: true }
    }

    pub fn without_rust(toolchain: Toolchain) -> Self {
        let consumer = Self { has_rust: false, ..Self::with_rust(toolchain) };
        assert!(!consumer.command("sh").args(["-c", "command -v cargo"]).finish().status.success());
        consumer
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command as this user would run it, in the project's folder. CMake uses the user's toolchain.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir).env_remove("RUSTFLAGS").env_remove("LD_LIBRARY_PATH");
        if self.toolchain.is_windows() {
            let name = if self.toolchain == Toolchain::Msvc { "clang-cl" } else { "mingw" };
            command.env("CMAKE_TOOLCHAIN_FILE", in_checkout(format!("tests-c/windows/{name}.cmake")));
        }
        if !self.has_rust {
            let path = std::env::var_os("PATH").unwrap();
            let path = std::env::split_paths(&path).filter(|dir| !dir.join("cargo").exists());
            command.env("PATH", std::env::join_paths(path).unwrap());
            command.env("HOME", self.dir.path()).env_remove("CARGO_HOME");
        }
        command
    }

    /// Makes a debug build by one of the routes in the project's CMakeLists.txt, and checks it.
    pub fn check_cmake(&self, route: &str, from: impl AsRef<OsStr>, more: &[String]) {
        let definitions = [format!("-DROUTE={route}"), format!("-DFROM={}", from.as_ref().display())];
        let mut configure = self.command("cmake");
        configure.args(["-B", route, "-DCMAKE_BUILD_TYPE=Debug"]).args(definitions).args(more).succeed();
        let log = self.command("cmake").args(["--build", route]).succeed();
        assert!(!self.has_rust || log.stderr.contains("[optimized"), "{log}");
        self.check(&self.path(route));
    }

    /// Runs the host on each plugin, and checks that the plugin keeps its copy of the library private.
    pub fn check(&self, build: &Path) {
        for plugin in ["plugin.plugin", "relinked.plugin"].map(|name| build.join(name)) {
            let outcome = self.toolchain.command(&build.join("host.exe")).arg(&plugin).succeed();
            assert_eq!(outcome.stdout, concat!("vtheap ", env!("CARGO_PKG_VERSION"), "\n"));
            assert_eq!(exports(&plugin), ["plugin_allocator"]);
        }
    }
}
