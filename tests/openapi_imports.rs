//! `surety tools import` from OpenAPI documents.

use serde_json::{Value, json};

use crate::harness::{Dev, Folder, Ran, SETTINGS, Tool, free_port, provided, text};

const PETS: &str = r##"
openapi: 3.0.3
servers: [{url: "https://pets.example/v1"}]
paths:
  /pets/{pet.id}:
    parameters: [{name: pet.id, in: path, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}]
    get:
      operationId: showPet
      summary: Show a pet
      parameters:
        - {name: verbose, in: query, schema: {type: boolean}}
        - {name: tags, in: query, schema: {type: array}}
        - {name: Authorization, in: header, required: true}
      responses: {200: {description: The pet}}
    put:
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}}
  /photos:
    post: {operationId: upload, requestBody: {content: {image/png: {}}}}
components:
  schemas:
    Pet:
      required: [name]
      properties:
        serial: {type: string, readOnly: true}
        name: {type: string}
        owner: {type: string, nullable: true, default: null}
        parent: {$ref: "#/components/schemas/Pet"}
"##;

const IMPORT: &str = "tools import api.json --service api --dir project";

fn import(folder: &Folder, mut document: Value) -> Ran {
    document["openapi"] = "3.0.3".into();
    folder.write("api.json", document.to_string());
    folder.surety(IMPORT)
}

fn body(content_type: &str, schema: Value) -> Value {
    json!({"content": {content_type: {"schema": schema}}})
}

/// Runs the project with every capability that `report` added, and every resource of theirs.
fn enabled(folder: Folder, report: &Value) -> Dev {
    report["added"].as_array().unwrap().iter().for_each(|name| folder.enable(text(name)));
    folder.replace(
        SETTINGS,
        "resources = [\"payment/*\"]",
        "resources = [\"payment/*\", \"api/*\"]",
    );
    Dev::with(folder, "")
}

fn call(dev: &Dev, name: &str, arguments: Value) -> Ran {
    dev.start(&format!("api.{name}"), "--resource api/*", &arguments)
}

fn settings(folder: &Folder, file: &str) -> Value {
    toml::from_str(&folder.read(file)).unwrap()
}

#[test]
fn an_openapi_file_becomes_capabilities_that_send_what_it_describes() {
    let (folder, pets) = (Folder::new(), Tool::start());
    folder.write("pets.yaml", format!("\u{feff}{}", PETS.replace('\n', "\r\n")));
    let import = "tools import pets.yaml --service api --dir project";
    let misspelt = folder.surety(&format!("{import} --tool showpet"));
    assert!(misspelt.is_refused(1, "not_found").contains("`showPet`"));
    let report = folder.surety(import).succeeds();
    assert_eq!(report["added"], json!(["api.showPet", "api.put_pets_pet_id", "api.upload"]));
    folder.replace(SETTINGS, "https://pets.example/v1", &pets.url);
    let dev = enabled(folder, &report);

    call(&dev, "showPet", json!({"pet_id": 7, "verbose": true, "tags": ["x", "y"]})).succeeds();
    let rex = json!({"pet_id": 7, "name": "Rex", "owner": null, "parent": {"name": "Max", "parent": {"name": "Sam"}}});
    call(&dev, "put_pets_pet_id", rex).succeeds();
    call(&dev, "upload", json!({"body": "pixels"})).succeeds();
    let sent: Vec<_> = pets
        .requests()
        .iter()
        .map(|it| format!("{} {} {}", it.method, it.target, it.body))
        .collect();
    assert_eq!(
        sent,
        [
            "GET /pets/7?tags=x&tags=y&verbose=true ",
            r#"PUT /pets/7 {"name":"Rex","owner":null,"parent":{"name":"Max","parent":{"name":"Sam"}}}"#,
            "POST /photos pixels",
        ]
    );
    for wrong in [
        json!({"pet_id": 0, "name": "Rex"}),
        json!({"pet_id": 7}),
        json!({"pet_id": 7, "name": "Rex", "serial": "1"}),
        json!({"pet_id": 7, "name": "Rex", "parent": {"name": "Max", "parent": {"name": 5}}}),
    ] {
        call(&dev, "put_pets_pet_id", wrong).fails_its_call("invalid_arguments");
    }
    let other_pet = dev.start("api.showPet", "--resource api/pets/7", &json!({"pet_id": 8}));
    other_pet.fails_its_call("outside_delegation");
    assert_eq!(dev.surety(import).succeeds()["written"], false);
}

