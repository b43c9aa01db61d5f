//! Following a run: its events, a model's text as it comes, chats, and the webhooks at its end.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use surety_client::{Client, Follower, RunEvent, RunId};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::harness::{
    Browser, Dev, Folder, SETTINGS, Tool, assert_says, block_on, each_database, eventually,
    refund_of, refusal, text,
};

const KEY: &str = "canary-model-key-0123456789";

fn with_prompt_agent(api: &str, url: Option<&str>) -> Folder {
    let folder = Folder::new();
    folder.model(api, url, "[[replies]]\nturn = 0\ncalls = [{ tool = 'payments_refund' }]\n[[replies]]\ntext = 'It is done'");
    folder.write("project/agents/refund/agent.toml", "name = 'refund'\nprompt = 'prompt.md'\nmodel = 'chat'\ncapabilities = ['payments.get', 'payments.refund']");
    folder
}

/// A model whose streams the test writes.
struct SlowModel {
    dev: Dev,
    streams: Arc<Mutex<Vec<UnboundedSender<String>>>>,
}

impl SlowModel {
    fn start(settings: &str, flags: &str) -> Self {
        let (model, streams) = (Tool::start(), Arc::<Mutex<Vec<_>>>::default());
        let (folder, shared) = (with_prompt_agent("openai", Some(&model.url)), streams.clone());
        folder.append(SETTINGS, settings);
        model.answer_refunds(move |_| {
            let (stream, mut chunks) = unbounded_channel::<String>();
            shared.lock().unwrap().push(stream);
            let body = futures_util::stream::poll_fn(move |context| {
                chunks.poll_recv(context).map(|it| it.map(Ok::<_, &str>))
            });
            ([("content-type", "text/event-stream")], Body::from_stream(body))
        });
        let dev = Dev::with(folder, flags);
        dev.set_secret("model --as admin", KEY).succeeds();
        Self { dev, streams }
    }

    /// The run, and its model's stream.
    fn ask(&self) -> (RunId, UnboundedSender<String>) {
        let run =
            self.dev.start("refund", "--stream --detach", &json!("Hello")).id().parse().unwrap();
        (run, eventually("a request", || self.streams.lock().unwrap().pop()))
    }
}

fn say(stream: &UnboundedSender<String>, delta: Value, finish: Option<&str>) {
    stream
        .send(format!(
            "data: {}\n\n",
            json!({"choices": [{"delta": delta, "finish_reason": finish}]})
        ))
        .unwrap();
}

fn next(follower: &mut Follower) -> Option<Value> {
    block_on(follower.next()).unwrap().map(|event: RunEvent| json!(event))
}

fn up_to(follower: &mut Follower, kind: &str) -> Vec<Value> {
    let mut events = Vec::<Value>::new();
    while events.last().is_none_or(|it| it["type"] != kind) {
        // Each new connection repeats the status, so a run that hangs never falls silent.
        assert!(members(&events, "status", "status").len() < 8, "no {kind} in {events:?}");
        events.push(next(follower).unwrap_or_else(|| panic!("no {kind} in {events:?}")));
    }
    events
}

fn all(client: &Client, run: &RunId) -> Vec<Value> {
    up_to(&mut client.follow(run, None), "end")
}

fn members<'a>(events: &'a [Value], kind: &str, member: &str) -> Vec<&'a str> {
    events.iter().filter(|it| it["type"] == kind).map(|it| text(&it[member])).collect()
}

#[test]
fn a_streamed_run_is_followed_through_an_approval_and_a_restart_in_both_apis() {
    for api in ["openai", "anthropic"] {
        let dev = Dev::with(with_prompt_agent(api, None), "");
        let waiting = dev.refund("pay_1", 5000, "--stream");
        let run = waiting.id().parse().unwrap();
        let mut follower = dev.client("requester").follow(&run, None);
        let first = up_to(&mut follower, "wait");
        assert_eq!(
            (members(&first, "status", "status"), &first[first.len() - 1]["wait"]["arguments"]),
            (vec!["waiting"], &refund_of("pay_1", 5000))
        );

        let dev = dev.restart();
        dev.decide("approve", &waiting, "--as operator").succeeds();
        let mut follower =
            dev.client("requester").follow(&run, follower.last_event_id().map(str::to_owned));
        let events = [first, up_to(&mut follower, "end")].concat();
        assert_eq!(members(&events, "step", "capability"), ["chat", "payments.refund", "chat"]);
        assert_eq!(members(&events, "text", "text").concat(), "It is done");
        assert!(
            events[events.len() - 1]["run"]["output"] == "It is done"
                && next(&mut follower).is_none()
        );
        assert_eq!(dev.tool.refunds("pay_1").len(), 1);
        dev.surety(&format!("audit replay {run} --as auditor")).succeeds();

        let refused = |user, after: Option<&str>| {
            refusal(block_on(dev.client(user).follow(&run, after.map(str::to_owned)).next()))
        };
        assert_eq!(
            [refused("operator", None), refused("requester", Some("soon"))],
            ["missing_role", "invalid_request"]
        );
        let others = dev.refund("pay_2", 5, "--as manager").id().parse().unwrap();
        assert_eq!(
            refusal(block_on(dev.client("requester").follow(&others, None).next())),
            "unknown_run"
        );
    }
}

