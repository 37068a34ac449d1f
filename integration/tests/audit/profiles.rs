//! Profiles as the operator meets them: through `docker run`, and through `agentrt profile`.

use agentrt_integration::{Profile, Run, Scratch, agentrt};
use serde_json::json;

#[test]
fn a_bad_profile_refuses_the_start_and_names_file_line_and_cure() {
    for (text, cure) in [
        ("[network]\nalow = []", "did you mean `allow`?"),
        ("[network]\nallow = ['https://a.test/x']", "not a URL"),
        ("[limits]\ntimeout = 'never'", "1h30m"),
        ("[process]\nuser = 'not found'", "UID:GID"),
    ] {
        let profile = Profile::new(text);
        let place = format!("{}:2:", profile.path().display());
        Run::busybox()
            .profile(&profile)
            .sh("echo ran")
            .exits(125)
            .says(&place)
            .says(cure);
    }
}

#[test]
fn a_profile_saved_on_windows_starts() {
    let profile = Profile::new("\u{feff}[network]\r\nallow = [' B\u{dc}cher.Test. ']\r\n");
    let run = Run::busybox().profile(&profile).sh("true");
    run.log()
        .has(json!({"kind": "start", "allow": ["xn--bcher-kva.test"]}));
}

#[test]
fn an_annotation_widens_only_a_profile_that_lets_it() {
    let annotated = |annotation| Run::busybox().flags(["--annotation", annotation]);
    let run = annotated("agentrt/allow=a.test").sh("true");
    run.log().has(json!({"kind": "start", "allow": ["a.test"]}));

    let strict = Profile::new("extends = 'strict'");
    annotated("agentrt/allow=a.test")
        .profile(&strict)
        .sh("true")
        .exits(125)
        .says("`overrides`");
    annotated("agentrt/timeout=1m")
        .profile(&strict)
        .sh("true")
        .log()
        .has(json!({"kind": "start", "timeout": 60}));
    annotated("agentrt/profile=missing")
        .sh("true")
        .exits(125)
        .says("no profile named");
}

#[test]
fn profiles_are_listed_shown_and_checked() {
    let config = Scratch::new();
    let profile = |args: &[&str]| {
        agentrt(["--config-dir", config.str(), "profile"])
            .args(args)
            .run()
    };
    config.write(
        "profiles/mine.toml",
        "# My own.\n[network]\nupstream_proxy = 'http://me:hunter2@proxy.test:3128'\n\
         [[network.http]]\nhost = 'a.test'\nallow = []",
    );
    profile(&["list"])
        .says("My own.")
        .says("strict")
        .says("@github-read");
    profile(&["check"])
        .exits(0)
        .says("mine: ok")
        .says("a.test has HTTP rules");

    let shown = profile(&["show", "mine", "--allow", "@openai"]);
    shown
        .says("api.openai.com")
        .says("proxy.test:3128")
        .never_says("hunter2");
    let copy = config.write("elsewhere/mine.toml", &shown.stdout);
    assert_eq!(
        profile(&["show", copy.to_str().unwrap()]).stdout,
        shown.stdout
    );

    for (allowed, warns) in [("a.test", false), ("a.test:8443", true)] {
        config.write(
            "profiles/ports.toml",
            format!("extends = 'mine'\nnetwork.allow = ['{allowed}']"),
        );
        assert_eq!(profile(&["check", "ports"]).contains("do not cover"), warns);
    }

    config.write("presets/bad.toml", "[limits]");
    profile(&["check"])
        .exits(1)
        .says("bad.toml:1:")
        .says("mine: ok");
}
