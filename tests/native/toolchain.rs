//! The compilers, and which of them this run uses.

use std::process::Command;
use std::sync::LazyLock;

use super::{Link, announce_skip, is_installed, skip};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toolchain {
    /// `$CC` and `$CXX`, or `cc` and `c++`.
    Default,
    Clang,
    /// Microsoft's C++ ABI, under Wine. tests-c/windows/README.md says what it can link.
    Msvc,
    /// The Itanium ABI, under Wine. It uses the MSVC build's DLL, and cannot link its static library.
    Mingw,
}

/// The toolchains of this run.
pub fn toolchains() -> impl Iterator<Item = Toolchain> {
    static CHOSEN: LazyLock<Vec<Toolchain>> = LazyLock::new(choose);
    CHOSEN.iter().copied()
}

pub fn linux_toolchains() -> impl Iterator<Item = Toolchain> {
    toolchains().filter(|toolchain| !toolchain.is_windows())
}

/// On a run that has none, this says that the calling test is skipped.
pub fn windows_toolchains() -> impl Iterator<Item = Toolchain> {
    if !toolchains().any(Toolchain::is_windows) {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        announce_skip(&format!("{test}: it needs the Windows toolchains, and tests-c/windows/run runs it"));
    }
    toolchains().filter(|toolchain| toolchain.is_windows())
}

fn choose() -> Vec<Toolchain> {
    let names = std::env::var("VTHEAP_TOOLCHAINS").unwrap_or("default,clang".into());
    if cfg!(windows) {
        // Under Wine nothing is lost: tests-c/windows/run goes on to run them from the Linux side.
        if std::env::var_os("WINEPREFIX").is_none() {
            skip("the C and C++ programs: they are built from Linux");
        }
        return Vec::new();
    }
    let mut chosen: Vec<_> = names.split(',').map(Toolchain::named).collect();
    if chosen.contains(&Toolchain::Clang) && CLANG_SUFFIX.is_none() {
        skip("the Clang builds: clang++ is not installed");
        chosen.retain(|toolchain| *toolchain != Toolchain::Clang);
    }
    chosen
}

/// Debian's packages install only a numbered name, such as `clang++-19`.
static CLANG_SUFFIX: LazyLock<Option<String>> = LazyLock::new(|| {
    let numbered = (14..40).rev().map(|version| format!("-{version}"));
    std::iter::once(String::new()).chain(numbered).find(|suffix| is_installed(&format!("clang++{suffix}")))
});

impl Toolchain {
    fn named(name: &str) -> Self {
        match name {
            "default" => Self::Default,
            "clang" => Self::Clang,
            "msvc" => Self::Msvc,
            "mingw" => Self::Mingw,
            _ => panic!("VTHEAP_TOOLCHAINS has {name:?}, which is none of default, clang, msvc and mingw"),
        }
    }

    /// For a test that needs only this toolchain.
    pub fn is_chosen(self) -> bool {
        toolchains().any(|chosen| chosen == self)
    }

    pub fn is_windows(self) -> bool {
        matches!(self, Self::Msvc | Self::Mingw)
    }

    /// The ways in which it can link the library, static first.
    pub fn links(self) -> impl Iterator<Item = Link> {
        [Link::Static, Link::Shared].into_iter().skip(usize::from(self == Self::Mingw))
    }

    pub fn target(self) -> &'static str {
        match self {
            Self::Default | Self::Clang => "x86_64-unknown-linux-gnu",
            Self::Msvc => "x86_64-pc-windows-msvc",
            Self::Mingw => "x86_64-pc-windows-gnu",
        }
    }

    /// The C or C++ compiler, optimising, with debug information and warnings as errors.
    pub fn compiler(self, cpp: bool) -> Command {
        let mut build = cc::Build::new();
        build.host(Self::Default.target()).target(self.target()).out_dir(super::cache_dir("cc"));
        build.cargo_metadata(false).cargo_warnings(false).inherit_rustflags(false);
        build
            .cpp(cpp)
            .opt_level(2)
            .debug(true)
            .warnings(true)
            .extra_warnings(true)
            .warnings_into_errors(true);
        let pick = |c, cxx| if cpp { cxx } else { c };
        let tool = match self {
            Self::Default => &mut build,
            Self::Clang => {
                build.compiler(pick("clang", "clang++").to_owned() + CLANG_SUFFIX.as_ref().unwrap())
            }
            Self::Msvc => build.compiler(pick("msvc-cc", "msvc-c++")),
            Self::Mingw => {
                build.compiler(pick("x86_64-w64-mingw32-gcc-posix", "x86_64-w64-mingw32-g++-posix"))
            }
        }
        .get_compiler()
        .to_command();
        // cc's command has a copy of the whole environment, which would reach logs and cache keys.
        let mut compiler = Command::new(tool.get_program());
        compiler.args(tool.get_args());
        compiler
    }

    /// What every program and plugin is linked with: threads, the loader, and the static library's needs.
    pub(super) fn system_libraries(self) -> &'static [&'static str] {
        match self {
            Self::Default | Self::Clang => &["-pthread", "-ldl", "-lm"],
            Self::Msvc => {
                &["-lvcruntime", "-lucrt", "-lntdll", "-luserenv", "-lws2_32", "-ldbghelp", "-lpsapi"]
            }
            Self::Mingw => &["-lpsapi"],
        }
    }
}
