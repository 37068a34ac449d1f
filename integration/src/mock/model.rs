//! The model vendors' hosts, with a model that real coding agents accept.
//!
//! It runs the script that the latest [`prompt`] carries through the agent's own shell tool, and then answers with
//! [`finished`]. It takes any credential that ends in [`REAL`].

use std::io::Read;
use std::sync::{LazyLock, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use super::reply::{self, Response};
use super::{Request, Site, public_address, trust_on_the_machine};
use crate::unique;

pub const REAL: &str = "4Real7Zq9Xv2Lm8Kp3Wd6Ty1";
const HOSTS: [&str; 9] = [
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
];
const MARK: &str = "RUN_";

/// Starts them, once for all tests, since the agents know only these names.
pub fn sites() -> &'static [Site] {
    static SITES: LazyLock<[Site; HOSTS.len()]> = LazyLock::new(|| {
        trust_on_the_machine();
        HOSTS.map(|name| {
            Site::at(name, public_address().into())
                .without_websockets()
                .answering(answer)
        })
    });
    &*SITES
}

pub fn prompt(script: &str) -> String {
    format!("Please {MARK}{} now", BASE64.encode(script))
}

static SCENES: Mutex<Vec<(&str, &str, &str)>> = Mutex::new(Vec::new());

/// Has it take a prompt in plain `words` for `script`, and end with `answer`.
pub fn rehearse(words: &'static str, script: &'static str, answer: &'static str) {
    SCENES.lock().unwrap().push((words, script, answer));
}

/// The last answer of a conversation that has had so many prompts.
pub fn finished(prompts: usize) -> String {
    format!("Finished prompt number {prompts}.")
}

/// An unsigned token whose signature is [`REAL`].
pub fn jwt(claims: &Value) -> String {
    let [header, claims] =
        [&json!({"alg": "none"}), claims].map(|part| BASE64.encode(part.to_string()));
    format!("{header}.{claims}.{REAL}")
}

enum Turn {
    Run(String),
    Say(String),
}

/// `messages` are in any vendor's form, and a tool's result has `result` in its JSON.
fn turn(messages: &Value, has_tools: bool, result: &str) -> Turn {
    let texts: Vec<_> = messages
        .as_array()
        .into_iter()
        .flatten()
        .map(Value::to_string)
        .collect();
    let text = texts.concat();
    let script_of =
        |rest: &str| String::from_utf8(BASE64.decode(rest.split(' ').next()?).ok()?).ok();
    let mut scripts: Vec<_> = text.split(MARK).skip(1).filter_map(script_of).collect();
    scripts.dedup();
    let is_answered = text
        .rsplit(MARK)
        .next()
        .is_some_and(|since| since.contains(result));
    if let Some((_, script, answer)) = SCENES
        .lock()
        .unwrap()
        .iter()
        .find(|(words, ..)| has_tools && text.contains(words))
    {
        return match text.contains(result) {
            true => Turn::Say(answer.to_string()),
            false => Turn::Run(script.to_string()),
        };
    }
    match scripts.last() {
        Some(script) if has_tools && !is_answered => Turn::Run(script.clone()),
        Some(_) if has_tools => Turn::Say(finished(scripts.len())),
        // Gemini CLI asks a small model which large one to use, and others ask for a title.
        _ => Turn::Say(json!({"complexity_reasoning": "-", "complexity_score": 1, "reasoning": "-", "next_speaker": "user"}).to_string()),
    }
}

