//! Users of the ready-made archives, who have no Rust.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::consumer::Consumer;
use crate::native::{Run, Toolchain, cache_dir, in_checkout, require};
use crate::systems;

/// The folder in which the release script has made this run's archives, unless a tool is missing.
static RELEASE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let tools = ["cmake", "micromamba", "pkg-config"];
    if systems().next().is_none() || !tools.iter().all(|tool| require(tool, "the ready-made archives")) {
        return None;
    }
    let dir = cache_dir("release");
    fs::remove_dir_all(&dir).unwrap();
    let names = systems().map(|toolchain| match toolchain {
        Toolchain::Msvc => "msvc",
        Toolchain::Mingw => "mingw",
        _ => "linux",
    });
    Command::new(in_checkout("release/make-archives"))
        .arg(&dir)
        .args(names)
        .env_remove("RUSTFLAGS")
        .succeed();
    Some(dir)
});

/// A user who has fetched an archive.
pub struct Download {
    toolchain: Toolchain,
    pub user: Consumer,
    archive: PathBuf,
    /// Where the archive unpacks to.
    pub prefix: PathBuf,
}

impl Download {
    fn new(toolchain: Toolchain) -> Option<Self> {
        let release = toolchain.is_chosen().then(|| RELEASE.as_ref())??;
        let folder = format!("vtheap-{}-{}", env!("CARGO_PKG_VERSION"), toolchain.target());
        let file = format!("{folder}.{}", if toolchain.is_windows() { "zip" } else { "tar.gz" });
        let user = Consumer::without_rust(toolchain);
        fs::copy(release.join(&file), user.path(&file)).unwrap();
        Some(Self { toolchain, archive: user.path(file), prefix: user.path(folder), user })
    }

    pub fn unpacked(toolchain: Toolchain) -> Option<Self> {
        let download = Self::new(toolchain)?;
        download.user.command("cmake").args(["-E", "tar", "xf"]).arg(&download.archive).succeed();
        Some(download)
    }

    fn pkg_config(&self, module: &str) -> Vec<String> {
        let mut pkg_config = self.user.command("pkg-config");
        pkg_config
            .args(["--cflags", "--libs", module])
            .env("PKG_CONFIG_PATH", self.prefix.join("lib/pkgconfig"));
        pkg_config.succeed().stdout.split_whitespace().map(String::from).collect()
    }
}

fn downloads() -> impl Iterator<Item = Download> {
    systems().filter_map(Download::unpacked)
}

/// The first block of README.md that is fenced as this language.
fn readme_block(language: &str) -> String {
    let readme = fs::read_to_string(in_checkout("README.md")).unwrap();
    readme.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0.into()
}

#[test]
fn each_archive_is_one_complete_folder_with_a_checksum() {
    for Download { toolchain, user, archive, prefix } in downloads() {
        let listing = user.command("cmake").args(["-E", "tar", "tf"]).arg(&archive).succeed().stdout;
        assert!(listing.lines().all(|line| user.path(line).starts_with(&prefix)), "{listing}");
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md", "docs/linking.md"] {
            let shipped = fs::read(prefix.join("share/doc/vtheap").join(file)).unwrap();
            assert_eq!(shipped, fs::read(in_checkout(file)).unwrap());
        }
        let crates = fs::read_to_string(prefix.join("share/doc/vtheap/THIRD-PARTY.txt")).unwrap();
        assert!(crates.contains("allocator_api2: MIT OR Apache-2.0"), "{crates}");

        let symbols = match toolchain {
            Toolchain::Msvc => "bin/vtheap.pdb",
            Toolchain::Mingw => "bin/vtheap.dll",
            _ => "lib/libvtheap.so",
        };
        Command::new("grep").args(["-q", "blocks.rs"]).arg(prefix.join(symbols)).succeed();

        // No text may lead back to where the archive was built.
        let grep = Command::new("grep").arg("-rIF").arg(env!("CARGO_MANIFEST_DIR")).arg(&prefix).finish();
        assert_eq!(grep.status.code(), Some(1), "{grep}");

        let sums = RELEASE.as_ref().unwrap().join("SHA256SUMS");
        user.command("sha256sum").args(["--check", "--ignore-missing"]).arg(sums).succeed();
    }
}

#[test]
fn by_find_package() {
    for Download { toolchain, user, prefix, .. } in downloads() {
        user.check_cmake("find_package", prefix, &[]);
        if toolchain == Toolchain::Msvc {
            user.command("grep").args(["-q", "AutoVisualizer", "find_package/plugin.pdb"]).succeed();
        }
    }
}

