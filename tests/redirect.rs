//! Plugins that know nothing of the heap are moved onto it, by `vth_redirect` or by a relink.

mod native;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use native::{Binary, Compile, Link, Run, Toolchain, linux_toolchains, toolchains, windows_toolchains};

fn compile(toolchain: Toolchain, file: &str) -> Compile {
    let compile = toolchain.compile(format!("tests-c/redirect/{file}")).flag("-fno-builtin").link(Link::None);
    let needs_asking = matches!(toolchain, Toolchain::Clang | Toolchain::Msvc);
    if needs_asking { compile.flag("-fsized-deallocation") } else { compile }
}

/// A toolchain, and one of the C runtimes that its programs run on.
#[derive(Clone, Copy)]
struct Setup {
    toolchain: Toolchain,
    is_microsofts: bool,
}

fn setups(toolchains: impl Iterator<Item = Toolchain>) -> impl Iterator<Item = Setup> {
    let all = toolchains
        .flat_map(|toolchain| [false, true].map(|is_microsofts| Setup { toolchain, is_microsofts }));
    all.filter(|setup| !setup.is_microsofts || setup.toolchain == Toolchain::Msvc)
}

impl Setup {
    /// Each way in which a plugin can reach the runtime. A different `copy` is a different file.
    fn kinds(self, file: &str, copy: u32) -> Vec<Compile> {
        let usual = compile(self.toolchain, file).link_flag(&format!("-DCOPY={copy}"));
        match self.toolchain {
            Toolchain::Default => vec![
                usual.clone().link_flag("-Wl,-z,lazy"),
                usual.flag("-fno-plt").flag("-DCOMPARES_FREE").link_flag("-Wl,-z,relro,-z,now"),
            ],
            Toolchain::Clang => vec![usual.link_flag("-Wl,-z,relro,-z,now")],
            // Wine's runtime has a heap of its own, so no correct program passes it a `/MT` module's blocks.
            Toolchain::Msvc if self.is_microsofts => {
                vec![usual.clone(), usual.flag("-D_CRTIMP=").source("tests-c/redirect/static_runtime.c")]
            }
            Toolchain::Msvc | Toolchain::Mingw => vec![usual],
        }
    }

    fn plugins(self, copy: u32) -> Vec<Binary> {
        self.kinds("plugin.cpp", copy).into_iter().map(Compile::plugin).collect()
    }

    fn host(self) -> Compile {
        compile(self.toolchain, "host.cpp").link(Link::Shared)
    }

    fn command(self, host: Compile, scenario: &str, plugins: &[&Binary]) -> Command {
        let mut command = host.program().command();
        command.arg(scenario).args(plugins.iter().map(|plugin| &plugin.path));
        command.env("VTHEAP_RUNTIME", if self.is_microsofts { "microsoft" } else { "wine" });
        command
    }

    fn run(self, scenario: &str, plugins: &[&Binary]) {
        succeed_quietly(&mut self.command(self.host(), scenario, plugins));
    }

    /// As `vtheap::malloc` links them. tests/packaging/ has the target itself.
    fn relinked(self) -> impl Iterator<Item = Compile> {
        let link = self.toolchain.links().next().unwrap();
        self.kinds("relinked.cpp", 0).into_iter().map(move |it| it.source("src/redirect/start.c").link(link))
    }
}

/// A report would be on standard error.
fn succeed_quietly(command: &mut Command) {
    assert_eq!(command.succeed().stderr, "");
}

fn with_one_plugin(scenario: &str) {
    setups(toolchains()).for_each(|setup| setup.run(scenario, &[&setup.plugins(0)[0]]));
}

/// The scenario also gets a second plugin, which is of another kind where there is one.
fn with_each_plugin(scenario: &str) {
    for setup in setups(toolchains()) {
        for (plugin, other) in setup.plugins(0).iter().zip(setup.plugins(1).iter().rev()) {
            setup.run(scenario, &[plugin, other]);
        }
    }
}

#[test]
fn the_rules_hold_whichever_module_frees() {
    with_each_plugin("rules");
}

#[test]
fn the_rules_hold_on_a_debugged_heap() {
    for setup in setups(toolchains()) {
        let [plugin, other] = [0, 1].map(|copy| setup.plugins(copy).remove(0));
        succeed_quietly(setup.command(setup.host(), "rules", &[&plugin, &other]).env("VTHEAP_DEBUG", "1"));
    }
}

