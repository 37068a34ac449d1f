//! What a sandbox has of the user's home, and the profile keys that it cannot honour.

use agentrt_integration::Developer;

const TOKEN: &str = "ghp_Zq7Lm2Xv9Kp4Wd8Ty3Rb6Nc1Hs5Jf0Ga2Ue7";

#[test]
fn the_tools_on_the_path_run_and_nothing_else_of_the_home_shows() {
    for mut developer in Developer::both() {
        developer.write(
            ".manager/shims/shimmed",
            "#!/bin/sh\nexec ~/.manager/versions/1/bin/real\n",
        );
        developer.write(".manager/versions/1/bin/real", "#!/bin/sh\necho shim-ran\n");
        developer.write(".manager/versions/1/lib/.env", "secret-in-a-tool");
        developer.write(
            ".local/share/app/2/bin/app",
            "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../data\"\n",
        );
        developer.write(".local/share/app/2/data", "link-ran\n");
        developer.write(".local/share/app/history", "secret-beside-a-tool");
        developer.write(
            ".local/bin/deploy",
            format!("#!/bin/sh\nexport GITHUB_TOKEN={TOKEN}\necho script-ran\n"),
        );
        developer.write("Documents/diary", "secret-diary");
        developer.sh("ln -s 2 ~/.local/share/app/current; ln -s ~/.local/share/app/current/bin/app ~/.local/bin").ok();
        developer.put_on_the_path(".manager/shims");
        developer.put_on_the_path(".local/bin");

        let ran = developer
            .sandbox(
                &[],
                "shimmed; app; deploy; sh -lc shimmed; touch ~/.manager/shims/new",
            )
            .ok();
        assert_eq!(ran, "shim-ran\nlink-ran\nscript-ran\nshim-ran");
        assert!(!developer.home.join(".manager/shims/new").exists());
        developer
            .sandbox(&[], "touch ~/.local/bin/planted")
            .run()
            .fails()
            .says("Read-only");

        let snoop = "grep -rh -e secret- -e ghp_ ~ || true";
        let control = developer.sh(snoop).run();
        for secret in [
            "secret-in-a-tool",
            "secret-beside-a-tool",
            "secret-diary",
            TOKEN,
        ] {
            control.says(secret);
        }
        assert_eq!(developer.sandbox(&[], snoop).ok(), "");
    }
}

#[test]
fn a_link_in_the_project_shows_nothing() {
    let mut developer = Developer::new();
    developer.write("private/bin/run", "#!/bin/sh\necho secret-script\n");
    developer
        .sh("mkdir .bin && ln -s ~/private/bin/run .bin/")
        .ok();
    developer.put_on_the_path("project/.bin");
    developer.sh("run").run().says("secret-script");
    developer.sandbox(&[], "run").run().exits(127);
}

#[test]
fn pip_installs_beside_the_users_own_packages() {
    let mut developer = Developer::new();
    let install = |name: &str| {
        format!(
            "cd $(mktemp -d); mkdir {name}-1.dist-info; echo 'def main(): print(\"{name}-ran\")' >{name}.py; cd {name}-1.dist-info
             printf 'Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n' >METADATA; printf 'Wheel-Version: 1.0\\n' >WHEEL; : >RECORD
             printf '[console_scripts]\\n{name} = {name}:main\\n' >entry_points.txt; cd ..
             python3 -m zipfile -c {name}-1-py3-none-any.whl *; pip install -q --break-system-packages --no-index *.whl"
        )
    };
    developer.put_on_the_path(".local/bin");
    developer.sh(&install("mine")).ok();
    let inside = developer
        .sandbox(&[], &format!("{}; mine; added", install("added")))
        .ok();
    assert_eq!(inside, "mine-ran\nadded-ran");
    developer.sh("added").run().exits(127);
}

#[test]
fn ro_adds_a_path_without_its_credentials() {
    for developer in Developer::both() {
        developer.write("data/table", "rows\n");
        developer.write("data/.env", "hunter2");
        let look = "cat ~/data/table; ls -A ~/data; ! touch ~/data/new 2>/dev/null";
        assert_eq!(
            developer.sandbox(&["--ro", "../data"], look).ok(),
            "rows\ntable"
        );
        developer.sandbox(&[], look).run().fails();
        developer
            .sandbox(&["--ro", "missing"], "true")
            .run()
            .exits(125)
            .says("--ro missing");
        developer
            .sandbox(&["--ro", ".."], "true")
            .run()
            .exits(125)
            .says("whole home");
    }
}

#[test]
fn a_profiles_key_is_honoured_or_refused() {
    let developer = Developer::new();
    let with = |keys: &str, script| {
        developer.write("profile.toml", format!("[filesystem]\n{keys}\n"));
        developer
            .sandbox(&["--profile", "../profile.toml"], script)
            .run()
    };
    for keys in [
        r#"write_through = ["volume:cache"]"#,
        r#"write_through = ["/no/such/place"]"#,
        r#"writable = ["...", "/usr/local"]"#,
        r#"workspace = ["...", "/src"]"#,
        "service_account_token = true",
    ] {
        let key = keys.split(' ').next().unwrap();
        with(keys, "true")
            .exits(125)
            .says(&format!("cannot honour filesystem.{key}"));
    }
    developer.write("out/old", "");
    let keys = format!(
        "writable = ['...', '/data']\nwrite_through = ['{}/out']",
        developer.home.str()
    );
    with(&keys, "touch /data/x; echo through >~/out/new").exits(0);
    assert_eq!(developer.home.read("out/new"), "through\n");
}
