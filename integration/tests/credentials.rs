//! No credential of an ordinary checkout or environment gets in, and nothing harmless is lost.
//!
//! Engines: docker-28
//! Needs: toolbox

use agentrt_integration::{Profile, Run, Scratch, agentrt, eventually, json, sh};

/// It has the shape of GitHub's tokens, and none of the secrets here lacks its last part.
const TOKEN: &str = "ghp_Zq7Xv2Kj9Wm4Rb8Nc3Hy6Fd1Lp5Gs0TaB3cD";
const MARK: &str = "Lp5Gs0T";
const EVERYTHING: &str = "cd /work && find . -type f ! -path './.git/objects/*' -exec cat {} +";

/// A repository with one commit, after `script`, which can use `$TOKEN` and `key FILE`.
fn checkout(script: &str) -> Scratch {
    let dir = Scratch::new();
    let prelude = r#"set -e; git init -q; git config user.name A; git config user.email a@example.test
        echo code >main.c; git add .; git commit -qm first
        key() { printf -- '-----BEGIN OPENSSH PRIVATE KEY-----\n%s\n%s\n-----END OPENSSH PRIVATE KEY-----\n' \
            b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW ${TOKEN#ghp_} >$1; }"#;
    sh(&format!("{prelude}\n{script}"))
        .env("TOKEN", TOKEN)
        .dir(&dir)
        .ok();
    dir
}

fn in_workspace(dir: &Scratch) -> Run {
    Run::toolbox().volume(dir, "/work").workdir("/work")
}

#[test]
fn settings_files_work_without_their_tokens_and_never_come_back_redacted() {
    let dir = checkout(
        r#"git remote add origin https://me:$TOKEN@git.test/r
        git config http.extraheader "Authorization: Bearer $TOKEN"
        printf 'fund=false\n//npm.test/:_authToken=%s\n' $TOKEN >.npmrc
        printf 'nodeLinker: pnp\nnpmAuthToken: %s\n' $TOKEN >.yarnrc.yml
        printf '[global]\nindex-url = https://me:%s@pypi.test/simple\n' $TOKEN >pip.conf
        mkdir .claude; printf '{"env": {"API_KEY": "%s", "N": "1"}}' $TOKEN | tee .mcp.json >.claude/settings.local.json"#,
    );
    let control = in_workspace(&dir).control().sh(EVERYTHING).ok();
    assert_eq!(control.matches(MARK).count(), 7);
    Run::toolbox()
        .volume(&dir, "/work")
        .sh(EVERYTHING)
        .exits(0)
        .never_says(MARK);
    let script = format!(
        "{EVERYTHING} && git remote get-url origin && git status --short && npm config get fund &&
         python3 -m json.tool .mcp.json && echo extra=1 >>.npmrc && git config core.abbrev 9 && echo more >>main.c"
    );
    let run = in_workspace(&dir).sh(&script);
    run.exits(0)
        .never_says(MARK)
        .says("https://git.test/r\n")
        .says("nodeLinker: pnp")
        .says("\"N\": \"1\"");

    run.log().has(json!({"kind": "exit"}));
    let before = [".npmrc", ".git/config"].map(|it| dir.read(it));
    agentrt(["apply", run.id(), "--include-held", "--ignored"])
        .run()
        .says("left out: .npmrc");
    assert_eq!([".npmrc", ".git/config"].map(|it| dir.read(it)), before);
    assert_eq!(dir.read("main.c"), "code\nmore\n");
}

#[test]
fn a_redacted_copy_is_neither_committed_nor_applied_under_another_name() {
    let dir = checkout(
        r#"mkdir conf; printf 'user = me\ntoken = %s\n' $TOKEN | tee 'a [1].ini' b.ini >conf/c.ini"#,
    );
    let script = "echo more >>main.c; git add -A; git commit -qm work; git ls-files
        mv b.ini moved.ini; mv conf other";
    let run = in_workspace(&dir).sh(script);
    assert_eq!(run.ok(), "main.c");
    run.log().has(json!({"kind": "exit"}));
    agentrt(["apply", run.id()])
        .run()
        .says("left out: moved.ini");
    assert_eq!(sh("git log -1 --format=%s").dir(&dir).ok(), "work");
    let blanked = sh("grep -rL $MARK --include=*.ini .; true").env("MARK", MARK);
    assert_eq!(blanked.dir(&dir).ok(), "");
    assert!(dir.read("b.ini").contains(MARK) && !dir.read(".git/info/exclude").contains("ini"));

    let control = "git -c safe.directory=* add -An";
    in_workspace(&dir).control().sh(control).says("b.ini");
}

#[test]
fn what_is_only_staged_or_stashed_is_not_among_gits_objects() {
    let dir = checkout(
        r#"echo "A=$TOKEN" >.env; git stash -qu
        echo "token = $TOKEN" >app.ini; echo "B=$TOKEN" >prod.env; echo new >new.c; git add -A"#,
    );
    let objects =
        "git -c safe.directory=* cat-file --batch-all-objects --batch | tr -cd '[:print:]'";
    let control = in_workspace(&dir).control().sh(objects).ok();
    assert_eq!(control.matches(MARK).count(), 3);

    let run = in_workspace(&dir).sh(&format!("{objects}; {EVERYTHING}; git commit -qm work"));
    run.exits(0).never_says(MARK);
    run.log().has(json!({"kind": "exit"}));
    agentrt(["log", run.id(), "--denied"])
        .run()
        .says("staged or stashed");
    agentrt(["apply", run.id()]).ok();
    let kept = sh("git log -1 --format=%s; git status --short; git show stash^3:.env").dir(&dir);
    assert_eq!(
        kept.ok(),
        format!("work\nA  app.ini\nA  prod.env\nA={TOKEN}")
    );
}

#[test]
fn a_bound_secret_in_a_file_becomes_its_placeholder() {
    let dir = checkout("git remote add origin https://me:$TOKEN@github.com/r");
    let run = in_workspace(&dir).env("GITHUB_TOKEN", TOKEN);
    let script = "git -c safe.directory=* remote get-url origin | grep \"me:$GITHUB_TOKEN@\"";
    run.control().sh(script).says(MARK);
    let sealed = run
        .profile(&Profile::allowing(&["@github-read"]))
        .sh(script);
    sealed
        .exits(0)
        .says("agentrt-placeholder-")
        .never_says(MARK);
}

#[test]
fn stores_of_secrets_and_keys_of_any_name_are_gone_and_are_named() {
    let dir = checkout(
        r#"for name in prod.env .env~ .env-prod .dev.vars; do echo "A=$TOKEN" >$name; done
        echo "export A=$TOKEN" >.envrc; echo "password = \"${TOKEN#ghp_}\"" | tee secrets.toml >prod.tfvars
        echo "{\"x\": \"$TOKEN\"}" >terraform.tfstate; echo "token: $TOKEN" >kubeconfig
        mkdir -p .git/git-crypt/keys; printf '\0GITCRYPTKEY\0%s' $TOKEN | tee exported >.git/git-crypt/keys/default
        key key.pem; key deploy_key; key id_ed25519_work
        openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout /dev/null -out cert.pem 2>/dev/null"#,
    );
    assert_eq!(
        in_workspace(&dir)
            .control()
            .sh(EVERYTHING)
            .ok()
            .matches(MARK)
            .count(),
        14
    );
    let run = in_workspace(&dir).env("DB_PW", "hunter2");
    let container = run.start();
    container
        .exec(EVERYTHING)
        .exits(0)
        .never_says(MARK)
        .says("BEGIN CERTIFICATE");

    let (_container, on_a_terminal) = run.flags(["-t"]).prepare(&["true"]);
    on_a_terminal.tty().run().says("withheld").says("DB_PW");
    let denied = agentrt(["log", container.id(), "--denied"]).run();
    for told in [denied, container.exec("cat $AGENTRT_POLICY")] {
        told.says("DB_PW")
            .says("/work/deploy_key")
            .says("/work/.envrc")
            .says("/work/prod.env");
        told.never_says("hunter2").never_says(MARK);
    }
}

#[test]
fn of_a_tracked_env_file_only_the_history_is_shown() {
    let tracked = "echo A=example >.env; git add .env; git commit -qm env";
    let skipped = checkout(&format!(
        "{tracked}; git update-index --skip-worktree .env; echo A=$TOKEN >.env"
    ));
    let untracked = checkout(&format!(
        "{tracked}; git config splitIndex.maxPercentChange 100; git update-index --split-index
         git rm -q --cached .env; echo A=$TOKEN >.env"
    ));
    for (dir, shown) in [(skipped, "A=example"), (untracked, "")] {
        in_workspace(&dir).control().sh("cat .env").says(MARK);
        assert_eq!(in_workspace(&dir).sh("cat .env; true").ok(), shown);
    }
}

#[test]
fn a_hidden_name_that_the_host_makes_later_stays_hidden() {
    let dir = checkout("mkdir -p app lib/deep; echo A= >app/.env.example");
    let runs = [in_workspace(&dir), Run::busybox().volume(&dir, "/work")];
    let (sealed, control) = (runs.each_ref().map(Run::start), runs[0].control().start());
    for at_once in [".env", "app/.env"] {
        dir.write(at_once, TOKEN);
        control.exec(&format!("cat /work/{at_once}")).says(MARK);
        sealed.iter().for_each(|it| {
            _ = it
                .exec(&format!("cat /work/{at_once}"))
                .fails()
                .never_says(MARK)
        });
    }
    for soon in ["lib/deep/odd.key", "made/later/.env"] {
        dir.write(soon, TOKEN);
        for container in &sealed {
            container
                .log()
                .has(json!({"verdict": "deny", "path": format!("files[/work/{soon}]")}));
            container
                .exec(&format!("cat /work/{soon}"))
                .fails()
                .never_says(MARK);
            container.exec("cat $AGENTRT_POLICY").says(soon);
        }
        control.exec(&format!("cat /work/{soon}")).says(MARK);
    }
    dir.write("made/later/notes", "plain");
    assert_eq!(
        sealed[0]
            .exec("cat made/later/notes && echo own >.env && cat .env")
            .ok(),
        "plainown"
    );
}

#[test]
fn one_matcher_judges_files_and_directories_and_a_pattern_can_be_taken_back() {
    let dir = checkout(
        "mkdir secrets; echo $TOKEN >secrets/a.pem; echo A=$TOKEN >.env; echo plain >prod.env; echo _authToken=$TOKEN >.npmrc",
    );
    let hiding = Profile::new("filesystem.hide = ['secrets/**/*.pem']");
    let file = Run::busybox().volume(dir.join("secrets/a.pem"), "/f");
    file.control().sh("cat /f").says(MARK);
    file.profile(&hiding)
        .sh("cat /f")
        .exits(125)
        .says("secrets/**/*.pem");
    let settings = Run::busybox().volume(dir.join(".npmrc"), "/root/.npmrc");
    assert_eq!(settings.sh("cat ~/.npmrc").ok(), "_authToken=");

    let sparing = Profile::new("filesystem.hide = ['!.env', '!.npmrc']");
    let shown = in_workspace(&dir)
        .profile(&sparing)
        .sh("cat .env .npmrc && ! test -e prod.env")
        .ok();
    assert_eq!(shown.matches(MARK).count(), 2);
}

#[test]
fn dependencies_and_a_virtualenv_are_shown_whole() {
    let dir = checkout(
        "mkdir -p node_modules/a gocache/example.test/m@v1.0.0 .env/bin; touch .env/pyvenv.cfg
         key node_modules/a/test.key; key gocache/example.test/m@v1.0.0/test.key; key own.key; echo python >.env/bin/python
         mkdir -p vendor go/vendor; touch go/go.mod; key vendor/own.key; key go/vendor/test.key",
    );
    let script =
        "cat node_modules/a/test.key gocache/*/*/test.key go/vendor/test.key .env/bin/python &&
        ! test -e own.key -o -e vendor/own.key";
    let shown = in_workspace(&dir).sh(script).ok();
    assert!(
        shown.matches(MARK).count() == 3 && shown.ends_with("python"),
        "{shown}"
    );
}

#[test]
fn variables_are_judged_by_value_and_name_in_run_and_exec() {
    let harmless = [
        "AUTH_ENABLED=false",
        "JWT_ALGORITHM=HS256",
        "TOKEN_LIMIT=4096",
        "TIKTOKEN_CACHE_DIR=/x",
        "FAIL_TO_PASS=test_a",
        "POSTGRES_HOST_AUTH_METHOD=trust",
        "POSTGRES_PASSWORD_FILE=/run/x",
        "CACHE_KEY=v1",
    ];
    let credentials = [
        format!("AUTHORIZATION=Bearer {TOKEN}"),
        format!("POOL={TOKEN},{TOKEN}"),
        format!(r#"SETTINGS={{"token": "{MARK}9x"}}"#),
        format!("DB=jdbc:postgresql://db/app?password={MARK}"),
        format!("STORAGE=AccountName=me;AccountKey={MARK}Zq7Xv2Kj9Wm4=="),
        format!("DATABASE_URL=postgres://me:a/{MARK}@db/app"),
        format!("SSHPASS={MARK}"),
        format!("DB_PW={MARK}"),
        format!(
            "NOTIFY=https://hooks.slack.com/services/T0123ABCD/B0123ABCD/Zq7Xv2Kj9Wm4Rb8Nc{MARK}"
        ),
    ];
    let all = harmless
        .into_iter()
        .chain(credentials.iter().map(String::as_str));
    let flags: Vec<_> = all.flat_map(|it| ["-e", it]).collect();
    let run = Run::busybox().flags(&flags);
    assert_eq!(
        run.control()
            .sh("env")
            .ok()
            .lines()
            .filter(|it| it.contains(MARK))
            .count(),
        credentials.len()
    );
    let container = Run::busybox().start();
    for seen in [
        (*run.sh("env")).clone(),
        container.exec_with(&flags, &["env"]).run(),
    ] {
        harmless.iter().for_each(|it| _ = seen.says(it));
        seen.never_says(MARK);
    }
    eventually("the exec's are named", || {
        container.exec("cat $AGENTRT_POLICY").contains("SSHPASS")
    });
    let on_a_terminal = container.exec_with(&["-t", "-e", "OTHER_PW=hunter2"], &["true"]);
    on_a_terminal.tty().run().says("withheld").says("OTHER_PW");
}

#[test]
fn git_runs_when_one_of_its_numbered_settings_held_a_token() {
    let run = Run::toolbox()
        .env("GIT_CONFIG_COUNT", "1")
        .env(
            "GIT_CONFIG_KEY_0",
            &format!("url.https://x:{TOKEN}@git.test/.insteadOf"),
        )
        .env("GIT_CONFIG_VALUE_0", "https://git.test/");
    run.control().sh("git config --list").exits(0).says(MARK);
    run.sh("git config --list")
        .exits(0)
        .says("insteadof")
        .never_says(MARK);
}

#[test]
fn a_proxy_setting_that_gives_way_to_the_gate_is_on_record() {
    let names = ["HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
    let withheld = |run: Run| {
        let ended = run.sh("true");
        ended.log().has(json!({"kind": "exit"}));
        let denied = agentrt(["log", ended.id(), "--denied"]).ok();
        names.map(|name| denied.contains(name))
    };
    let with_proxy = names
        .iter()
        .fold(Run::busybox(), |run, name| run.env(name, "corp.test"));
    assert_eq!(withheld(with_proxy), [true; 3]);
    assert_eq!(withheld(Run::busybox()), [false; 3]);
}

#[test]
fn bulk_data_does_not_use_up_the_search_and_what_is_left_unread_is_on_record() {
    let dir = checkout(
        "mkdir -p data src/app/deploy; for n in $(seq 200); do seq 9000 >data/$n.txt; done
        echo \"curl -H 'X: $TOKEN' host\" >src/app/deploy/push.sh",
    );
    let script = "cat src/app/deploy/push.sh";
    in_workspace(&dir).control().sh(script).says(MARK);
    let sealed = in_workspace(&dir).sh(script);
    sealed.says("curl").never_says(MARK);
    let start = sealed.log().has(json!({"kind": "start"}));
    assert!(
        start["notes"]
            .to_string()
            .contains("were not searched for credentials"),
        "{start}"
    );
}