#[test]
fn invariant_7_text_comes_before_its_reply_has_ended_once_and_without_the_key() {
    for database in each_database() {
        let model = SlowModel::start("", &database);
        let ((run, stream), client) = (model.ask(), model.dev.client("requester"));
        let mut follower = client.follow(&run, None);
        say(&stream, json!({"content": "Grüß "}), None);
        assert_eq!(members(&up_to(&mut follower, "text"), "text", "text"), ["Grüß "]);

        let mut resumed = client.follow(&run, follower.last_event_id().map(str::to_owned));
        say(&stream, json!({"content": "Gott"}), None);
        assert_eq!(members(&up_to(&mut resumed, "text"), "text", "text"), ["Gott"]);
        say(&stream, json!({"content": "!"}), Some("stop"));
        drop(stream);
        assert_eq!(members(&up_to(&mut resumed, "end"), "text", "text"), ["!"]);
        assert_eq!(members(&all(&client, &run), "text", "text"), ["Grüß Gott!"]);

        let ((run, stream), (start, rest)) = (model.ask(), KEY.split_at(12));
        let (mut follower, mut events) = (client.follow(&run, None), Vec::new());
        for piece in [format!("It is {start}"), format!("{rest}, yes")] {
            say(&stream, json!({"content": piece}), None);
            events.extend(up_to(&mut follower, "text"));
        }
        say(&stream, json!({}), Some("stop"));
        drop(stream);
        events.extend(up_to(&mut follower, "end"));
        assert_eq!(events[events.len() - 1]["run"]["reason"]["code"], "reply_withheld");
        assert!(!json!(events).to_string().contains(start), "{events:?}");

        let (run, stream) = model.ask();
        for piece in [start, rest] {
            say(
                &stream,
                json!({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}),
                None,
            );
        }
        say(&stream, json!({}), Some("tool_calls"));
        drop(stream);
        model.dev.end_of(run.as_str()).ends("failed", "reply_withheld");
    }
}

#[test]
fn text_waits_for_the_output_rules_and_a_broken_stream_makes_no_call() {
    let model = SlowModel::start("[guardrails.cards]\non = 'output'\ndeny = ['4242 4242']", "");
    let ((run, stream), client) = (model.ask(), model.dev.client("requester"));
    let mut follower = client.follow(&run, None);
    let reading = std::thread::spawn(move || up_to(&mut follower, "end"));
    say(&stream, json!({"content": "It is 4242"}), None);
    // Long enough for the runtime to offer this piece, which the broker must not pass on.
    std::thread::sleep(std::time::Duration::from_secs(1));
    say(&stream, json!({"content": " 4242"}), Some("stop"));
    drop(stream);
    let events = reading.join().unwrap();
    assert_eq!(events[events.len() - 1]["run"]["reason"]["code"], "guardrail");
    assert!(!json!(events).to_string().contains("It is 4242"), "{events:?}");

    let call = |id: Option<&str>, arguments: &str| json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": "payments_refund", "arguments": arguments}}]});
    let (run, stream) = model.ask();
    say(&stream, call(Some("a"), &refund_of("pay_1", 5).to_string()), None);
    drop(stream);
    assert!(model.dev.end_of(run.as_str()).ends("failed", "model_failed").contains("broke off"));
    assert!(model.dev.tool.requests().is_empty());

    // Some servers give each call the index 0, and repeat its name.
    let (_, stream) = model.ask();
    let first = refund_of("pay_1", 5).to_string();
    say(&stream, call(Some("a"), first.get(..9).unwrap()), None);
    say(&stream, call(None, first.get(9..).unwrap()), None);
    say(&stream, call(Some("b"), &refund_of("pay_2", 6).to_string()), Some("tool_calls"));
    drop(stream);
    ["pay_1", "pay_2"].iter().for_each(|payment| model.dev.tool.await_refund(payment));
}

