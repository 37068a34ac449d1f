//! Compiles the programs in `c/`. They link no C library, so they run in any image.

use std::env;
use std::path::PathBuf;

const COMMON: [&str; 9] = [
    "-Os",
    "-s",
    "-nostdlib",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-U_FORTIFY_SOURCE",
    "-Wl,--build-id=none",
    "-Wl,-z,noexecstack",
    "-Wl,-z,noseparate-code",
];

fn compile(output: &str, flags: &[&str], sources: &[&str]) {
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    // The builder's own CFLAGS are for code that has a C library behind it, so only its compiler is taken.
    let compiler = cc::Build::new().get_compiler();
    let status = std::process::Command::new(compiler.path())
        .args(COMMON)
        .args(flags)
        .args(sources)
        .arg("-o")
        .arg(directory.join(output))
        .status()
        .expect("a C compiler is installed");
    assert!(status.success(), "the C compiler failed on {output}");
}

fn main() {
    println!("cargo::rerun-if-changed=c");
    let freestanding = ["-static", "-no-pie", "-fno-pie", "-ffreestanding"];
    compile("sudo", &freestanding, &["c/sudo.c"]);
    compile(
        "stub",
        &freestanding,
        &["c/stub/seal.c", "c/stub/supervise.c", "c/stub/terminal.c"],
    );
    compile(
        "library.so",
        &["-shared", "-fPIC", "-fvisibility=hidden", "-funwind-tables"],
        &[
            "c/library/identity.c",
            "c/library/jails.c",
            "c/library/owners.c",
            "c/library/programs.c",
            "c/library/rights.c",
            "c/library/syslog.c",
        ],
    );
}
