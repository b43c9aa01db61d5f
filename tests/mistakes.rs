//! A wrong setting names its file, its line and the fix.

use crate::harness::{Folder, Site};

/// Makes one change to `file`, runs `command`, and expects it to point at the changed line.
#[track_caller]
fn assert_explained(
    folder: &Folder,
    command: &str,
    file: &str,
    (old, new, fix): (&str, &str, &str),
) {
    let original = folder.read(file);
    let line = 1 + original.split(old).next().unwrap().matches('\n').count();
    folder.replace(file, old, new);
    let refused = folder.surety(command);
    let message = refused.is_refused(2, "invalid_project");
    let name = file.rsplit('/').next().unwrap();
    assert!(
        message.contains(name) && message.contains(&format!(":{line}: ")) && message.contains(fix),
        "line {line}: {message}"
    );
    folder.write(file, original);
}

#[test]
fn in_a_project() {
    let folder = Folder::new();
    for mistake in [
        ("audience =", "audiance =", "did you mean `audience`?"),
        ("format = 1", "format = 2", "upgrade Surety"),
        ("sample = \"payments\"", "url = \"http://payments.example.com\"", "use `https://`"),
        ("sample = \"payments\"", "url = \"https://me:pw@payments.example.com\"", "remove it"),
        ("sample = \"payments\"", "timeout_seconds = 0", "from 1 to 600"),
        ("service = \"payments\"", "service = \"payment\"", "did you mean `payments`?"),
        ("effect = \"read\"", "effect = \"Read\"", "did you mean `read`?"),
        ("/payments/{id}", "/payments/{ident}", "not in `arguments.properties`"),
        (
            "path = \"/refunds\"",
            "path = \"/refunds\", headers = { Host = \"x\" }",
            "set by Surety alone",
        ),
        (
            "capability = \"payments.get\"",
            "capability = \"payments.refund\"",
            "cannot look up a fact",
        ),
        ("capabilities = [\"payments.get\", ", "capabilities = [", "list that too"),
        ("[\"payment/*\"]", "[\"*/payment\"]", "with the `*` last"),
        (
            "default_user = \"requester\"",
            "default_user = \"requestor\"",
            "did you mean `requester`?",
        ),
    ] {
        assert_explained(&folder, "dev project", "project/surety.toml", mistake);
    }
    for mistake in [
        (
            "@id(\"medium-refund\")\n@approval",
            "@id(\"medium-refund\")\n@aproval",
            "did you mean `approval`?",
        ),
        ("@id(\"same-currency\")", "@id(\"same-currency\") @approval(\"x\")", "lifts a `forbid`"),
        ("@id(\"large-refund\")", "@id(\"small-refund\")", "rename one"),
        (
            "@id(\"read-payments\")\npermit (principal",
            "@id(\"x\") permit (principal in Role::\"Contractor Team\"",
            "`role_map`",
        ),
        (
            "@id(\"read-payments\")\npermit (principal",
            "@id(\"x\") permit (principal in role::\"x\"",
            "did you mean `Role`?",
        ),
        ("<= 1000 };", "<= };", "expected"),
    ] {
        assert_explained(&folder, "dev project", "project/policies/refunds.cedar", mistake);
    }
    assert_explained(
        &folder,
        "dev project",
        "project/agents/refund/agent.toml",
        ("steps", "step", "did you mean `steps`?"),
    );
}

#[test]
fn on_the_command_line() {
    let folder = Folder::new();
    for (command, fix) in [
        ("runs list --as admin", "none is running"),
        ("dev project --set services.paymnts.url=https://x.example", "did you mean `payments`?"),
        ("dev project --set services.payments.uri=https://x.example", "did you mean `url`?"),
        ("dev project --set broker.token_seconds=61", "from 2 to 60"),
        ("dev project --set url", "KEY=VALUE"),
        ("verify evidence file --timeout 1e19", "at most 100 years"),
        ("dev nowhere", "no `surety.toml` here"),
        ("run refund --purpose p --input {id:1}", "not usable JSON"),
        (r#"run refund --purpose p --input {"a":1,"a":2}"#, "appears twice"),
        ("run refund --purpose p --input {} --limit amount=lots", "like `amount=500`"),
    ] {
        let refused = folder.surety(command);
        assert!(
            refused.exit == 2
                && refused.stderr.contains(fix)
                && refused.json["error"]["message"].is_string(),
            "{refused:#?}"
        );
    }
    assert!(
        folder
            .surety("dev project --fault wrong-pcr")
            .is_refused(2, "invalid_request")
            .contains("does not apply")
    );
    std::fs::remove_dir_all(folder.path(".surety")).unwrap();
    assert!(folder.surety("runs list").is_refused(4, "unavailable").contains("surety login"));
}

#[test]
fn in_a_brokers_a_runtimes_or_a_profiles_settings() {
    let site = Site::installed("");
    for mistake in [
        ("listen", "lissen", "did you mean `listen`?"),
        ("\"staging\"", "\"prod\"", "use one of `production`"),
        ("url = \"https", "url = \"http", "like `https://"),
        ("surety.internal", "Surety Inc", "lower-case"),
        ("\"surety.db\"", "\"mysql://db\"", "`postgres://`"),
        ("file:master.key", "0123", "`env:NAME` or `file:PATH`"),
        ("file:master.key", "env:UNSET", "not set"),
        ("file:master.key", "file:ca.pem", "64 hex digits"),
        ("issuer.pem", "master.key", "BEGIN CERTIFICATE"),
        ("roles_claim = \"roles\"", "algorithms = [\"HS256\"]", "public-key algorithms"),
    ] {
        assert_explained(&site, "broker serve", "broker.toml", mistake);
    }
    for mistake in [
        ("tenant", "tennant", "did you mean `tenant`?"),
        ("ca.pem", "gone.pem", "No such file"),
        ("https://", "", "like `https://"),
    ] {
        assert_explained(&site, "runtime serve", "runtime.toml", mistake);
    }
    let apply =
        "broker apply project --set services.payments.url=https://payments.example.com --dry-run";
    for mistake in [
        ("measurements = [\"", "measurements = [\"00", "96 hex digits"),
        ("minimum_tcb", "min_tcb", "`minimum_tcb`"),
    ] {
        assert_explained(&site, apply, "project/profiles/machine.toml", mistake);
    }
    assert!(
        site.surety("broker apply project")
            .is_refused(2, "invalid_project")
            .contains("--set services.payments.url=")
    );
}

#[test]
fn bash_completes_commands_and_flags() {
    let folder = Folder::new();
    folder.write("surety.bash", folder.command("completions bash", &[]).output().unwrap().stdout);
    let script = "source surety.bash; COMP_WORDS=(surety broker recover --con); COMP_CWORD=3; _surety surety --con recover; echo $COMPREPLY";
    let completed = std::process::Command::new("bash")
        .args(["-c", script])
        .current_dir(folder.path(""))
        .output();
    assert_eq!(completed.unwrap().stdout, b"--config\n");
}

#[test]
fn output_that_cannot_be_written_fails_the_command() {
    let folder = Folder::new();
    let full = std::fs::File::create("/dev/full").unwrap();
    let output =
        folder.command("agent digest project/agents/refund", &[]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(4));
    assert!(String::from_utf8(output.stderr).unwrap().contains("its output could not be written"));
}