#[test]
fn a_leak_is_charged_to_the_modules_own_code() {
    let has_lines = |setup: &Setup| setup.is_microsofts || setup.toolchain == Toolchain::Default;
    for setup in
        setups(toolchains()).filter(|it| has_lines(it) && native::require("addr2line", "lines in reports"))
    {
        let mut host = setup.host().link(Link::Static);
        if setup.is_microsofts {
            host = host.flag("-gcodeview").link_flag("-Wl,/debug");
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        setup.command(host, "leaks", &[]).arg(file.path()).env("VTHEAP_DEBUG", "1").succeed();
        let stacks = std::fs::read_to_string(file.path()).unwrap();
        let mut sites = stacks.lines().filter_map(|stack| stack.rsplit(';').next());
        assert!(stacks.contains(";leaks") && sites.all(|site| site.starts_with("leaks")), "{stacks}");
    }
}

#[test]
fn misuse_is_reported_and_never_reaches_the_runtime() {
    with_one_plugin("misuse");
}

#[test]
fn older_blocks_go_back_to_the_runtime() {
    with_each_plugin("older_blocks");
}

#[test]
fn a_stored_or_looked_up_free_takes_our_blocks() {
    with_each_plugin("stored_addresses");
}

#[test]
fn strings_pass_both_ways() {
    with_each_plugin("strings");
}

#[test]
fn a_capacity_fails_calls_as_the_runtime_would() {
    with_each_plugin("capacity");
}

#[test]
fn other_threads_keep_allocating() {
    with_each_plugin("threads");
}

#[test]
fn a_module_can_move_to_a_second_heap() {
    with_one_plugin("a_second_heap");
}

#[test]
fn a_program_can_redirect_itself() {
    setups(toolchains()).for_each(|setup| setup.run("this_program", &[]));
}

/// In such a host, the address of `free` in every module is that of a stub in the program.
#[test]
fn the_host_need_not_be_position_independent() {
    for setup in setups(linux_toolchains().take(1)) {
        let host = setup.host().flag("-fno-pic").link_flag("-no-pie");
        for scenario in ["stored_addresses", "strings", "this_program"] {
            succeed_quietly(&mut setup.command(host.clone(), scenario, &[&setup.plugins(0).pop().unwrap()]));
        }
    }
}

#[test]
fn a_functions_address_names_its_library_in_such_a_host() {
    for toolchain in linux_toolchains().take(1) {
        let host =
            compile(toolchain, "by_function.cpp").link(Link::Shared).flag("-fno-pic").link_flag("-no-pie");
        succeed_quietly(&mut host.program().command());
    }
}

#[test]
fn two_copies_of_the_library_each_redirect() {
    for setup in setups(toolchains().filter(|toolchain| toolchain.links().any(|link| link == Link::Static))) {
        let kinds = [setup.kinds("mod.cpp", 0).remove(0), setup.kinds("mod.cpp", 1).pop().unwrap()];
        let [first, second] = kinds.map(|kind| kind.link(Link::Static).plugin());
        setup.run("two_copies", &[&first, &second]);
    }
}

#[test]
fn bad_arguments_change_nothing() {
    for setup in setups(toolchains()) {
        let mut idle = compile(setup.toolchain, "idle.c");
        if setup.toolchain == Toolchain::Mingw {
            // Its start-up code allocates.
            idle = idle.link_flag("-nostdlib").link_flag("-Wl,-e,0");
        }
        setup.run("bad_arguments", &[&idle.plugin()]);
    }
}

#[test]
fn what_cannot_be_done_soundly_changes_nothing() {
    for setup in setups(linux_toolchains().take(1)) {
        let replaced_new =
            compile(setup.toolchain, "replaced_new.cpp").flag("-fno-sized-deallocation").plugin();
        let no_patching = compile(setup.toolchain, "no_patching.c").plugin();
        let cases: [(_, &Path); _] = [
            ("foreign_runtime", &replaced_new.path),
            ("foreign_runtime", native::preload()),
            ("cannot_patch", &no_patching.path),
        ];
        for (scenario, preloaded) in cases {
            let mut command = setup.command(setup.host(), scenario, &[&setup.plugins(0)[0]]);
            succeed_quietly(command.env("LD_PRELOAD", preloaded));
        }
    }
}

#[test]
fn a_module_of_the_debug_runtime_is_refused() {
    for setup in setups(windows_toolchains()).filter(|setup| setup.is_microsofts) {
        let runtime = compile(setup.toolchain, "ucrtbased.c").flag("-D_CRTIMP=").plugin();
        let import_library = runtime.path.with_extension("lib");
        let plugin =
            compile(setup.toolchain, "plugin.cpp").link_flag(import_library.to_str().unwrap()).plugin();
        setup.run("foreign_runtime", &[&plugin, &runtime]);
    }
}

#[test]
fn fork_waits_for_stdio_and_other_handlers_before_it_holds_the_heap() {
    for toolchain in linux_toolchains().take(1) {
        let program = toolchain.compile("tests-c/preload/fork.c").flag("-fno-builtin");
        let program = program.source("src/redirect/start.c").program();
        assert_eq!(program.command().finish_within(Duration::from_secs(120)).success().stderr, "");
    }
}

#[test]
fn a_relinked_plugin_is_on_the_heap_from_its_first_allocation() {
    for setup in setups(toolchains()) {
        setup.relinked().for_each(|plugin| setup.run("relinked", &[&plugin.plugin()]));
    }
}

#[test]
fn a_relinked_dll_that_fails_to_load_leaves_the_host_sound() {
    for setup in setups(windows_toolchains()) {
        let plugin = setup.relinked().next().unwrap().flag("-DFAILS_TO_LOAD").plugin();
        setup.command(setup.host(), "failed_load", &[&plugin]).succeed();
    }
}

#[test]
fn global_new_does_not_link_into_a_shared_object() {
    for toolchain in linux_toolchains() {
        let objects = toolchain.compile("tests-c/cpp/global_new.cpp").objects();
        let output = tempfile::NamedTempFile::new().unwrap();
        let link =
            toolchain.compiler(true).arg("-shared").args(objects).arg("-o").arg(output.path()).finish();
        assert!(!link.status.success() && link.stderr.contains("link_vtheap_malloc_instead"), "{link}");
    }
}

#[test]
fn zlib_sqlite_and_lua_run_unmodified() {
    if let Some(program) =
        native::with_packages("tests-c/redirect/libraries.c", &["zlib", "sqlite3", "lua5.4"])
    {
        succeed_quietly(&mut program.command());
    }
}
