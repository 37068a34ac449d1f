use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

/// Makes a home of `layout`, and returns what is shown of it for `path`. An entry is `FILE`, `FILE: SCRIPT`
/// or `LINK -> TARGET`, in which `~` is the home. The project is `~/project`.
fn found(layout: &[&str], path: &[&str]) -> (Vec<String>, Toolchains) {
    let dir = tempfile::tempdir().unwrap();
    let home = dir.path().canonicalize().unwrap();
    for entry in layout {
        let entry = entry.replace('~', home.to_str().unwrap());
        let name = home.join(entry.split([':', ' ']).next().unwrap());
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        if let Some((_, target)) = entry.split_once(" -> ") {
            symlink(target, name).unwrap();
            continue;
        }
        let script = entry.split_once(": ").map(|(_, script)| script);
        fs::write(&name, script.unwrap_or("")).unwrap();
        fs::set_permissions(
            &name,
            PermissionsExt::from_mode(if script.is_some() { 0o755 } else { 0o644 }),
        )
        .unwrap();
    }
    let search = Search {
        user: &User::new(home.clone(), path.iter().map(|it| home.join(it)).collect()),
        project: Some(&home.join("project")),
        hide: Hide::new(&[".ssh".into()]),
        private: Vec::new(),
    };
    let toolchains = search.run(None);
    let relative = |it: &PathBuf| it.strip_prefix(&home).unwrap().display().to_string();
    (toolchains.shown.iter().map(relative).collect(), toolchains)
}

#[test]
fn a_shim_brings_its_managers_whole_tree() {
    let (shown, toolchains) = found(
        &[
            ".pyenv/shims/python: #!/bin/sh",
            ".pyenv/versions/3/bin/python: x",
        ],
        &[".pyenv/shims"],
    );
    assert_eq!(shown, [".pyenv"]);
    assert_eq!(toolchains.shims.len(), 1);
}

#[test]
fn a_bin_brings_its_libraries_and_no_other_neighbour() {
    let layout = [
        "go/bin/gopls: x",
        "go/src/private.go",
        "opt/x/bin/x: x",
        "opt/x/lib/x.so",
        "opt/x/notes",
        "bin/y: x",
        "lib/book",
    ];
    let (shown, _) = found(&layout, &["go/bin", "opt/x/bin", "bin"]);
    assert_eq!(shown, ["bin", "go/bin", "opt/x/bin", "opt/x/lib"]);
}

#[test]
fn links_interpreters_and_wrappers_are_followed() {
    let layout = [
        ".local/bin/app -> ../share/app/current/bin/app",
        ".local/share/app/current -> 2",
        ".local/share/app/2/bin/app: x",
        ".local/share/app/history",
        ".local/bin/black -> ~/.local/share/pipx/venvs/black/bin/black",
        ".local/share/pipx/venvs/black/pyvenv.cfg",
        ".local/share/pipx/venvs/black/bin/black: #!/bin/sh",
        ".local/share/pipx/venvs/black/bin/python -> ~/conda/bin/python",
        "conda/conda-meta/history",
        "conda/bin/python: x",
        ".local/bin/wrapped: #!/bin/sh\nexec \"$HOME/.tool/node_modules/.bin/tool\" \"$@\"",
        ".tool/node_modules/.bin/tool: x",
        ".tool/login",
        ".local/bin/mine -> ~/documents/mine.sh",
        "documents/mine.sh: #!/bin/sh",
        "documents/diary",
        ".local/lib/python3.11/site-packages/six.py",
        ".local/share/keyrings/login",
    ];
    let (shown, toolchains) = found(&layout, &[".local/bin"]);
    let expected = [
        ".local/bin",
        ".local/lib/python3.11",
        ".local/share/app/2",
        ".local/share/pipx/venvs/black",
        ".tool/node_modules",
        "conda",
        "documents/mine.sh",
    ];
    assert_eq!(shown, expected);
    assert_eq!(
        toolchains.links,
        [(".local/share/app/current".into(), "2".into())].into()
    );
}

#[test]
fn neither_the_project_nor_a_careless_path_shows_more() {
    let layout = [
        "private/run: x",
        "project/node_modules/.bin/bait -> ~/private/run",
        "project/bin -> ~/private",
        "project/tool -> ~/private/run",
        "bin/through -> ~/project/tool",
        "bin/diary -> ~/private/diary",
        "private/diary",
        ".ssh/bin/x: x",
        ".local/lib/node_modules/x",
    ];
    let path = [
        "project/node_modules/.bin",
        "project/bin",
        "",
        ".local",
        ".ssh/bin",
        "bin",
    ];
    assert_eq!(found(&layout, &path).0, ["bin"]);
    assert_eq!(found(&layout, &["private"]).0, ["private"]);
}

#[test]
fn the_users_own_work_does_not_come_with_a_program() {
    let layout = [
        "bin/todo: #!/bin/sh\nexec vim ~/private/todo",
        "private/todo: executable by mistake",
        "bin/tool: #!/bin/sh\nexec node ~/tool.js ~/private/todo",
        "tool.js: x",
        "client/.git/HEAD",
        "client/bin/setup: x",
        "client/lib/source.rb",
        "other/pyvenv.cfg",
        "other/bin/python: x",
        "other/customers.csv",
        "jdk/bin/java: x",
        "jdk/lib/modules",
    ];
    let (shown, _) = found(&layout, &["bin", "client/bin", "other/bin", "jdk/bin"]);
    assert_eq!(
        shown,
        [
            "bin",
            "client/bin",
            "jdk",
            "other/bin",
            "other/pyvenv.cfg",
            "tool.js"
        ]
    );
}