#[test]
fn by_pkg_config() {
    for download in downloads() {
        let Download { toolchain, user, prefix, .. } = &download;
        let compile = |arguments: &[&str], module| {
            let mut compiler = toolchain.compiler(true);
            compiler.args(arguments).args(download.pkg_config(module)).current_dir(user.path("")).succeed();
        };
        compile(&["plugin.cpp", "-shared", "-o", "plugin.plugin"], "vtheap-static");
        compile(&["relinked.cpp", "-shared", "-o", "relinked.plugin"], "vtheap-malloc");
        if toolchain.is_windows() {
            compile(&["host.cpp", "-o", "host.exe"], "vtheap");
            fs::copy(prefix.join("bin/vtheap.dll"), user.path("vtheap.dll")).unwrap();
        } else {
            let rpath = format!("-Wl,-rpath,{}/lib", prefix.display());
            compile(&["host.cpp", "-o", "host.exe", "-ldl", &rpath], "vtheap");
            // The program asks for the SONAME, so it needs no development link.
            fs::remove_file(prefix.join("lib/libvtheap.so")).unwrap();
        }
        user.check(&user.path(""));
    }
}

#[test]
fn the_linux_archive_links_and_runs_on_glibc_2_28() {
    let Some(download) = Download::unpacked(Toolchain::Default) else { return };
    let Download { user, prefix, .. } = &download;
    let old_cc = || {
        let mut compiler = Command::new(in_checkout("release/old-cc"));
        compiler.current_dir(user.path(""));
        compiler
    };
    let root = PathBuf::from(old_cc().arg("-print-sysroot").succeed().stdout.trim());
    for module in ["vtheap-static", "vtheap"] {
        old_cc()
            .arg("-pthread")
            .arg(in_checkout("tests-c/consumer/late.c"))
            .args(download.pkg_config(module))
            .succeed();
        let libraries = std::env::join_paths([root.join("lib64"), prefix.join("lib")]).unwrap();
        let mut loader = user.command(root.join("lib64/ld-linux-x86-64.so.2"));
        let outcome = loader.arg("--library-path").arg(libraries).arg("./a.out").succeed();
        assert_eq!(outcome.stdout, "glibc 2.28\nfinished\n");
    }
}

#[test]
fn the_linux_archive_has_the_preloadable_library() {
    let Some(Download { user, prefix, .. }) = Download::unpacked(Toolchain::Default) else { return };
    let probe = Toolchain::Default.compile("tests-c/preload/probe.cpp").flag("-fno-builtin").program();
    let mut command = user.command(&probe.path);
    assert_eq!(command.env("LD_PRELOAD", prefix.join("lib/libvtheap_preload.so")).succeed().stderr, "");
}

#[test]
fn the_readmes_shell_commands_run_its_example() {
    let Some(Download { user, prefix, .. }) = Download::new(Toolchain::Default) else { return };
    let outcome = user.command("sh").arg("-ec").arg(readme_block("sh")).succeed();
    assert!(outcome.stdout.lines().last().unwrap().starts_with("2 live blocks, "), "{outcome}");
    let project = fs::read_to_string(prefix.join("share/vtheap/example/CMakeLists.txt")).unwrap();
    assert_eq!(project, readme_block("cmake"));
}

/// PowerShell and `sh` read these two lines alike. The rest of the block unpacks and runs.
#[test]
fn the_readmes_powershell_commands_build_its_example() {
    let block = readme_block("powershell");
    let commands: Vec<_> = block.lines().filter(|line| line.starts_with("cmake ")).collect();
    for toolchain in [Toolchain::Msvc, Toolchain::Mingw] {
        let Some(Download { user, prefix, .. }) = Download::unpacked(toolchain) else { continue };
        user.command("sh").arg("-ec").arg(commands.join("\n")).current_dir(&prefix).succeed();
        let outcome = toolchain.command(&prefix.join("build/example.exe")).succeed();
        assert!(outcome.stdout.starts_with("2 live blocks, "), "{outcome}");
    }
}

#[test]
fn the_workflow_runs_the_readmes_powershell_commands() {
    let workflow = fs::read_to_string(in_checkout(".github/workflows/release.yml")).unwrap();
    let unindented: String = workflow.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    assert!(unindented.contains(&readme_block("powershell")));
}