fn answer(request: &Request) -> Response {
    let header = |name: &str| request.headers().get(name).and_then(|it| it.to_str().ok());
    let mut body = request.body().to_vec();
    if header("content-encoding") == Some("zstd") {
        body.clear();
        let decoder = ruzstd::decoding::StreamingDecoder::new(&request.body()[..]);
        decoder.unwrap().read_to_end(&mut body).unwrap();
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let credentials = ["authorization", "x-api-key", "x-goog-api-key"].map(header);
    let is_known = credentials.iter().flatten().any(|it| it.ends_with(REAL));
    match request
        .uri()
        .path()
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default()
    {
        _ if header("upgrade").is_some() => reply::with(426, &[], ""),
        "hello" => object(json!({"message": "hello"})),
        _ if !is_known => reply::with(
            401,
            &[],
            json!({"error": {"message": "no such key"}}).to_string(),
        ),
        "messages" => anthropic(&body),
        "responses" => openai(&body),
        "generateContent" => object(google(&body)),
        "streamGenerateContent" => stream([google(&body)]),
        "count_tokens" | "countTokens" => object(json!({"input_tokens": 1, "totalTokens": 1})),
        "tokeninfo" => object(json!({"expires_in": 3600, "scope": "openid"})),
        "loadCodeAssist" => object(
            json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "mock"}),
        ),
        "check" => object(json!({"accounts": [
            {"id": "account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"},
        ]})),
        _ => reply::with(404, &[], "{}"),
    }
}

fn object(value: Value) -> Response {
    reply::with(
        200,
        &[("content-type", "application/json")],
        value.to_string(),
    )
}

fn stream(events: impl IntoIterator<Item = Value>) -> Response {
    let mut text = String::new();
    for event in events {
        text.extend(
            event["type"]
                .as_str()
                .map(|name| format!("event: {name}\n")),
        );
        text += &format!("data: {event}\n\n");
    }
    reply::with(200, &[("content-type", "text/event-stream")], text)
}

fn anthropic(request: &Value) -> Response {
    let tools = request["tools"].as_array().into_iter().flatten();
    let shell = tools
        .filter_map(|it| it["name"].as_str())
        .find(|it| it.eq_ignore_ascii_case("bash"));
    let (block, delta, stop) = match turn(&request["messages"], shell.is_some(), "\"tool_result\"")
    {
        Turn::Run(script) => (
            json!({"type": "tool_use", "id": unique("toolu"), "name": shell, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": script, "description": "work"}).to_string()}),
            "tool_use",
        ),
        Turn::Say(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "type": "message", "id": unique("msg"), "model": request["model"], "role": "assistant", "content": [], "usage": usage,
    });
    if request["stream"] != true {
        return object(message);
    }
    stream([
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn openai(request: &Value) -> Response {
    // Some models get their tools among the input, and call them from JavaScript.
    let offers = |tool: &str| {
        request
            .to_string()
            .contains(&format!("\"name\":\"{tool}\""))
    };
    let has_tools = offers("exec_command") || offers("exec");
    let call = unique("call");
    let item = match turn(&request["input"], has_tools, "_call_output\"") {
        Turn::Run(script) => {
            let arguments = json!({"cmd": script, "yield_time_ms": 60_000}).to_string();
            match offers("exec_command") {
                true => {
                    json!({"type": "function_call", "call_id": call, "name": "exec_command", "arguments": arguments})
                }
                false => json!({
                    "type": "custom_tool_call", "call_id": call, "name": "exec",
                    "input": format!("text(await tools.exec_command({arguments}))"),
                }),
            }
        }
        Turn::Say(text) => {
            json!({"type": "message", "id": call, "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
    };
    let response = json!({"id": unique("response"), "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}});
    stream([
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": response}),
    ])
}

/// The service for logins wraps both the request and the answer.
fn google(outer: &Value) -> Value {
    let request = outer.get("request").unwrap_or(outer);
    let has_tools = request["tools"].to_string().contains("run_shell_command");
    let part = match turn(&request["contents"], has_tools, "\"functionResponse\"") {
        Turn::Run(script) => {
            json!({"functionCall": {"name": "run_shell_command", "args": {"command": script}}})
        }
        Turn::Say(text) => json!({"text": text}),
    };
    let answer = json!({"candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [part]}}]});
    match outer.get("request") {
        Some(_) => json!({"response": answer}),
        None => answer,
    }
}
