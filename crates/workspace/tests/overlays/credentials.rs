//! What git does not have, and holds a credential, never reaches the workload, and is never harmed.

use agentrt_policy::Profile;
use agentrt_stage::host::{read_only, write_through};
use agentrt_workspace::Request;

use crate::bench::{ALL, BOUND, Bench, REPOSITORY, lines};

/// Made up, like every token here. Each secret holds the word `hunter`.
const TOKEN: &str = "ghp_hunter0123456789abcdefghijklmnopqrst";
const KEY: &str =
    "printf -- '-----BEGIN PRIVATE KEY-----\\nhunter%058d\\n-----END PRIVATE KEY-----\\n' 1";
const LEAKS: &str = "grep -rl hunter . | sort | xargs";

pub fn checkout(setup: &str) -> Bench {
    let mut bench = Bench::new(&format!(
        "{REPOSITORY}; T={TOKEN}; key() {{ {KEY}; }}; {setup}"
    ));
    bench.hide = Profile::builtin("default").unwrap().filesystem.hide;
    bench
}

#[test]
fn no_kind_of_mount_shows_a_checkouts_credentials() {
    let mut bench = checkout(
        r#"git remote add origin https://me:hunter2@example.test/r; mkdir .claude .git/git-crypt
        git config http.extraheader "AUTHORIZATION: bearer $T"
        git update-ref -m "pull https://me:hunter2@example.test/r" refs/heads/pulled HEAD
        printf 'fund=false\n//example.test/:_authToken=hunter2\n' >.npmrc
        echo 'npmAuthToken: "hunter2"' >.yarnrc.yml; echo 'index-url = https://me:hunter2@example.test/' >pip.conf
        echo '{"env": {"API_KEY": "hunter2"}}' | tee .mcp.json .claude/settings.local.json
        echo 'export DB_PASSWORD=hunter2' | tee .envrc prod.env .env~ .env-prod .dev.vars
        echo 'password = "hunter2"' | tee a.tfvars secrets.toml terraform.tfstate kubeconfig
        printf '\0GITCRYPTKEY hunter' | tee .git/git-crypt/key exported; echo "use $T" >src/notes.md
        key | tee key.pem deploy_key src/id_ed25519_work; key | sed 's/PRIVATE KEY/CERTIFICATE/; s/hunter//' >ca.pem"#,
    );
    let rest = "git config remote.origin.url; head -n 1 .npmrc; head -c 16 ca.pem";
    let expected = "https://example.test/r\nfund=false\n-----BEGIN CERTI";
    assert_eq!(
        bench.session(&format!("{LEAKS}; {rest}")),
        format!("\n{expected}")
    );
    for stage in [read_only, write_through] {
        let _mounted = bench.mount(stage);
        assert_eq!(
            bench.root_in("inside", &format!("{LEAKS}; {rest}")),
            format!("\n{expected}")
        );
    }

    bench.hide.push("!*".into());
    assert_eq!(bench.session(LEAKS), bench.host(LEAKS));
    assert_eq!(bench.host(LEAKS).split(' ').count(), 22);
}

#[test]
fn a_bound_secret_becomes_its_placeholder_in_any_file() {
    let (value, placeholder) = BOUND;
    let bench = checkout(&format!(
        "git remote add origin https://me:{value}@example.test/r; echo see {value} >notes.md"
    ));
    assert_eq!(
        bench.session("git config remote.origin.url; cat notes.md"),
        format!("https://me:{placeholder}@example.test/r\nsee {placeholder}")
    );
    assert_eq!(
        bench.root_in("data", &format!("grep -rl {value} . || true")),
        ""
    );
}

#[test]
fn a_redacted_copy_never_reaches_the_host_and_the_real_file_never_the_workload() {
    let bench = checkout(
        "git remote add origin https://me:hunter2@example.test/r; mkdir web
         git commit -q --allow-empty -m \"was $T\"
         echo _authToken=hunter2 | tee .npmrc web/.npmrc src/.npmrc",
    );
    let real = "cat .git/config .npmrc web/.npmrc src/.npmrc";
    let before = bench.host(real);
    bench.session(
        "git config user.name a; echo fund=false >>.npmrc; chmod +x src/.npmrc; mv web moved
         echo 2 >>src/a; git commit -qam agent",
    );
    assert!(!bench.diff().contains("hunter"));
    assert_eq!(bench.session(LEAKS), "");
    let everything = Request {
        include_held: true,
        ignored: true,
        both: true,
        ..ALL
    };
    let left_out = lines(&bench.request(everything).unwrap().left_out);
    assert!(left_out.iter().any(|line| line.starts_with(".npmrc: ")));
    assert!(left_out.iter().all(|line| !line.contains("logs")));
    assert_eq!(bench.host(real), before);
    assert!(bench.history().starts_with("agent was"));
}