#[test]
fn a_streamed_tool_call_that_the_output_cap_cut_short_names_that_cap() {
    let model = Tool::start();
    model.answer_refunds(|_| {
        let events = [
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "a", "name": "payments_refund", "input": {}}}),
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": "{\"amount\": 5"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}),
            json!({"type": "message_stop"}),
        ];
        let stream = events.map(|it| format!("event: {}\ndata: {it}\n\n", text(&it["type"])));
        ([("content-type", "text/event-stream")], stream.concat())
    });
    let dev = Dev::with(with_prompt_agent("anthropic", Some(&model.url)), "");
    dev.set_secret("model --as admin", KEY).succeeds();
    let run = dev.start("refund", "--stream --detach", &json!("Hello"));
    assert!(dev.end_of(run.id()).ends("failed", "model_failed").contains("max_output_tokens"));
    assert!(dev.tool.requests().is_empty());
}

#[test]
fn a_chat_goes_on_over_several_turns_for_its_own_user_agent_and_purpose() {
    let model = Tool::start();
    let dev = Dev::with(with_prompt_agent("openai", Some(&model.url)), "");
    dev.set_secret("model --as admin", KEY).succeeds();
    model.answer_refunds(|seen| {
        let messages = seen.body.parse::<Value>().unwrap()["messages"].as_array().unwrap().clone();
        let call = json!([{"id": "a", "function": {"name": "payments_refund", "arguments": refund_of("pay_1", 5000).to_string()}}]);
        let calls = (messages[messages.len() - 1]["content"] == "Yes").then_some(call);
        Json(json!({"choices": [{"message": {"content": format!("Answer {}", messages.len()), "tool_calls": calls}}]})).into_response()
    });
    let turn = |earlier: &str, flags: &str, words: &str| {
        dev.start("refund", &format!("--continues {earlier} {flags}"), &json!(words))
    };
    let first = dev.start("refund", "", &json!("Hello"));
    let third = turn(turn(first.id(), "", "Refund pay_1").id(), "", "Yes");
    let asked = model.requests().pop().unwrap().body.parse::<Value>().unwrap()["messages"].take();
    let said: Vec<_> = asked
        .as_array()
        .unwrap()
        .iter()
        .skip(1)
        .map(|it| format!("{}: {}", text(&it["role"]), text(&it["content"])))
        .collect();
    assert_eq!(
        said,
        [
            "user: Hello",
            "assistant: Answer 2",
            "user: Refund pay_1",
            "assistant: Answer 4",
            "user: Yes"
        ]
    );
    let page =
        Browser::at(&dev, "operator").read(&format!("/console/approvals/{}", third.approval()));
    assert!(
        page.contains("input = &quot;Yes&quot;earlier = &quot;Refund pay_1")
            && !page.contains("Answer 4"),
        "{page}"
    );

    assert!(turn(third.id(), "", "Well?").is_refused(1, "wrong_state").contains("is waiting"));
    turn(first.id(), "--as admin", "Show me").is_refused(1, "unknown_run");
    let elsewhere =
        dev.start("refund-gateway", &format!("--continues {}", first.id()), &json!("Hi"));
    assert!(elsewhere.is_refused(2, "invalid_request").contains("keeps its agent and purpose"));
    dev.assert_receipts_hold();
    assert!(
        turn(first.id(), "--resource payment/pay_2", "And this?")
            .ends("denied", "outside_delegation")
            .contains("`payment/*`")
    );
    dev.surety(&format!("revoke run {}", first.id())).succeeds();
    turn(first.id(), "", "Again").ends("denied", "revoked");
}