#[test]
fn fastapis_own_document_is_imported_from_its_address_and_called() {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let (folder, port) = (Folder::new(), free_port());
    let _service = folder.serve_python(&python, "fastapi_service.py", port);
    let url = format!("http://127.0.0.1:{port}/openapi.json");
    let report =
        folder.surety(&format!("tools import {url} --service api --dir project")).succeeds();
    assert_eq!(
        (&report["added"], &report["losses"]),
        (
            &json!([
                "api.create_order",
                "api.list_orders",
                "api.set_scores",
                "api.log_in",
                "api.upload"
            ]),
            &json!([])
        )
    );
    assert_eq!(
        settings(&folder, SETTINGS)["capabilities"]["api.create_order"]["resources"],
        json!(["api/organisations/{organisation_id}/teams/{team}"])
    );
    let dev = enabled(folder, &report);
    dev.set_secret("api --as admin", "canary-api-key-0123456789").succeeds();
    let output = |name, arguments| call(&dev, name, arguments).succeeds()["output"].take();

    let (payment, lines) = (
        json!({"kind": "card", "last4": "4242"}),
        json!([{"text": "a", "parts": [{"text": "b", "parts": []}]}]),
    );
    let mut order = json!({"organisation_id": 1, "team": "red", "body_team": "blue", "amount": 5, "note": null, "payment": payment, "lines": lines});
    assert_eq!(
        output("create_order", order.clone()),
        json!({"organisation": 1, "team": "red", "order": {"team": "blue", "amount": 5, "note": null, "payment": payment, "lines": lines}})
    );
    order["payment"]["last4"] = "42".into();
    call(&dev, "create_order", order).fails_its_call("invalid_arguments");
    assert_eq!(
        output("list_orders", json!({"tag": ["a,b", "c d"], "x-region": "eu"})),
        json!({"tag": ["a,b", "c d"], "region": "eu"})
    );
    assert_eq!(output("set_scores", json!({"body": [1.5, 2.5]})), json!([1.5, 2.5]));
    let account = json!({"user": "a&b=c", "roles": ["x", "y"]});
    assert_eq!(output("log_in", account.clone()), account);
    let files = json!([{"filename": "a.bin", "content": "AP8=", "encoding": "base64"}, {"filename": "b.txt", "content": "hi"}]);
    assert_eq!(
        output("upload", json!({"folder": "in", "files": files})),
        json!({"folder": "in", "files": {"a.bin": [0, 255], "b.txt": [104, 105]}})
    );
}

