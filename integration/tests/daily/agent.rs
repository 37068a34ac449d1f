//! `agentrt agent`, with an operator's own agent, which is a shell. The real ones are in the topic `agents`.

use agentrt_integration::mock::{self, Site, reply};
use agentrt_integration::{Cmd, Developer, eventually, json};

const KEY: &str = "sk-made-up-Zq7Lm2Xv9Kp4Wd8T";
const TOKEN: &str = "ghp_Zq7Lm2Xv9Kp4Wd8Ty3Rb6Nc1Hs5Jf0Ga2Ue7";

struct Setting {
    developer: Developer,
    /// Where a key works, and where a login does.
    api: Site,
    service: Site,
}

impl Setting {
    fn new() -> Self {
        mock::trust_on_the_machine();
        let [api, service] = [(); 2].map(|()| Site::start().answering(|_| reply::ok("answered\n")));
        let mut developer = Developer::new();
        developer.write(".local/bin/robot", "#!/bin/sh\nexec sh \"$@\"\n");
        developer.put_on_the_path(".local/bin");
        let preset = format!(
            "network.allow = ['{0}', '{1}']
             [[secrets]]\nenv = 'ROBOT_KEY'\nhosts = ['{0}']\noptional = true
             [[secrets]]\nenv = 'ROBOT_LOGIN'\nhosts = ['{1}']\noptional = true",
            api.name, service.name
        );
        developer.write(".config/agentrt/presets/robot.toml", preset);
        let agent = r#"
            install = "get robot"
            arguments = ["-ec"]
            allow = ["@robot"]
            settings = [".robot/settings.json", ".robot/skills"]
            variables.ROBOT_TRUSTS = "${PROJECT}"
            set.".robot/settings.json".prompts = false

            [[credentials]]
            secret = "ROBOT_KEY"

            [[credentials]]
            secret = "ROBOT_LOGIN"
            from = [".robot/login.json#/access"]
            login = { expires = "/until", renew = "run robot login" }
            write.".robot/login.json" = { access = "${PLACEHOLDER}", plan = "${/plan}" }
        "#;
        developer.write(".config/agentrt/agents/robot.toml", agent);
        Self {
            developer,
            api,
            service,
        }
    }

    fn with_a_key() -> Self {
        let mut setting = Self::new();
        setting.developer.export("ROBOT_KEY", KEY);
        setting
    }

    fn run(&self, flags: &[&str], script: &str) -> Cmd {
        self.developer
            .agentrt(&["agent", "robot"])
            .args(flags)
            .args(["--", script])
    }

    fn log_in(&self, access: &str, until: u64) {
        let login =
            json!({"access": access, "refresh": "refresh-made-up", "until": until, "plan": "pro"});
        self.developer.write(".robot/login.json", login.to_string());
    }
}

fn last_credential(site: &Site) -> String {
    site.requests().last().unwrap().headers()["authorization"]
        .to_str()
        .unwrap()
        .into()
}

#[test]
fn it_goes_on_with_its_home_and_its_changes_unless_it_is_fresh() {
    let setting = Setting::with_a_key();
    setting
        .run(&[], "touch work ~/talk")
        .run()
        .exits(0)
        .says("agentrt apply")
        .says("profile detect");
    setting.developer.sandbox(&[], "touch unrelated").ok();
    setting
        .run(&[], "ls work ~/talk; test ! -e unrelated")
        .run()
        .exits(0)
        .says("--fresh");
    setting
        .run(&["--fresh"], "test ! -e work -a ! -e ~/talk; touch ~/later")
        .ok();
    setting.run(&[], "test ! -e work -a -e ~/later").ok();

    setting.developer.write("other/file", "");
    setting
        .run(&[], "test ! -e ~/later")
        .dir(setting.developer.home.join("other"))
        .ok();
    setting
        .developer
        .agentrt(&["sessions"])
        .run()
        .says("robot-project-2")
        .says("robot-other");
}

#[test]
fn a_second_run_at_once_is_told_of_fresh() {
    let setting = Setting::with_a_key();
    let mut running = setting.run(&[], "echo ready; read line").spawn();
    running.wait_for("ready");
    setting.run(&[], "true").run().exits(125).says("--fresh");
    setting.run(&["--fresh"], "true").ok();
    running.send("\n");
    running.finish().exits(0);
}

