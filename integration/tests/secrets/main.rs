//! Tokens never enter the sandbox, and an allowed host is not an open door.
//!
//! Engines: docker-28
//! Long engines: docker-28+gvisor
//! Needs: toolbox

mod diagnostics;
mod echoes;
mod github;
mod inspection;
mod rules;
mod tokens;

use std::path::PathBuf;
use std::sync::LazyLock;

use agentrt_integration::mock::{Site, authority_pem, trusting_toolbox};
use agentrt_integration::{Container, Output, Profile, Run, Scratch};

/// The real value of every secret here. No eight characters of it occur anywhere by chance.
const TOKEN: &str = "tok_Zq7Xv2Kj9Wm4Rb8Nc3Hy6Fd1Lp5Gs0T";
const PLACEHOLDER: &str = "agentrt-placeholder-";
/// The versions of HTTP and the ways of coming to the gate, as flags for curl.
const WAYS: [&str; 4] = [
    "--http1.1",
    "--http2",
    "--http1.1 --noproxy '*'",
    "--http2 --noproxy '*'",
];

/// A profile that allows `hosts` and trusts the mocks' authority, and then says `more`.
fn profile(hosts: &[&str], more: &str) -> Profile {
    static ROOTS: LazyLock<(PathBuf, Scratch)> = LazyLock::new(|| {
        let scratch = Scratch::new();
        (scratch.write("roots.pem", authority_pem()), scratch)
    });
    Profile::new(format!(
        "[network]\nallow = {hosts:?}\nca_file = {:?}\n{more}",
        ROOTS.0
    ))
}

fn rules(site: &Site, allow: &[&str]) -> String {
    format!(
        "[[network.http]]\nhost = '{}'\nallow = {allow:?}\n",
        site.name
    )
}

fn binding(site: &Site) -> String {
    format!(
        "[[secrets]]\nenv = 'API_TOKEN'\nhosts = ['{}']\n",
        site.name
    )
}

/// A toolbox that is passed [`TOKEN`] for `site`, and may also reach `others`.
fn lending_for(site: &Site, others: &[&str]) -> Run {
    let profile = profile(&[&[site.name.as_str()], others].concat(), &binding(site));
    trusting_toolbox().env("API_TOKEN", TOKEN).profile(&profile)
}

#[track_caller]
fn python(container: &Container, program: &str, argument: &str) -> Output {
    container
        .exec_with(&[], &["python3", "-c", program, argument])
        .run()
}

/// One header of the latest request to `site`.
#[track_caller]
fn last_header(site: &Site, name: &str) -> String {
    let request = site.requests().pop().expect("a request");
    request.headers()[name].to_str().unwrap().into()
}
