//! What git ignores stays in the session until it is asked for.

use agentrt_workspace::Request;

use crate::bench::{ALL, Bench, REPOSITORY};

const IGNORED: Request = Request {
    ignored: true,
    ..ALL
};

fn project() -> Bench {
    Bench::new(&format!(
        "printf 'node_modules\\ndata/\\n*.log\\n' >.gitignore; {REPOSITORY}
         mkdir data; echo precious >data/rows; echo 1 >kept.log; git add -f kept.log; git commit -qm log"
    ))
}

#[test]
fn installed_packages_stay_and_are_named() {
    let bench = project();
    bench.session(
        "mkdir -p node_modules/p .venv/bin; touch node_modules/p/{a,b} .venv/bin/activate
         echo '*' >.venv/.gitignore; echo 2 >>src/a; echo 2 >>kept.log",
    );
    let foretold = bench.foretold();
    let applied = bench.apply();
    assert_eq!(
        applied.ignored.as_deref(),
        Some(".venv, node_modules (4 files)")
    );
    assert_eq!((applied.files, applied.remaining), (2, 0));
    assert_eq!((foretold.files, foretold.ignored), (2, applied.ignored));
    bench.host("test ! -e node_modules; test ! -e .venv");
    assert!(!bench.holds_changes());

    assert_eq!(bench.try_apply(&["node_modules"], false).unwrap().files, 2);
    bench.host("test -e node_modules/p/a; test ! -e .venv");
    assert_eq!(bench.request(IGNORED).unwrap().files, 2);
    assert!(bench.layer().is_untouched().unwrap());
}

#[test]
fn a_deletion_of_ignored_files_stays() {
    // The second also deletes the rule.
    for script in ["git clean -qfdx", "rm -r data .gitignore"] {
        let bench = project();
        bench.session(script);
        assert_eq!(bench.apply().ignored.as_deref(), Some("data (1 file)"));
        assert_eq!(bench.host("cat data/rows"), "precious");
    }
    let control = project();
    control.session("git clean -qfdx");
    control.request(IGNORED).unwrap();
    control.host("test ! -e data");
}

#[test]
fn rules_from_above_the_workspace_and_from_the_git_directory_count() {
    let bench =
        Bench::new("git init -q ..; echo '*.o' >../.gitignore; echo '*.tmp' >../.git/info/exclude");
    bench.session("touch a.c a.o a.tmp");
    assert_eq!(
        bench.apply().ignored.as_deref(),
        Some("a.o, a.tmp (2 files)")
    );
    assert_eq!(bench.host("ls"), "a.c");
}
