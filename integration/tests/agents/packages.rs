//! `agentrt profile detect` with the real npm, cargo and go, and an agent that then uses their mirrors.

use agentrt_integration::json;
use agentrt_integration::mock::model::prompt;
use agentrt_integration::mock::{Site, reply};

use crate::{CLAUDE, developer, key};

#[test]
fn an_agent_reads_from_the_mirrors_that_the_users_tools_name() {
    let mut developer = developer();
    let [tarballs, crates] = [(); 2].map(|()| Site::start());
    let dist = json!({"tarball": format!("https://{}/a.tgz", tarballs.name)});
    let package = json!({"name": "a", "dist-tags": {"latest": "7.0.0"}, "versions": {"7.0.0": {"name": "a", "version": "7.0.0", "dist": dist}}});
    let npm = Site::start().answering(move |_| reply::ok(package.to_string()));
    let config = json!({"dl": format!("https://{}/crates", crates.name)});
    let entry = json!({"name": "itoa", "vers": "1.2.3", "deps": [], "features": {}, "cksum": "0".repeat(64)});
    let cargo = Site::start().answering(move |request| {
        let is_config = request.uri().path().ends_with("config.json");
        reply::ok(if is_config { &config } else { &entry }.to_string())
    });
    let go = Site::start().answering(|_| reply::ok("v4.5.6\n"));

    let install = "cp -R /opt/lab/toolchains/.cargo /opt/lab/toolchains/.rustup ~; mkdir ~/sdk; cp -RL /opt/lab/toolbox/usr/lib/go ~/sdk/";
    developer.sh(install).ok();
    developer.put_on_the_path(".cargo/bin");
    developer.put_on_the_path("sdk/go/bin");
    developer.write(".npmrc", format!("registry=https://{}/\n", npm.name));
    let mirror = format!(
        "[source.crates-io]\nreplace-with = 'ours'\n[source.ours]\nregistry = 'sparse+https://{}/index/'\n",
        cargo.name
    );
    developer.write(".cargo/config.toml", mirror);
    developer.write(
        ".config/go/env",
        format!("GOPROXY=https://{}\nGOSUMDB=off\n", go.name),
    );
    developer.write(
        ".config/pip/pip.conf",
        "[global]\nindex-url = file:///nowhere\n",
    );
    developer.write(
        "apt.conf",
        "Dir::Etc::sourcelist \"-\"; Dir::Etc::sourceparts \"-\";",
    );
    developer.export("APT_CONFIG", &format!("{}/apt.conf", developer.home.str()));
    let detected = developer.agentrt(&["profile", "detect"]).run();
    for site in [&npm, &tarballs, &cargo, &crates, &go] {
        detected.exits(0).says(&site.name).never_says("agentrt: ");
    }

    developer.export(CLAUDE.key, &key());
    let script = "(npm view a version; cd /tmp; cargo new -q b; cd b; echo 'itoa = \"1\"' >>Cargo.toml; cargo generate-lockfile; cat Cargo.lock
        go mod init c; go list -m -versions example.test/d) >seen 2>&1";
    let run = developer
        .agentrt(&["agent", "claude", "--", "-p", &prompt(script)])
        .run();
    run.exits(0).never_says("refused");
    developer
        .agentrt(&["diff"])
        .run()
        .says("+7.0.0")
        .says("1.2.3");
    assert!(
        go.request_lines()
            .contains(&"GET /example.test/d/@v/list".into())
    );
}
