//! What Microsoft's tools ask of the MSVC build, as far as it can be checked without them.

use std::collections::HashMap;
use std::fs;

use object::read::archive::ArchiveFile;
use object::read::coff::{CoffFile, ImageSymbol};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};

use crate::archives::Download;
use crate::native::{Run, Toolchain, cache_dir, cargo, in_checkout};

/// The project that the release workflow builds with cl.exe.
#[test]
fn the_harness_passes_with_clang_cl_at_w4() {
    let Some(Download { user, prefix, .. }) = Download::unpacked(Toolchain::Msvc) else { return };
    let mut configure = user.command("cmake");
    configure.args(["-B", "harness", "-S"]).arg(in_checkout("tests-c/windows"));
    configure.arg(format!("-DCMAKE_PREFIX_PATH={}", prefix.display())).succeed();
    user.command("cmake").args(["--build", "harness", "--parallel", "2"]).succeed();
    user.command("ctest")
        .args(["--test-dir", "harness", "--output-on-failure", "--no-tests=error"])
        .succeed();
}

/// The texts that a property sheet gives its tools, with `$(Name)` expanded as MSBuild would.
fn settings(sheet: &std::path::Path, link: &str) -> HashMap<String, String> {
    let text = fs::read_to_string(sheet).unwrap();
    let document = roxmltree::Document::parse(&text).unwrap();
    let folder = format!("{}/", sheet.parent().unwrap().display());
    let mut values =
        HashMap::from([("MSBuildThisFileDirectory".to_owned(), folder), ("VtheapLink".into(), link.into())]);
    for node in document.descendants().filter(|node| node.is_element() && node.children().count() == 1) {
        let expand = |text: &str| {
            values
                .iter()
                .fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value))
        };
        let holds =
            |condition| expand(condition).split_once(" == ").is_some_and(|(left, right)| left == right);
        if node.attribute("Condition").is_none_or(holds) {
            let value = expand(node.text().unwrap()).replace('\\', "/");
            values.insert(node.tag_name().name().into(), value);
        }
    }
    values
}

#[test]
fn the_property_sheet_names_all_that_a_project_needs() {
    let Some(Download { user, prefix, .. }) = Download::unpacked(Toolchain::Msvc) else { return };
    let sheet = prefix.join("share/vtheap/vtheap.props");
    for (link, source, output) in [
        ("static", "plugin", ["/dll", "/out:plugin.plugin"]),
        ("malloc", "relinked", ["/dll", "/out:relinked.plugin"]),
        ("shared", "host", ["/nologo", "/out:host.exe"]),
    ] {
        let settings = settings(&sheet, link);
        let list = |name: &str| settings[name].split(';').filter(|item| !item.starts_with('%'));
        let includes = list("AdditionalIncludeDirectories").map(|folder| format!("/I{folder}"));
        user.command("msvc-cl").args(includes).args(["/c", "/MD", &format!("{source}.cpp")]).succeed();
        let mut linker = user.command("msvc-lld-link");
        linker.arg(format!("{source}.obj")).args(output).args(list("AdditionalDependencies"));
        linker.arg("kernel32.lib").succeed();
        fs::copy(format!("{}/vtheap.dll", settings["VtheapBinDir"]), user.path("vtheap.dll")).unwrap();
    }
    user.check(&user.path(""));
}

/// Under /guard:ehcont, link.exe stops with LNK2047 at an object that has a handler of its own and no mark.
#[test]
fn the_archives_exception_handler_is_marked_for_ehcont() {
    const HAS_EH_CONTINUATION_TABLE: u32 = 0x4000;
    let Some(download) = Download::unpacked(Toolchain::Msvc) else { return };
    let bytes = fs::read(download.prefix.join("lib/vtheap.lib")).unwrap();
    let members = ArchiveFile::parse(&*bytes).unwrap().members().map(|member| member.unwrap());
    let objects: Vec<CoffFile> =
        members.filter_map(|member| CoffFile::parse(member.data(&*bytes).unwrap()).ok()).collect();
    let defines = |object: &CoffFile, name| object.symbol_by_name(name).is_some_and(|it| it.is_definition());
    let ours = objects.iter().find(|object| defines(object, "vth_alloc")).unwrap();
    let features = ours.symbol_by_name("@feat.00").unwrap().coff_symbol().value();
    assert!(has_handler(ours) && features & HAS_EH_CONTINUATION_TABLE != 0, "{features:#x}");

    // Rust's helper routines have no mark, so the library must need none that has a handler.
    for name in ours.symbols().filter(|symbol| symbol.is_undefined()).map(|symbol| symbol.name().unwrap()) {
        assert!(!objects.iter().any(|object| defines(object, name) && has_handler(object)), "{name}");
    }
}

/// Whether an object's unwind data points at code.
fn has_handler(object: &CoffFile) -> bool {
    let unwind_data = object.sections().filter(|section| section.name() == Ok(".xdata"));
    unwind_data.flat_map(|section| section.relocations()).any(|(_, relocation)| {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { return false };
        let section = object.symbol_by_index(symbol).unwrap().section_index();
        section.is_some_and(|index| object.section_by_index(index).unwrap().kind() == SectionKind::Text)
    })
}

/// Without a subsystem, link.exe stops with LNK1561, because the example's `main` is in an archive.
#[test]
fn the_example_names_its_subsystem() {
    if !Toolchain::Msvc.is_chosen() {
        return;
    }
    let arguments = cache_dir("example").join("link-arguments");
    let mut build = cargo();
    build.args(["rustc", "--example", "containers", "--target", Toolchain::Msvc.target(), "--"]);
    build.arg(format!("--print=link-args={}", arguments.display())).succeed();
    let arguments = fs::read_to_string(arguments).unwrap();
    assert!(arguments.contains("\"/SUBSYSTEM:console\""), "{arguments}");
}

#[test]
fn names_come_from_the_systems_dbghelp_and_never_under_the_loader_lock() {
    if !Toolchain::Msvc.is_chosen() {
        return;
    }
    let compile = |name| Toolchain::Msvc.compile(format!("tests-c/windows/symbols/{name}.c"));
    // The plugin records only its PDB's name, as if it had been built on another machine.
    let plugin = compile("plugin").flag("-O0").flag("-gcodeview").link_flag("-Wl,/debug,/pdbaltpath:%_PDB%");
    let (plugin, game) = (plugin.plugin().path, tempfile::tempdir().unwrap());
    let (installed, decoy) = (game.path().join("plugin.dll"), game.path().join("old/dbghelp.dll"));
    fs::copy(&plugin, &installed).unwrap();
    fs::copy(plugin.with_extension("pdb"), installed.with_extension("pdb")).unwrap();
    fs::create_dir(decoy.parent().unwrap()).unwrap();
    fs::copy(compile("decoy").plugin().path, &decoy).unwrap();

    // Unless told otherwise, Wine would load its own DLL in the decoy's place.
    let mut host = compile("host").program().command();
    let outcome = host.args([decoy, installed]).env("WINEDLLOVERRIDES", "dbghelp=n,b").succeed();
    let sites: Vec<_> = outcome.stderr.lines().filter(|line| line.contains("leaked")).collect();
    let is_offset = |site: &str| site.contains("from plugin.dll+0x");
    assert!(sites.len() == 3 && is_offset(sites[0]) && is_offset(sites[2]), "{outcome}");
    assert!(sites[1].contains("from leak_on_load") && sites[1].contains("plugin.c:"), "{outcome}");
}
