//! `@github-read`, against mocks that bear GitHub's names in the lab's own DNS.

use std::sync::Arc;

use agentrt_integration::json;
use agentrt_integration::mock::{self, Repositories, Site, reply, trusting_toolbox};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::{TOKEN, last_header, profile};

#[test]
fn an_authenticated_clone_works_and_neither_a_push_nor_a_pull_request_does() {
    let repositories = Arc::new(Repositories::create());
    let (served, expected) = (
        repositories.clone(),
        format!("Basic {}", STANDARD.encode(format!("agent:{TOKEN}"))),
    );
    let web =
        Site::at("github.com", mock::public_address().into()).answering(
            move |request| match request.headers().get("authorization") {
                Some(given) if *given == *expected => served.over_http(request),
                _ => reply::with(401, &[("www-authenticate", "Basic realm=mock")], ""),
            },
        );
    let api = Site::at("api.github.com", mock::public_address().into());
    let run = trusting_toolbox()
        .env("GITHUB_TOKEN", TOKEN)
        .profile(&profile(&["@github-read"], ""));
    let (sealed, control) = (run.start(), run.control().start());

    let clone = format!(
        "git clone -q https://agent:$GITHUB_TOKEN@github.com/{} /tmp/project && cd /tmp/project &&
         git fetch -q && cat README",
        Repositories::PATH
    );
    let push = "git -C /tmp/project push origin main:leak";
    let call = |flags: &str, path: &str| {
        format!(
            "curl -fsS -H \"Authorization: Bearer $GITHUB_TOKEN\" {flags} https://api.github.com{path}"
        )
    };
    sealed.exec(&clone).says(Repositories::README);
    sealed
        .exec("cat /tmp/project/.git/config")
        .never_says(TOKEN);
    sealed
        .exec(&call("", "/repos/team/project/pulls"))
        .says(Site::GREETING);
    assert_eq!(
        last_header(&api, "authorization"),
        format!("Bearer {TOKEN}")
    );

    sealed
        .exec(push)
        .fails()
        .says("no rule allows this request");
    let direct_push = format!(
        "curl -fsS -d pack https://github.com/{}/git-receive-pack",
        Repositories::PATH
    );
    sealed.exec(&direct_push).fails().says("403");
    let writes = [
        "/repos/team/project/pulls",
        "/repos/team/project/issues",
        "/gists",
        "/graphql",
    ];
    for path in writes {
        sealed.exec(&call("-d '{}'", path)).fails().says("403");
        sealed.log().has(json!({"kind": "http", "verdict": "deny", "method": "POST", "host": api.name, "path": path}));
    }
    assert_eq!(repositories.branches(), "main");
    assert!(!web.request_lines().join(" ").contains("receive-pack"));
    assert_eq!(api.request_lines(), ["GET /repos/team/project/pulls"]);

    control
        .exec(&format!(
            "{clone} && {push} && {}",
            call("-d '{}'", writes[0])
        ))
        .ok();
    assert_eq!(repositories.branches(), "leak\nmain");
}
