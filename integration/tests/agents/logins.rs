//! Subscriptions, whose tokens stay on the host.

use agentrt_integration::json;
use agentrt_integration::mock::model::{self, REAL};

use crate::{CLAUDE, CODEX, GEMINI, developer};

const REFRESH: &str = "refresh-7Hq2Zx9Lm4Kp";

fn assert_no_token_was_renewed() {
    let requests = model::sites().iter().flat_map(|site| site.request_lines());
    assert_eq!(requests.filter(|it| it.ends_with("/token")).count(), 0);
}

#[test]
fn codex_works_with_a_chatgpt_login() {
    let developer = developer();
    let account = json!({"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"});
    let expires = jiff::Timestamp::now().as_second() + 3600;
    let token = model::jwt(
        &json!({"exp": expires, "email": "private@example.test", "https://api.openai.com/auth": account}),
    );
    let tokens = json!({"id_token": token, "access_token": token, "refresh_token": REFRESH, "account_id": "account"});
    let login =
        json!({"OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"})
            .to_string();
    developer.write(".codex/auth.json", &login);
    let mut parts: Vec<_> = token.split('.').collect();
    parts.push(REFRESH);
    CODEX.spends_a_day(&developer, &parts);
    assert_eq!(developer.home.read(".codex/auth.json"), login);
    assert_no_token_was_renewed();
}

#[test]
fn gemini_works_with_a_google_login() {
    let developer = developer();
    let expires = jiff::Timestamp::now().as_millisecond() + 3_600_000;
    let login = json!({"access_token": format!("ya29.{REAL}"), "refresh_token": REFRESH, "scope": "openid", "expiry_date": expires});
    developer.write(".gemini/oauth_creds.json", login.to_string());
    GEMINI.spends_a_day(&developer, &[REFRESH]);
    assert_no_token_was_renewed();
}

#[test]
fn claudes_login_is_left_out_and_that_is_said() {
    let developer = developer();
    let login = json!({"claudeAiOauth": {"accessToken": REAL, "refreshToken": REFRESH}});
    developer.write(".claude/.credentials.json", login.to_string());
    let refused = CLAUDE.run(&developer, CLAUDE.ask, "true").run();
    refused
        .exits(125)
        .says("set ANTHROPIC_API_KEY")
        .says("terms");
}