#[test]
fn it_gets_copies_of_the_users_settings_without_their_credentials() {
    let setting = Setting::with_a_key();
    let developer = &setting.developer;
    let settings =
        json!({"theme": "dark", "prompts": true, "key": KEY, "env": {"GITHUB_TOKEN": TOKEN}})
            .to_string();
    developer.write("dotfiles/robot.json", &settings);
    developer.write(".robot/skills/one/run", "#!/bin/sh\necho skill-ran\n");
    developer.write(".robot/skills/one/.env", "secret-of-a-skill");
    developer.write(".robot/history", "secret-history");
    developer
        .sh("ln -s ~/dotfiles/robot.json ~/.robot/settings.json")
        .ok();
    let seen = setting.run(&[], "~/.robot/skills/one/run; grep -rh '' ~/.robot; echo $ROBOT_TRUSTS; echo edit >~/.robot/settings.json").run();
    seen.exits(0)
        .says("skill-ran")
        .says("dark")
        .says("\"prompts\": false")
        .says("\"key\": \"agentrt-placeholder-");
    seen.says(developer.cwd.to_str().unwrap())
        .never_says("secret-")
        .never_says(KEY)
        .never_says(TOKEN);
    assert_eq!(developer.home.read("dotfiles/robot.json"), settings);
}

#[test]
fn only_the_hosts_of_the_credential_in_use_are_open() {
    let setting = Setting::with_a_key();
    let ask = |site: &Site| {
        format!(
            "curl -fsS -H \"Authorization: Bearer $ROBOT_KEY\" https://{}",
            site.name
        )
    };
    assert_eq!(setting.run(&[], &ask(&setting.api)).ok(), "answered");
    assert_eq!(last_credential(&setting.api), format!("Bearer {KEY}"));
    setting
        .run(&[], &ask(&setting.service))
        .run()
        .fails()
        .says(&format!("refused 1 host: {}", setting.service.name));
    setting
        .run(&["--allow", &setting.service.name], &ask(&setting.service))
        .ok();
}

#[test]
fn the_gate_follows_the_hosts_login_and_the_workload_has_none_of_it() {
    let setting = Setting::new();
    setting.log_in("access-first-made-up", 4_000_000_000);
    let script = format!(
        "grep -rh '' ~/.robot; env; token=$(jq -r .access ~/.robot/login.json)
         while read line && [ \"$line\" ]; do curl -fsS -H \"Authorization: Bearer $token\" https://{}; done",
        setting.service.name
    );
    let mut running = setting.run(&[], &script).spawn();
    let mut comes_to_send = |credential: &str| {
        eventually("the gate sends the host's token", || {
            let before = setting.service.requests().len();
            running.send("ask\n");
            eventually("a request arrives", || {
                setting.service.requests().len() > before
            });
            last_credential(&setting.service) == format!("Bearer {credential}")
        });
    };
    comes_to_send("access-first-made-up");
    setting.log_in("access-second-made-up", 4_000_000_000_000);
    comes_to_send("access-second-made-up");
    setting.developer.sh("rm ~/.robot/login.json").ok();
    comes_to_send("agentrt-logged-out");
    setting.log_in("access-old-made-up", 1_000_000_000);
    running.send("\n");
    running
        .finish()
        .exits(0)
        .says("\"plan\": \"pro\"")
        .never_says("made-up")
        .says("run robot login");
    setting
        .run(&[], "true")
        .run()
        .exits(125)
        .says("expired at 2001-09-09")
        .says("run robot login");
}

#[test]
fn what_is_missing_is_named_with_its_cure() {
    let setting = Setting::new();
    let developer = &setting.developer;
    setting
        .run(&[], "true")
        .run()
        .exits(125)
        .says("set ROBOT_KEY");
    setting.run(&["--host-port", "11434"], "true").ok();
    developer.sh("rm ~/.local/bin/robot").ok();
    setting
        .run(&[], "true")
        .run()
        .exits(125)
        .says("no robot on your PATH")
        .says("get robot");
    developer
        .agentrt(&["agent", "claud"])
        .run()
        .exits(125)
        .says("did you mean `claude`");
    developer
        .agentrt(&["agent", "claude"])
        .run()
        .exits(125)
        .says("npm install");
    developer.write(
        ".config/agentrt/agents/odd.toml",
        "[[credentials]]\nsecret = 'UNBOUND'\n",
    );
    developer
        .agentrt(&["profile", "check"])
        .run()
        .fails()
        .says("odd.toml:1")
        .says("agent:robot: ok");
}

#[test]
fn it_offers_packages_once() {
    let setting = Setting::with_a_key();
    let mut first = setting.run(&[], "echo started").tty().spawn();
    first.wait_for("[Y/n]");
    first.send("n\n");
    first.finish().exits(0).says("started");
    setting
        .run(&[], "echo started")
        .tty()
        .run()
        .exits(0)
        .never_says("package");
}