#[test]
fn openapis_own_dialect_of_schemas_takes_what_the_service_does() {
    let (folder, api) = (Folder::new(), Tool::start());
    let named = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let members = json!({
        "owner": {"nullable": true, "oneOf": [{"type": "string"}, {"type": "string", "maxLength": 5}]},
        "state": {"type": "string", "nullable": true, "enum": ["open"]},
        "card": {"required": ["id", "name"], "properties": {"id": {"readOnly": true}, "name": {"type": "string"}}},
        "slug": {"type": "string", "pattern": "^{[\\w-.]+}$"},
        "email": {"type": "string", "pattern": "^(?!\\.).+$"},
        "pet": named("Pet"),
        "@type": {"type": "string"},
    });
    let schemas = json!({
        "Base": {"allOf": [{"required": ["name"], "properties": {"name": {}}, "additionalProperties": false}, {"properties": {"age": {}}}]},
        "Pet": {"oneOf": [named("Cat")], "properties": {"kind": {"type": "string"}}},
        "Cat": {"allOf": [named("Pet"), {"properties": {"lives": {"type": "integer"}}}]},
    });
    let stripe = json!({"content": {"application/x-www-form-urlencoded": {
        "schema": {"properties": {"metadata": {"anyOf": [{"type": "object"}, {"enum": [""]}]}, "expand": {"type": "array"}}},
        "encoding": {"metadata": {"style": "deepObject", "explode": true}, "expand": {"style": "deepObject", "explode": true}},
    }}});
    let filters = ["Sent<", "Sent>", "page[size]"].map(|name| json!({"name": name, "in": "query"}));
    let paths = json!({
        "/things": {
            "patch": {"operationId": "update", "requestBody": body("application/merge-patch+json", json!({"allOf": [named("Base"), {"properties": members}]}))},
            "get": {"operationId": "list", "parameters": filters, "requestBody": body("application/x-www-form-urlencoded", json!({"properties": {}, "additionalProperties": false}))},
            "post": {"operationId": "charge", "requestBody": stripe},
        },
    });
    let report = import(
        &folder,
        json!({"servers": [{"url": api.url}], "paths": paths, "components": {"schemas": schemas}}),
    )
    .succeeds();
    assert_eq!(report["losses"], json!(["update: the pattern `^(?!\\.).+$` is not checked"]));
    let dev = enabled(folder, &report);
    let sent = |name, arguments| {
        call(&dev, name, arguments).succeeds();
        api.requests().pop().unwrap()
    };

    let mut thing = json!({"name": "a", "age": 1, "owner": "ab", "state": null, "card": {"name": "b"}, "slug": "{a-b.c}", "pet": {"kind": "cat", "lives": 9}, "_type": "t"});
    let seen = sent("update", thing.clone());
    thing["@type"] = thing.as_object_mut().unwrap().remove("_type").unwrap();
    assert_eq!(
        (seen.header("content-type"), serde_json::from_str(&seen.body).ok()),
        ("application/merge-patch+json", Some(thing))
    );
    for wrong in [
        json!({"name": "a", "slug": "a"}),
        json!({"name": "a", "card": {"name": "b", "id": 1}}),
        json!({"age": 1}),
    ] {
        call(&dev, "update", wrong).fails_its_call("invalid_arguments");
    }
    let seen = sent("list", json!({"Sent_lt": "b", "Sent_gt": "a", "page_size_": 2}));
    assert_eq!(
        (seen.target.as_str(), seen.body.as_str()),
        ("/things?Sent%3C=b&Sent%3E=a&page%5Bsize%5D=2", "")
    );
    assert_eq!(
        sent("charge", json!({"metadata": {"a": "b"}, "expand": ["x"]})).body,
        "expand[0]=x&metadata[a]=b"
    );
}

#[test]
fn a_project_is_started_with_the_documents_servers_and_security() {
    let folder = Folder::new();
    let flow = json!({"authorizationUrl": "/oauth/authorize", "tokenUrl": "/oauth/token"});
    let long = "users.mailFolders.childFolders.messages.attachments.extensions.GetCount";
    let document = json!({
        "openapi": "3.1.0",
        "servers": [{"url": "https://{region}.crm.example/v2/", "variables": {"region": {"default": "eu"}}}],
        "components": {"securitySchemes": {"oauth": {"type": "oauth2", "flows": {"authorizationCode": flow}}}},
        "paths": {
            "/files/{path}": {"put": {
                "operationId": "upload", "servers": [{"url": "https://files.crm.example"}], "security": [{"oauth": ["files.write"]}],
                "parameters": [{"name": "path", "in": "path", "x-multi-segment": true}, {"name": "session", "in": "cookie"}],
            }},
            "/a": {"get": {"operationId": format!("{long}-a")}, "trace": {}},
            "/b": {"get": {"operationId": format!("{long}.a")}, "post": {"parameters": [{"$ref": "other.yaml#/page"}]}},
        },
    });
    folder.write("crm.json", document.to_string());
    let report = folder.surety("tools import crm.json --service crm --dir new").succeeds();
    let skipped: Vec<_> = report["skipped"].as_array().unwrap().iter().map(text).collect();
    assert!(
        skipped.len() == 2 && skipped[0].contains("TRACE") && skipped[1].contains("another file"),
        "{report}"
    );
    assert_eq!(
        (report["added"].as_array().unwrap().len(), &report["losses"]),
        (3, &json!(["upload: its cookie parameter `session` is not sent"]))
    );
    let written = settings(&folder, "new/surety.toml");
    let (service, upload) = (&written["services"]["crm"], &written["capabilities"]["crm.upload"]);
    assert_eq!(
        [
            &service["url"],
            &service["credential"]["token_url"],
            &written["services"]["crm-files"]["url"]
        ],
        [
            "https://eu.crm.example/v2",
            "https://eu.crm.example/oauth/token",
            "https://files.crm.example/"
        ]
    );
    assert_eq!(
        json!([upload["service"], upload["access"]["scopes"], upload["resources"]]),
        json!(["crm-files", ["files.write"], ["crm-files/files/{+path}"]])
    );
    folder.surety("policy check new").succeeds();
}