#[test]
fn a_chat_keeps_its_label_and_is_erased_with_a_memory_that_it_has_read() {
    let folder = crate::memory::project();
    folder.capability("peek", "service = 'payments'\nhttp = { method = 'GET', path = '/payments/a' }\neffect = 'read'\ndata_class = 'confidential'");
    folder.agent("reader", crate::harness::Guest::default().call("recall", r#"{"key": "note"}"#));
    folder.agent("peeker", crate::harness::Guest::default().call("peek", "{}"));
    let dev = Dev::with(folder, "");
    let peeked = dev.start("peeker", "", &json!({}));
    assert_eq!(dev.start("peeker", "--detach", &json!({})).json["label"], "public");
    assert_eq!(
        dev.start("peeker", &format!("--continues {} --detach", peeked.id()), &json!({})).json["label"],
        "confidential"
    );

    let note = json!({"key": "note", "value": "to-be-forgotten"});
    let writer = dev.start("remember", "", &note);
    let (item, after_writing) = (
        &writer.json["output"]["id"],
        dev.start("remember", &format!("--continues {}", writer.id()), &json!({})),
    );
    let first = dev.start("reader", "", &json!({}));
    // With no call left to it, the second turn has the note from the chat alone.
    let second =
        dev.start("reader", &format!("--continues {} --capability peek", first.id()), &json!({}));
    let page = || Browser::at(&dev, "auditor").read(&format!("/console/runs/{}", second.id()));
    let recording = format!("{}/v1/runs/{}/recording", text(&dev.ready["url"]), second.id());
    assert!(String::from_utf8(dev.fetch(&recording)).unwrap().contains("to-be-forgotten"));
    dev.surety(&format!("items forget {}", text(item))).succeeds();
    assert_says(&page(), &["The user forgot"]);
    assert_says(
        &Browser::at(&dev, "auditor").read(&format!("/console/runs/{}", after_writing.id())),
        &["The user forgot"],
    );
    let again = dev.start("reader", &format!("--continues {}", first.id()), &json!({}));
    assert!(again.is_refused(1, "wrong_state").contains("start a new chat"));
}

#[test]
fn a_webhook_that_asks_is_told_when_a_run_or_a_wait_ends() {
    let (asking, usual) = (Tool::start(), Tool::start());
    let hooks = format!(
        "--set broker.webhooks.a.url={} --set broker.webhooks.a.events=['wait_ended','run_ended'] --set broker.webhooks.b.url={}",
        asking.url, usual.url
    );
    let dev = Dev::with(Folder::new(), &hooks);
    assert_eq!(dev.mcp("requester").outcome("payments_get", &json!({"id": "pay_1"})), "done");
    let [approved, cancelled] = ["pay_1", "pay_2"].map(|payment| dev.refund(payment, 4000, ""));
    dev.decide("approve", &approved, "--as operator").succeeds();
    dev.surety(&format!("runs cancel {}", cancelled.id())).succeeds();
    let told = |receiver: &Tool, count: usize| {
        eventually("the messages", || receiver.requests().get(count - 1).cloned());
        let events = receiver.requests().into_iter().flat_map(|seen| {
            jsonwebtoken::dangerous::insecure_decode::<Value>(&seen.body).unwrap().claims["events"]
                .as_object()
                .unwrap()
                .clone()
        });
        let mut all: Vec<_> = events
            .map(|(kind, it)| {
                format!(
                    "{} {kind} {}",
                    it["run"] == approved.id(),
                    it["status"].as_str().unwrap_or("-")
                )
                .replace("urn:surety:event:", "")
            })
            .collect();
        all.sort();
        all
    };
    assert_eq!(
        told(&asking, 4),
        [
            "false run_ended failed",
            "false wait_ended withdrawn",
            "true run_ended completed",
            "true wait_ended approved"
        ]
    );
    assert_eq!(told(&usual, 2), ["false wait -", "true wait -"]);
}

#[test]
fn a_terminal_shows_progress_and_a_pipe_does_not() {
    let dev = Dev::with(with_prompt_agent("openai", None), "");
    let line = format!(
        "run refund --purpose duplicate-charge --resource payment/pay_1 --input {}",
        refund_of("pay_1", 5)
    );
    assert!(dev.command(&line, &[]).output().unwrap().stderr.is_empty());
    let mut terminal = std::process::Command::new("python3");
    terminal
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .arg(crate::harness::sibling("surety"))
        .args(line.split(' '));
    let shown =
        String::from_utf8(terminal.current_dir(dev.path("")).output().unwrap().stdout).unwrap();
    assert_says(&shown, &["Step 2, payments.refund: done\r\n  | It is done\r\nStep 3, chat: done"]);

    let site = crate::harness::Site::installed("");
    let queued = site.command(&format!("{line} --stream --timeout 5"), &[]).output().unwrap();
    assert_says(
        &String::from_utf8(queued.stderr).unwrap(),
        &["fetches, compiles and attests it", "no runtime has taken it"],
    );
}