#[test]
fn of_a_tracked_file_only_the_history_is_shown() {
    let tracked = "echo A=1 >.env; echo 'password: fixture1' >app.yml; git add -f .env app.yml; git commit -qm more";
    for (setup, shown) in [
        ("true", "A=1\npassword: fixture1"),
        (
            "git update-index --skip-worktree .env app.yml; echo A=hunter >.env; echo 'token: hunter2' >>app.yml",
            "A=1\npassword: fixture1\ntoken:",
        ),
        (
            "git update-index --split-index; git rm -q --cached .env; echo A=hunter >.env",
            "password: fixture1",
        ),
    ] {
        let bench = checkout(&format!("{tracked}; {setup}"));
        assert_eq!(bench.session("cat .env app.yml || true"), shown);
        assert!(!bench.holds_changes());
    }
}

#[test]
fn dependencies_keep_their_fixtures() {
    let bench = checkout(
        "mkdir -p node_modules/p cache/example.test/m@v1.2.3 .env/lib/site-packages/p
         touch .env/pyvenv.cfg; for dir in node_modules/p cache/*/m* .env/lib/*/p .; do key >$dir/test.key; done",
    );
    assert_eq!(
        bench.session(LEAKS),
        "./.env/lib/site-packages/p/test.key ./cache/example.test/m@v1.2.3/test.key ./node_modules/p/test.key"
    );
}

#[test]
fn a_pattern_can_be_taken_back_even_within_a_hidden_directory() {
    let mut bench = checkout("mkdir .aws; key | tee a.key b.key .aws/config .aws/credentials");
    bench.hide.extend(["!a.key".into(), "!.aws/config".into()]);
    assert_eq!(bench.session(LEAKS), "./.aws/config ./a.key");
}

#[test]
fn a_later_file_is_hidden_at_the_top_and_beside_a_template() {
    let bench = checkout("touch src/deep/app.env.sample src/.env.example");
    let later =
        "echo hunter | tee .env .env.local .netrc src/.env src/.env.local src/deep/app.env control";
    for is_workspace in [true, false] {
        let _mounted = match is_workspace {
            true => bench.start(),
            false => bench.mount(read_only),
        };
        bench.host(later);
        assert_eq!(bench.agent(LEAKS), "./control");
        bench.host(&later.replace("echo hunter | tee", "rm"));
    }
    assert_eq!(bench.session("echo own >.env; mkdir .ssh; cat .env"), "own");
    bench.apply();
    assert_eq!(bench.host("cat .env"), "own");
}

#[test]
fn a_login_that_the_host_adds_later_stays_out_of_sight() {
    let later = "echo _authToken=hunter2 | tee -a src/.npmrc .npmrc control
        printf '[remote \"origin\"]\\nurl = https://me:hunter2@example.test/r\\n' >>.git/config";
    for is_workspace in [true, false] {
        let bench = checkout("echo fund=false >src/.npmrc");
        let _mounted = match is_workspace {
            true => bench.start(),
            false => bench.mount(read_only),
        };
        bench.host(later);
        assert_eq!(bench.agent(LEAKS), "./control");
        assert_eq!(bench.agent("cat src/.npmrc"), "fund=false");
    }
    let bench = checkout("echo fund=false >src/.npmrc");
    bench.session("echo audit=false | tee -a src/.npmrc .npmrc");
    bench.apply();
    assert_eq!(
        bench.host("cat src/.npmrc .npmrc | xargs"),
        "fund=false audit=false audit=false"
    );
}

#[test]
fn a_long_file_is_searched_too() {
    let bench = checkout(
        "long() { yes 'a line of output' | head -c $1; echo \" $T\"; }
         long 2000000 >run.ipynb; long 300000 >build.log",
    );
    assert_eq!(bench.host(LEAKS), "./build.log ./run.ipynb");
    assert_eq!(
        bench.session(&format!("{LEAKS}; ls run.ipynb")),
        "\nrun.ipynb"
    );
}