#[test]
fn importing_nothing_is_a_failure_that_writes_nothing() {
    let folder = Folder::new();
    let before = folder.read(SETTINGS);
    let refused = |ran: Ran, why: &str| {
        assert!(ran.is_refused(2, "invalid_request").contains(why), "{ran:?}")
    };
    refused(import(&folder, json!({"paths": {}})), "no operations");
    refused(import(&folder, json!({"paths": {"/": {"trace": {}}}})), "TRACE");
    folder.write("api.json", r#"{"swagger": "2.0"}"#);
    refused(folder.surety(IMPORT), "Swagger 2");
    assert_eq!(folder.read(SETTINGS), before);
}

#[test]
fn drift_is_noticed_after_either_side_has_renamed_an_operation() {
    let folder = Folder::new();
    let document = |id: &str, most: u64| {
        let schemas = json!({"Money": {"properties": {"amount": {"maximum": most}}}});
        let refund = json!({"properties": {"money": {"$ref": "#/components/schemas/Money"}}});
        let paths = json!({"/refunds": {"post": {"operationId": id, "summary": format!("Up to {most}"), "requestBody": body("application/json", refund)}}});
        json!({"servers": [{"url": "https://api.example"}], "paths": paths, "components": {"schemas": schemas}})
    };
    let changed = |ran: &Ran| -> (i32, Vec<String>) {
        (
            ran.exit,
            ran.json["changed"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| text(&it[0]).to_owned())
                .collect(),
        )
    };
    import(&folder, document("PostRefunds", 10)).succeeds();
    folder.replace(SETTINGS, "\"api.PostRefunds\"", "\"billing.refund\"");
    assert_eq!(import(&folder, document("PostRefunds", 10)).succeeds()["written"], false);
    for id in ["PostRefunds", "createRefund"] {
        let review = import(&folder, document(id, 99));
        assert_eq!(
            changed(&review),
            (3, vec!["billing.refund".to_owned(), "schemas.api.Money".to_owned()])
        );
    }
    // Format 1's imports have no `imported`.
    folder.replace(SETTINGS, "imported = \"PostRefunds\"\n", "");
    let review = import(&folder, document("PostRefunds", 99));
    assert_eq!(changed(&review).1.len(), 2);
    folder.surety(&format!("{IMPORT} --accept {}", text(&review.json["review"]))).succeeds();
    let gone = import(&folder, json!({"paths": {"/other": {"get": {}}}}));
    assert_eq!(
        (gone.exit, &gone.json["gone"], &gone.json["added"]),
        (3, &json!(["billing.refund"]), &json!([]))
    );
}

#[test]
fn output_grows_with_a_file_whose_schemas_all_refer_to_each_other() {
    let size_of = |count: usize| {
        let named =
            |index: usize| json!({"$ref": format!("#/components/schemas/T{}", index % count)});
        let schema = |index| json!({"properties": {"next": named(index + 1), "other": named(index * 7 + 3), "all": {"items": named(index + 5)}}});
        let schemas: Value = (0..count).map(|index| (format!("T{index}"), schema(index))).collect();
        let operation =
            |index| json!({"post": {"requestBody": body("application/json", named(index))}});
        let paths: Value =
            (0..count).map(|index| (format!("/t{index}"), operation(index))).collect();
        let folder = Folder::new();
        import(&folder, json!({"paths": paths, "components": {"schemas": schemas}})).succeeds();
        (folder.read("api.json").len(), folder.read(SETTINGS).len())
    };
    let (input, output) = size_of(300);
    assert!(output < 4 * input, "{input} bytes became {output}");
}

#[test]
fn settings_that_a_changed_request_outdates_are_drafted_again() {
    let folder = Folder::new();
    let document =
        |method: &str, path: &str| json!({"paths": {path: {method: {"operationId": "pet"}}}});
    import(&folder, document("get", "/pets/{id}")).succeeds();
    let review = import(&folder, document("delete", "/pets/{key}"));
    assert!(review.json["changed"].to_string().contains("+effect"), "{review:?}");
    folder.surety(&format!("{IMPORT} --accept {}", text(&review.json["review"]))).succeeds();
    let pet = settings(&folder, SETTINGS)["capabilities"]["api.pet"].take();
    assert_eq!(
        json!([pet["effect"], pet["risk"], pet["resources"]]),
        json!(["once", "R2", ["api/pets/{key}"]])
    );
}

#[test]
fn yaml_is_read_as_its_author_meant_and_no_agent_is_asked_for_the_token() {
    let folder = Folder::new();
    let document = "openapi: 3.0.0
components: {securitySchemes: {bot: {type: oauth2}}}
paths:
  /post:
    post:
      parameters: [{name: token, in: header, required: true}]
      requestBody:
        content:
          application/json:
            schema:
              properties:
                null: {enum: [NO, on]}
                seed: {minimum: -9223372036854776000, maximum: .inf}
                version: {type: string, enum: [1.10]}
";
    folder.write("api.json", document);
    let losses = folder.surety(IMPORT).succeeds()["losses"].to_string();
    assert!(losses.contains("`token` is left to") && losses.contains("`enum`"), "{losses}");
    let schema: Value = serde_json::from_str(text(
        &settings(&folder, SETTINGS)["capabilities"]["api.post_post"]["arguments"],
    ))
    .unwrap();
    assert_eq!(
        schema["properties"],
        json!({"null": {"enum": ["NO", "on"]}, "seed": {}, "version": {"type": "string"}})
    );
}

#[test]
fn a_wrong_leaf_deep_in_recursive_alternatives_is_refused() {
    let (folder, api) = (Folder::new(), Tool::start());
    let expression = json!({"$ref": "#/components/schemas/Expression"});
    let operator = |name| json!({"required": ["of", "op"], "properties": {"of": expression, "op": {"enum": [name]}}});
    let mut kinds = Vec::from(["abs", "neg", "not", "len"].map(operator));
    kinds.push(json!({"required": ["text"], "properties": {"text": {"type": "string"}}}));
    let paths = json!({"/": {"post": {"operationId": "run", "requestBody": body("application/json", json!({"properties": {"of": expression}}))}}});
    let document = json!({"servers": [{"url": api.url}], "paths": paths, "components": {"schemas": {"Expression": {"oneOf": kinds}}}});
    let report = import(&folder, document).succeeds();
    let dev = enabled(folder, &report);
    let nested = |leaf: Value| json!({"of": (0..28).fold(json!({"text": leaf}), |inner, _| json!({"of": inner, "op": "len"}))});
    call(&dev, "run", nested("a".into())).succeeds();
    assert!(
        call(&dev, "run", nested(1.into()))
            .fails_its_call("invalid_arguments")
            .contains("deeply nested")
    );
}

#[test]
fn a_schema_may_hold_itself_under_any_keyword() {
    let own = json!({"$ref": "#/components/schemas/Tree"});
    for tree in [
        json!({"type": "array", "prefixItems": [own]}),
        json!({"type": "object", "unevaluatedProperties": own}),
    ] {
        let schema = json!({"type": "object", "properties": {"tree": own}});
        let plant =
            json!({"operationId": "plant", "requestBody": body("application/json", schema)});
        let document = json!({"paths": {"/trees": {"post": plant}}, "components": {"schemas": {"Tree": tree}}});
        assert_eq!(import(&Folder::new(), document).succeeds()["added"], json!(["api.plant"]));
    }
}
